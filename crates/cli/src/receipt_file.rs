//! The file that `--receipt` names.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use s3diode_config::Config;
use s3diode_engine::{CancellationToken, NewRun, Receipt, State};
use s3diode_types::{Context, Error, Result, resolve_path};

use crate::out_file::OutFile;
use crate::output::write_json;

/// Where receipts are written. Without the flag, writing one does nothing.
#[derive(Debug)]
pub struct ReceiptFile(Option<Named>);

#[derive(Debug)]
struct Named {
    /// The path as the user has typed it.
    typed: PathBuf,
    file: OutFile,
}

impl ReceiptFile {
    /// Refuses a file that `command` names too, since a receipt would replace the user's script or data.
    pub fn open(path: Option<&Path>, command: &[OsString]) -> Result<Self> {
        let Some(path) = path else {
            return Ok(Self(None));
        };
        if path.is_file() && command.iter().any(|word| is_same_path(word, path)) {
            let error = Error::invalid("the command names that file too").help("choose another");
            return Err(error.within(cannot(path)));
        }
        Ok(Self(Some(Named {
            typed: path.to_owned(),
            file: OutFile::open(path).context(|| cannot(path))?,
        })))
    }

    /// Writes a receipt for a command line that cannot be parsed, so that an earlier run's receipt
    /// does not pass for this one's.
    pub fn note_usage_error(unparsed: &clap::Error) -> Result<()> {
        let words: Vec<OsString> = std::env::args_os().skip(2).collect();
        let mut parts = words.splitn(2, |word| word == "--");
        let flags = parts.next().unwrap_or_default();
        let command = parts.next().unwrap_or_default();
        let Some(path) = value_of_receipt_flag(flags).map(Path::new) else {
            return Ok(());
        };
        // Opening a pipe could block, and a stream holds no earlier receipt anyway.
        if path.exists() && !path.is_file() {
            return Ok(());
        }
        let error = Error::invalid(first_paragraph(unparsed)).help("see --help");
        Self::open(Some(path), command)?.note_failure(command, &error);
        Ok(())
    }

    /// Writes the receipt of a run that could not even be planned. The caller reports `error`
    /// itself, so a failure to write is ignored.
    pub fn note_failure(&self, command: &[OsString], error: &Error) {
        let Some(named) = &self.0 else {
            return;
        };
        // Nothing has shown yet that the file is none of the user's inputs, so only a receipt is replaced.
        if named.file.refuse_other_than("receipt").is_err() {
            return;
        }
        let words = command.iter().map(|word| word.display().to_string());
        if let Ok(new) = NewRun::job(words.collect(), s3diode_types::Backend::default()) {
            let outcome = new.abandon(error.clone().into(), &CancellationToken::new());
            let _ = self.write(&outcome.receipt);
        }
    }

    /// Keeps the file out of the run's inputs and outputs, and refuses one that the run uses otherwise.
    pub fn keep_from_the_code(&self, config: &mut Config) -> Result<()> {
        let Some(path) = self.path() else {
            return Ok(());
        };
        if let Some(other) = config.own_files.iter().find(|other| other.path == path) {
            let error = Error::invalid(format!("--receipt names {}", other.what));
            return Err(error.help("choose another file"));
        }
        config.protect(path, "the receipt", true);
        Ok(())
    }

    pub fn is_standard_output(&self) -> bool {
        if let Some(named) = &self.0
            && let Ok(file) = named.typed.metadata()
            && let Ok(stdout) = Path::new("/dev/stdout").metadata()
        {
            return file.dev() == stdout.dev() && file.ino() == stdout.ino();
        }
        false
    }

    /// The real path, if the receipt goes to a regular file.
    pub fn path(&self) -> Option<&Path> {
        match &self.0.as_ref()?.file {
            OutFile::Regular(path) => Some(path),
            OutFile::Stream(_) => None,
        }
    }

    /// A regular file gets the first receipt too, so that an earlier run's never passes for this
    /// one's. A stream gets no receipt of a running run.
    pub fn write(&self, receipt: &Receipt) -> Result<()> {
        let Some(named) = &self.0 else {
            return Ok(());
        };
        if receipt.record.state() == State::Running && self.path().is_none() {
            return Ok(());
        }
        named
            .file
            .write(|out| write_json(out, "receipt", receipt))
            .context(|| cannot(&named.typed))
    }
}

fn is_same_path(word: &OsStr, path: &Path) -> bool {
    match (Path::new(word).canonicalize(), resolve_path(path)) {
        (Ok(named), Ok(receipt)) => named == receipt,
        _ => false,
    }
}

/// The value of `--receipt=FILE` or `--receipt FILE`, unless it looks like another flag.
fn value_of_receipt_flag(flags: &[OsString]) -> Option<&OsStr> {
    let joined = flags
        .iter()
        .find_map(|flag| flag.as_bytes().strip_prefix(b"--receipt="));
    let value = match joined {
        Some(value) => OsStr::from_bytes(value),
        None => {
            let position = flags.iter().position(|flag| flag == "--receipt")?;
            flags.get(position + 1)?
        }
    };
    if value.as_bytes().starts_with(b"-") {
        return None;
    }
    Some(value)
}

/// The cause of a usage error on one line, without the tips and the usage that clap prints after it.
fn first_paragraph(unparsed: &clap::Error) -> String {
    let rendered = unparsed.to_string();
    let text = rendered.trim_start_matches("error: ");
    let lines = text.lines().take_while(|line| !line.is_empty());
    lines.map(str::trim).collect::<Vec<_>>().join(" ")
}

fn cannot(path: &Path) -> String {
    format!("cannot write the receipt to {}", path.display())
}
