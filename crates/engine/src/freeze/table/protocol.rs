//! What s3diode and a table's process say to each other.
//!
//! ```text
//! s3diode                        the process
//!                           ◄──  Ready
//! Log, any number of times  ──►
//! Select                    ──►
//!                           ◄──  Read                 ┐
//! the bytes of each object  ──►                       │ in any order, and any number of times
//!                           ◄──  Keep, KeepIfListed   ┘
//!                           ◄──  Done
//! ```
//!
//! If s3diode cannot read or keep an object, it does not answer. It ends the process and reports that error.

use s3diode_tables::{LogEntry, Query, Selected};
use s3diode_types::Result;
use serde::{Deserialize, Serialize};

/// The name under which this binary is started as a table's process.
pub const PROCESS_NAME: &str = "/.s3diode/table";

/// Raise this with every change to the messages. On macOS a process is started from the binary's path,
/// where an upgrade may have put another version.
pub const VERSION: u32 = 2;

/// The most names in one `Keep` or `Log`.
pub const NAMES_AT_ONCE: usize = 256;
/// The most bytes in a frame from the process. It fits that many keys, even if JSON escapes every byte.
pub const MAX_ANSWER_BYTES: usize = 2 << 20;
/// A text from the process is cut to this many characters, since it may quote the metadata.
pub const MAX_TEXT_CHARS: usize = 1500;

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// The next objects of the table's log folders.
    Log(Vec<LogEntry>),
    Select(Query),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Answer {
    /// The process has confined itself.
    Ready {
        version: u32,
    },
    /// The process could not confine itself for this reason, and has read nothing.
    NotConfined(String),
    /// Asks for the contents of these objects.
    Read(Vec<String>),
    Keep(Vec<String>),
    KeepIfListed(String),
    Done(Result<Selected>),
}

pub fn shorten(text: &str) -> String {
    text.chars().take(MAX_TEXT_CHARS).collect()
}
