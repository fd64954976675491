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
//! During a check s3diode sends only what was asked for, so the two never both wait to write. A frame
//! is one byte for its kind, four for its length, and then either JSON or plain bytes.

use std::io::{self, Read, Write};

use s3diode_rules::Rule;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// The name under which this binary is started as a checking process.
pub const PROCESS_NAME: &str = "/.s3diode/checker";

/// Raise this with every change to this file or to the process's arguments. On macOS a process is
/// started from the binary's path, where an upgrade may have put another version.
pub const VERSION: u32 = 1;

/// The most bytes in a frame from the process, and in a frame of an object's bytes.
pub const CHUNK_BYTES: usize = 256 << 10;

const MESSAGE: u8 = 0;
const BYTES: u8 = 1;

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

#[derive(Debug)]
pub enum Frame<M> {
    Message(M),
    Bytes(Vec<u8>),
}

pub fn send_message(to: impl Write, message: &impl Serialize) -> io::Result<()> {
    send(to, MESSAGE, &serde_json::to_vec(message)?)
}

pub fn send_bytes(to: impl Write, bytes: &[u8]) -> io::Result<()> {
    send(to, BYTES, bytes)
}

fn send(mut to: impl Write, kind: u8, body: &[u8]) -> io::Result<()> {
    let length = u32::try_from(body.len()).map_err(io::Error::other)?;
    let frame = [&[kind][..], &length.to_le_bytes(), body].concat();
    to.write_all(&frame)
}

/// A frame that is malformed, or longer than `max_bytes`, is an error of the kind `InvalidData`.
pub fn receive<M: DeserializeOwned>(mut from: impl Read, max_bytes: usize) -> io::Result<Frame<M>> {
    let mut header = [0; 5];
    from.read_exact(&mut header)?;
    let [kind, length @ ..] = header;
    let length = u32::from_le_bytes(length) as usize;
    if length > max_bytes {
        return Err(unexpected());
    }
    let mut body = vec![0; length];
    from.read_exact(&mut body)?;
    match kind {
        BYTES => Ok(Frame::Bytes(body)),
        MESSAGE => match serde_json::from_slice(&body) {
            Ok(message) => Ok(Frame::Message(message)),
            Err(_) => Err(unexpected()),
        },
        _ => Err(unexpected()),
    }
}

/// The error for a frame that breaks the protocol.
pub fn unexpected() -> io::Error {
    io::ErrorKind::InvalidData.into()
}
