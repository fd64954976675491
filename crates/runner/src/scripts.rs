//! Stores the scripts that a job's command line names, for the run's reviewer.
//!
//! They are read from the sandbox's work folder before the command starts. So they are the very bytes
//! that the command finds, whatever happens to the host's files or to the copies afterwards.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use s3diode_engine::{CodeKind, CodeLog, MAX_PIECE_BYTES};
use s3diode_types::{Result, WORK, secret};

use crate::live::Live;

/// The endings by which a file counts as a script. So does a file that starts with `#!`.
const SCRIPT_ENDINGS: [&str; 14] = [
    "bash", "cjs", "ipynb", "jl", "js", "lua", "mjs", "pl", "py", "r", "rb", "sh", "sql", "ts",
];

/// Call this after the set-up, and before the command starts.
pub fn store_scripts(live: &Live, command: &[OsString]) -> Result<()> {
    let log = live.open.code_log();
    let files = live.watched.files();
    let mut stored = Vec::new();
    for word in command {
        if let Some(path) = word.to_str().and_then(path_in_work_folder)
            && !stored.contains(&path)
            && let Ok(file) = files.work.open(&path)
        {
            store(&log, &path, file)?;
            stored.push(path);
        }
    }
    Ok(())
}

/// The path that a word would have in the work folder, by itself or as the value in `--option=FILE`.
fn path_in_work_folder(word: &str) -> Option<String> {
    let value = match word.split_once('=') {
        Some((option, value)) if option.starts_with('-') => value,
        _ => word,
    };
    let mut path = Path::new(value);
    if path.is_absolute() {
        // A file below the host's current folder is copied in under its relative path.
        let current_folder = std::env::current_dir().ok()?;
        let below_current = path.strip_prefix(current_folder);
        path = below_current.or(path.strip_prefix(WORK)).ok()?;
    }
    let path = path.strip_prefix(".").unwrap_or(path);
    let path: PathBuf = path.components().collect();
    path.into_os_string().into_string().ok()
}

fn store(log: &CodeLog, path: &str, file: File) -> Result<()> {
    let bytes = file.metadata()?.len();
    if !is_script(path, &file) {
        return log.add(CodeKind::OtherFile(path.to_owned()), "", bytes);
    }
    let text = read_start(file)?;
    log.add(CodeKind::Script(path.to_owned()), &text, bytes)
}

fn is_script(path: &str, file: &File) -> bool {
    let path = Path::new(path);
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    if secret::may_be_secret(&name) {
        return false;
    }
    let ending = path.extension().unwrap_or_default().to_ascii_lowercase();
    if SCRIPT_ENDINGS.iter().any(|known| ending == *known) {
        return true;
    }
    let mut first_bytes = [0; 2];
    file.read_exact_at(&mut first_bytes, 0).is_ok() && first_bytes == *b"#!"
}

fn read_start(file: File) -> io::Result<String> {
    let mut start = Vec::new();
    file.take(MAX_PIECE_BYTES as u64).read_to_end(&mut start)?;
    Ok(String::from_utf8_lossy(&start).into_owned())
}
