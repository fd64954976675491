//! Reading a text file that the operator named.

use std::path::Path;

use s3diode_types::{ErrorKind, Result, text};

/// A missing file is the operator's mistake here, and not a failure of the disk.
pub fn read(path: &Path, max_bytes: u64) -> Result<String> {
    match text::read_file(path, max_bytes) {
        Err(error) if matches!(path.try_exists(), Ok(false)) => {
            Err(error.with_kind(ErrorKind::NotFound))
        }
        other => other,
    }
}
