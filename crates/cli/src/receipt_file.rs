//! The file that `--receipt` names.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use s3diode_engine::{Durability, Receipt, State, replace_file};
use s3diode_types::{Context, Result, resolve_path};

use crate::output::Text;

#[derive(Debug)]
pub enum ReceiptFile {
    /// Replaced whole each time, so that an earlier run's receipt never passes for this one's.
    Regular(PathBuf),
    /// Such as `/dev/stdout` or a pipe, which gets the last receipt only.
    Stream(PathBuf, File),
}

impl ReceiptFile {
    pub fn open(path: &Path) -> Result<Self> {
        let is_descriptor =
            ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"].iter().any(|own| path.starts_with(own));
        let opened = if is_descriptor || (path.exists() && !path.is_file()) {
            File::options().append(true).open(path).map(|file| Self::Stream(path.to_owned(), file))
        } else {
            resolve_path(path).map(Self::Regular)
        };
        opened.context(|| cannot(path))
    }

    pub fn write(&self, receipt: &Receipt) -> Result<()> {
        let json = Text::json("receipt", receipt)?;
        match self {
            Self::Regular(path) => {
                let written = replace_file(path, Durability::Lazy, |out| out.write_all(json.as_bytes()));
                written.context(|| cannot(path)).map_err(|error| match error.help {
                    None => error.help("check that its folder exists"),
                    Some(_) => error,
                })
            }
            Self::Stream(..) if receipt.record.state == State::Running => Ok(()),
            Self::Stream(path, file) => (&*file).write_all(json.as_bytes()).context(|| cannot(path)),
        }
    }
}

fn cannot(path: &Path) -> String {
    format!("cannot write the receipt to {}", path.display())
}
