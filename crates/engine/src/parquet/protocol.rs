//! What s3diode and a Parquet process say to each other.
//!
//! ```text
//! s3diode                  the process
//!                     ◄──  Ready
//! Request             ──►
//! the file's start    ──►
//! the file's end      ──►
//!                     ◄──  Rows, or Failed
//! ```

use s3diode_tables::ParquetRows;
use serde::{Deserialize, Serialize};

/// The name under which this binary is started as a Parquet process.
pub const PROCESS_NAME: &str = "/.s3diode/parquet";

/// Raise this with every change to this file. On macOS a process is started from the binary's path,
/// where an upgrade may have put another version.
pub const VERSION: u32 = 1;

/// The largest table that the process may give fits, even if JSON escapes every character.
pub const MAX_ANSWER_BYTES: usize = 8 << 20;

#[derive(Debug, Serialize, Deserialize)]
pub struct Request {
    /// The size of the whole file.
    pub bytes: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Answer {
    /// The process has confined itself.
    Ready {
        version: u32,
    },
    Rows(ParquetRows),
    /// The cause may quote hostile text.
    Failed(String),
}
