//! The file that `--receipt` names.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use s3diode_engine::{Receipt, State};
use s3diode_types::{Context, Error, Result, resolve_path};

use crate::out_file::OutFile;
use crate::output::write_json;

#[derive(Debug)]
pub struct ReceiptFile {
    typed: PathBuf,
    file: OutFile,
}

impl ReceiptFile {
    pub fn open(path: &Path, command: &[OsString]) -> Result<Self> {
        let is_same = |word: &OsString| {
            Path::new(word)
                .canonicalize()
                .is_ok_and(|real| resolve_path(path).ok() == Some(real))
        };
        if path.is_file() && command.iter().any(is_same) {
            return Err(Error::new("the command names that file too")
                .help("choose another")
                .within(cannot(path)));
        }
        Ok(Self {
            typed: path.to_owned(),
            file: OutFile::open(path).context(|| cannot(path))?,
        })
    }

    /// After a usage error, so that an earlier run's receipt does not stand for this one.
    pub fn note_usage_error(message: &str) -> Result<()> {
        let words = Vec::from_iter(std::env::args_os().skip(2));
        let (flags, command) = words.split_at(
            words
                .iter()
                .position(|word| word == "--")
                .unwrap_or(words.len()),
        );
        let joined = flags.iter().find_map(|flag| {
            flag.as_bytes()
                .strip_prefix(b"--receipt=")
                .map(OsStrExt::from_bytes)
        });
        let apart = flags
            .iter()
            .skip_while(|flag| *flag != "--receipt")
            .nth(1)
            .map(OsString::as_os_str);
        let path = joined
            .or(apart)
            .filter(|path| !path.as_bytes().starts_with(b"-"))
            .map(Path::new);
        let Some(path) = path.filter(|path| path.is_file() || !path.exists()) else {
            return Ok(());
        };
        let error = Error::new(message).help("see --help");
        Self::open(path, command)?.note_failure(command.get(1..).unwrap_or_default(), error)
    }

    /// For a run that could not even be described. Only what is a receipt already is then safe to replace.
    pub fn note_failure(&self, command: &[OsString], error: Error) -> Result<()> {
        self.file.refuse_other_than("receipt")?;
        let mut receipt = Receipt::new(
            command
                .iter()
                .map(|word| word.display().to_string())
                .collect(),
        )?;
        receipt.never_started(error);
        self.write(&receipt)
    }

    pub fn is_standard_output(&self) -> bool {
        let identity = |path: &Path| path.metadata().map(|file| (file.dev(), file.ino())).ok();
        identity(&self.typed).is_some_and(|file| Some(file) == identity("/dev/stdout".as_ref()))
    }

    pub fn path(&self) -> Option<PathBuf> {
        if let OutFile::Regular(path) = &self.file {
            Some(path.clone())
        } else {
            None
        }
    }

    /// A file gets the first receipt too, so that an earlier run's never passes for this one's.
    pub fn write(&self, receipt: &Receipt) -> Result<()> {
        if receipt.record.state == State::Running && self.path().is_none() {
            return Ok(());
        }
        self.file
            .write(|out| write_json(out, "receipt", receipt))
            .context(|| cannot(&self.typed))
    }
}

fn cannot(path: &Path) -> String {
    format!("cannot write the receipt to {}", path.display())
}
