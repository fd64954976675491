//! The bytes of a held run. Review and release both read them here.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use s3diode_store::{RunDir, SealedOutbox};
use s3diode_types::{Context, Digest, Error, Result, Sha256};

use crate::receipt::Output;

/// The contents of a sealed run's outputs, in the order of its receipt.
#[derive(Debug)]
pub struct HeldOutputs {
    /// `None` if the code wrote nothing.
    pub(crate) sealed: Option<SealedOutbox>,
    outbox: PathBuf,
}

/// Where the output at `index` is kept once a rule has rewritten it in its format's canonical form.
pub fn canonical_path(outbox: &Path, index: usize) -> PathBuf {
    outbox.join(format!("canonical-{index}"))
}

impl HeldOutputs {
    /// Fails unless the sealed outbox has exactly these outputs.
    pub(crate) fn open(dir: &RunDir, outputs: &[Output]) -> Result<Self> {
        let sealed = SealedOutbox::open(&dir.outbox())?;
        let objects = match &sealed {
            Some(sealed) => sealed.objects(),
            None => &[],
        };
        let stored_urls = objects.iter().map(|object| &object.url);
        if !stored_urls.eq(outputs.iter().map(|output| &output.url)) {
            let error = Error::damaged("the held outbox is not the one in the run's receipt");
            return Err(error.help("discard this run and run the command again"));
        }
        Ok(Self {
            sealed,
            outbox: dir.outbox(),
        })
    }

    /// The output at `index` of the receipt, as it would leave. Reading fails at the end if the bytes
    /// do not have the receipt's hash.
    pub fn read(&self, index: usize, output: &Output) -> Result<impl Read + use<>> {
        Ok(Verified {
            inner: self.read_unverified(index, output)?,
            hash: Sha256::default(),
            expected: output.sha256,
        })
    }

    /// For a caller that checks the hash itself, or has only just worked it out.
    pub(crate) fn read_unverified(
        &self,
        index: usize,
        output: &Output,
    ) -> Result<Box<dyn Read + Send>> {
        if output.format.is_some() {
            let file = File::open(canonical_path(&self.outbox, index))
                .context(|| "cannot read the held copy")?;
            return Ok(Box::new(file));
        }
        if let Some(sealed) = &self.sealed
            && let Some(object) = sealed.objects().get(index)
        {
            return Ok(Box::new(sealed.read(object)));
        }
        Err(Error::bug("an output that is not in the outbox"))
    }
}

/// A reader that hashes what passes through it.
struct Verified<R> {
    inner: R,
    hash: Sha256,
    expected: Digest,
}

impl<R: Read> Read for Verified<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.inner.read(buffer)?;
        self.hash.update(&buffer[..length]);
        let is_at_end = length == 0 && !buffer.is_empty();
        if is_at_end && self.hash.clone().finish() != self.expected {
            return Err(io::Error::other(
                "the held copy has changed since it was sealed",
            ));
        }
        Ok(length)
    }
}
