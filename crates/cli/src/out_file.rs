//! A file that a flag names for s3diode to write.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use s3diode_engine::{Durability, replace_file};
use s3diode_types::{Error, Result, resolve_path};

/// The paths at and below which a name stands for an open file descriptor. Replacing the file that
/// a descriptor points at would cut off whoever else writes to the descriptor.
const DESCRIPTOR_PATHS: [&str; 4] = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"];
/// A document of s3diode names its kind within this many bytes of its start.
const HEAD_BYTES: u64 = 400;

#[derive(Debug)]
pub enum OutFile {
    /// A regular file, by its real path. Each write replaces the whole file, and only the owner can
    /// read the file.
    Regular(PathBuf),
    /// A stream such as `/dev/stdout` or a pipe. Each write appends to the stream.
    Stream(File),
}

impl OutFile {
    /// Opens a stream at once. A regular file is not touched until the first write.
    pub fn open(path: &Path) -> Result<Self> {
        let is_descriptor = DESCRIPTOR_PATHS.iter().any(|top| path.starts_with(top));
        let is_special = path.exists() && !path.is_file();
        if is_descriptor || is_special {
            let stream = File::options().append(true).open(path)?;
            return Ok(Self::Stream(stream));
        }
        Ok(Self::Regular(resolve_path(path)?))
    }

    /// Fails if a write would replace a file that is neither empty nor a JSON document of this kind.
    pub fn refuse_other_than(&self, kind: &str) -> Result<()> {
        let Self::Regular(path) = self else {
            return Ok(());
        };
        if !path.exists() {
            return Ok(());
        }
        let mut head = Vec::new();
        File::open(path)?.take(HEAD_BYTES).read_to_end(&mut head)?;
        // Without white space, the document's layout does not matter.
        head.retain(u8::is_ascii_graphic);
        let kind_field = format!("\"kind\":\"{kind}\"");
        if head.is_empty() || String::from_utf8_lossy(&head).contains(&kind_field) {
            return Ok(());
        }
        let error = Error::invalid(format!("a file is there that is not a {kind}"));
        Err(error.help("remove it, or choose another name"))
    }

    pub fn write(&self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        let written = match self {
            Self::Regular(path) => replace_file(path, Durability::Lazy, |out| write(out)),
            Self::Stream(file) => write(&mut &*file),
        };
        match written {
            Ok(()) => Ok(()),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
                Err(Error::from(cause).help("check that its folder exists"))
            }
            Err(cause) => Err(cause.into()),
        }
    }
}
