//! What s3diode and a checking process say to each other.
//!
//! ```text
//! s3diode                       the process
//!                          ◄──  Ready
//! Rule, once for each rule ──►
//! Check                    ──►
//!                          ◄──  Read           ┐
//! bytes of the object      ──►                 │ in any order, and any number of times
//!                          ◄──  canonical bytes ┘
//!                          ◄──  Done
//! ```
//!
//! During a check s3diode sends only what was asked for, so the two never both wait to write.

use s3diode_rules::Rule;
use serde::{Deserialize, Serialize};

/// The name under which this binary is started as a checking process.
pub const PROCESS_NAME: &str = "/.s3diode/checker";

/// Raise this with every change to this file or to the process's arguments. On macOS a process is
/// started from the binary's path, where an upgrade may have put another version.
pub const VERSION: u32 = 1;

/// The most bytes in a frame from the process, and in a frame of an object's bytes.
pub const CHUNK_BYTES: usize = 256 << 10;

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Rules are numbered from 0, in the order in which they were sent.
    Rule(Box<Rule>),
    /// Check the next object by this rule, and decode no more than this many pixels.
    Check { rule: usize, pixels: u64 },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Answer {
    /// The process has confined itself.
    Ready {
        version: u32,
    },
    /// The process could not confine itself for this reason, and has read nothing.
    NotConfined(String),
    /// Asks for the object's next bytes. No bytes mean that the object has ended.
    Read,
    Done(Finding),
}

/// The result of checking one object.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finding {
    /// Why the object may not leave. It may quote hostile text.
    pub violation: Option<String>,
    /// How many pixels were decoded.
    pub pixels: u64,
}

impl Finding {
    pub fn refusal(violation: String) -> Self {
        Self {
            violation: Some(violation),
            pixels: 0,
        }
    }
}
