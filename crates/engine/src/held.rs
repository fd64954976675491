//! The bytes of a held run. Review and release both read them here, against the receipt's hashes.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use s3diode_store::{RunDir, SealedOutbox};
use s3diode_types::{Context, Digest, Error, Result, RunId, Sha256};

use crate::Engine;
use crate::receipt::{Output, Receipt, State, WorkFile};

#[derive(Debug)]
pub struct Held {
    /// `None` if the code wrote nothing.
    pub(crate) sealed: Option<SealedOutbox>,
    outbox: PathBuf,
}

pub(crate) fn canonical_path(outbox: &Path, index: usize) -> PathBuf {
    outbox.join(format!("canonical-{index}"))
}

impl Engine {
    /// It takes no lock, so that reading never stands in the way of a release.
    pub fn held(&self, receipt: &Receipt) -> Result<Held> {
        let (id, state) = (&receipt.record.run, receipt.record.state);
        if !matches!(state, State::Held | State::Releasing) {
            return Err(Error::new(format!(
                "run {id} is {}, and only a held run can be read",
                state.as_str()
            ))
            .help(format!(
                "`s3diode runs show {id}` lists its outputs and where they go"
            )));
        }
        Held::open(&self.runs.get(id), &receipt.outputs)
    }

    pub fn work_file(&self, run: &RunId, file: &WorkFile) -> Result<impl Read + use<>> {
        if let Some(archive) = self.work.open(run)?.filter(|_| file.kept)
            && let Some(index) = archive.files.iter().position(|kept| kept.path == file.path)
        {
            return archive
                .read(index)
                .context(|| format!("cannot read {}", file.path));
        }
        Err(Error::new(format!(
            "the work file {} was too large to keep, or has been removed since",
            file.path
        ))
        .help("run the command again, and have it write the file to an output"))
    }
}

impl Held {
    pub(crate) fn open(dir: &RunDir, outputs: &[Output]) -> Result<Self> {
        let sealed = SealedOutbox::open(&dir.outbox())?;
        let urls = sealed
            .iter()
            .flat_map(SealedOutbox::objects)
            .map(|object| &object.url);
        if !urls.eq(outputs.iter().map(|output| &output.url)) {
            return Err(
                Error::new("the held outbox is not the one in the run's receipt")
                    .help("discard this run and run the command again"),
            );
        }
        Ok(Self {
            sealed,
            outbox: dir.outbox(),
        })
    }

    /// The output at `index` of the receipt, as it would leave. Reading fails at the end if it has changed.
    pub fn read(&self, index: usize, output: &Output) -> Result<impl Read + use<>> {
        Ok(Verified {
            inner: self.read_unverified(index, output)?,
            hash: Sha256::default(),
            expected: output.sha256,
        })
    }

    pub(crate) fn read_unverified(
        &self,
        index: usize,
        output: &Output,
    ) -> Result<Box<dyn Read + Send>> {
        if output.format.is_some() {
            return Ok(Box::new(
                File::open(canonical_path(&self.outbox, index))
                    .context(|| "cannot read the held copy")?,
            ));
        }
        let reader = self
            .sealed
            .as_ref()
            .and_then(|sealed| Some(sealed.read(sealed.objects().get(index)?)));
        Ok(Box::new(reader.ok_or_else(|| {
            Error::bug("an output that is not in the outbox")
        })?))
    }
}

struct Verified<R> {
    inner: R,
    hash: Sha256,
    expected: Digest,
}

impl<R: Read> Read for Verified<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.inner.read(buffer)?;
        self.hash.update(&buffer[..length]);
        if length == 0 && !buffer.is_empty() && self.hash.clone().finish() != self.expected {
            return Err(io::Error::other(
                "the held copy has changed since it was sealed",
            ));
        }
        Ok(length)
    }
}
