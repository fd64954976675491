//! A file that a flag names for s3diode to write.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use s3diode_engine::{Durability, replace_file};
use s3diode_types::{Error, Result, resolve_path};

#[derive(Debug)]
pub enum OutFile {
    /// Replaced whole each time, and readable by its owner alone.
    Regular(PathBuf),
    /// Such as `/dev/stdout` or a pipe.
    Stream(File),
}

impl OutFile {
    pub fn open(path: &Path) -> Result<Self> {
        let is_descriptor = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"]
            .iter()
            .any(|own| path.starts_with(own));
        if is_descriptor || (path.exists() && !path.is_file()) {
            Ok(Self::Stream(File::options().append(true).open(path)?))
        } else {
            Ok(Self::Regular(resolve_path(path)?))
        }
    }

    /// Fails if a file is there that is neither empty nor a JSON document of this kind.
    pub fn refuse_other_than(&self, kind: &str) -> Result<()> {
        let mut head = Vec::new();
        if let Self::Regular(path) = self
            && path.exists()
        {
            File::open(path)?.take(400).read_to_end(&mut head)?;
        }
        head.retain(u8::is_ascii_graphic);
        if head.is_empty()
            || String::from_utf8_lossy(&head).contains(&format!("\"kind\":\"{kind}\""))
        {
            return Ok(());
        }
        Err(
            Error::invalid(format!("a file is there that is not a {kind}"))
                .help("remove it, or choose another name"),
        )
    }

    pub fn write(&self, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        let written = match self {
            Self::Regular(path) => replace_file(path, Durability::Lazy, |out| write(out)),
            Self::Stream(file) => write(&mut &*file),
        };
        written.map_err(|cause| match cause.kind() {
            io::ErrorKind::NotFound => Error::from(cause).help("check that its folder exists"),
            _ => cause.into(),
        })
    }
}
