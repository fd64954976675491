//! The bytes of an upload, checked against their seal on the way out.

use std::fmt;
use std::io::{self, Read};
use std::sync::Arc;

use s3diode_types::{Context, Digest, Error, Result, Sha256};

type Reader = Box<dyn Read + Send>;
type Open = dyn Fn() -> Result<Reader> + Send + Sync;

pub struct Contents {
    reader: Reader,
    /// Opens the same bytes again, for an upload that has to start anew.
    open_again: Option<Arc<Open>>,
    size: u64,
    sha256: Digest,
    left: u64,
    hash: Sha256,
}

impl Contents {
    pub fn new(reader: impl Read + Send + 'static, size: u64, sha256: Digest) -> Self {
        Self {
            reader: Box::new(reader),
            open_again: None,
            size,
            sha256,
            left: size,
            hash: Sha256::default(),
        }
    }

    /// Lets an upload start anew, with a reader from `open`. Each reading is checked against the seal.
    #[must_use]
    pub fn repeatable(mut self, open: impl Fn() -> Result<Reader> + Send + Sync + 'static) -> Self {
        self.open_again = Some(Arc::new(open));
        self
    }

    /// Returns a function that gives these contents from their start, if they can be read again.
    pub(crate) fn repeater(&self) -> Option<impl Fn() -> Result<Self> + use<>> {
        let open = self.open_again.clone()?;
        let size = self.size;
        let sha256 = self.sha256;
        Some(move || Ok(Self::new(open()?, size, sha256)))
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn sha256(&self) -> Digest {
        self.sha256
    }

    pub(crate) fn left(&self) -> u64 {
        self.left
    }

    /// Returns the next `most` bytes or fewer, in the buffer `piece`. The last piece is returned only
    /// if the whole has the sealed hash, so a damaged copy never becomes an object.
    pub(crate) fn next(&mut self, most: u64, mut piece: Vec<u8>) -> Result<Vec<u8>> {
        let length = usize::try_from(most.min(self.left)).map_err(Error::bug)?;
        piece.resize(length, 0);
        // Each chunk is hashed while it is still in the processor's cache.
        for chunk in piece.chunks_mut(128 << 10) {
            self.reader
                .read_exact(chunk)
                .map_err(explain_read)
                .context(|| "cannot read the held copy")?;
            self.hash.update(chunk);
        }
        self.left -= piece.len() as u64;
        if self.left == 0 && self.hash.clone().finish() != self.sha256 {
            return Err(
                Error::damaged("the held copy has changed since it was sealed")
                    .help("discard this run and run the command again"),
            );
        }
        Ok(piece)
    }
}

fn explain_read(cause: io::Error) -> Error {
    match cause.kind() {
        io::ErrorKind::NotFound | io::ErrorKind::UnexpectedEof => Error::damaged(cause.to_string()),
        _ => cause.into(),
    }
}

impl fmt::Debug for Contents {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Contents({})", self.sha256)
    }
}
