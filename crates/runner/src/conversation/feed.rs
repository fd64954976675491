//! What a running command has printed and its caller has not taken yet.
//!
//! The command never waits for the caller. If the caller falls behind, the oldest text is dropped.

use std::collections::VecDeque;
use std::io::Write;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use s3diode_types::text::{Colour, InertWriter, RESET, unfinished_colour_bytes};
use serde::Serialize;

/// A feed holds at most this much of each stream.
const MAX_WAITING_BYTES: usize = 256 << 10;
/// A character has up to four bytes in UTF-8, so a cut inside it leaves up to three.
const MAX_PARTIAL_CHARACTER_BYTES: usize = 3;

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Stream {
    Stdout,
    Stderr,
}

/// A piece of one stream. It has only whole characters, and nothing on which a terminal would act
/// but line breaks, carriage returns, tabs and whole colour sequences.
#[derive(Debug, Serialize)]
pub struct Printed {
    pub stream: Stream,
    pub text: String,
}

/// The two streams of one command. One thread runs the command, and another takes from a clone.
#[derive(Clone, Debug, Default)]
pub struct Feed {
    pub(super) stdout: Tap,
    pub(super) stderr: Tap,
}

/// One stream of a [`Feed`].
#[derive(Clone, Debug, Default)]
pub(super) struct Tap(Arc<Mutex<Waiting>>);

#[derive(Debug, Default)]
struct Waiting {
    bytes: VecDeque<u8>,
    /// How many bytes before these have been dropped.
    skipped: usize,
    /// An earlier piece has set a colour, so the last piece has to reset the colours.
    needs_reset: bool,
}

impl Feed {
    /// What has been printed since the last call. An unfinished character or colour sequence waits
    /// for its end, unless the command `has_ended`.
    pub fn take(&self, has_ended: bool) -> Vec<Printed> {
        let mut pieces = Vec::new();
        for (stream, tap) in [
            (Stream::Stdout, &self.stdout),
            (Stream::Stderr, &self.stderr),
        ] {
            let text = tap.take(has_ended);
            if !text.is_empty() {
                pieces.push(Printed { stream, text });
            }
        }
        pieces
    }
}

impl Tap {
    pub fn push(&self, bytes: &[u8]) {
        let mut waiting = self.waiting();
        waiting.bytes.extend(bytes);
        let excess = waiting.bytes.len().saturating_sub(MAX_WAITING_BYTES);
        waiting.bytes.drain(..excess);
        waiting.skipped = waiting.skipped.saturating_add(excess);
    }

    fn take(&self, has_ended: bool) -> String {
        let mut waiting = self.waiting();
        let mut bytes = Vec::from(std::mem::take(&mut waiting.bytes));
        let skipped = std::mem::take(&mut waiting.skipped);
        if !has_ended {
            let unfinished =
                unfinished_character_bytes(&bytes).max(unfinished_colour_bytes(&bytes));
            let whole = bytes.len() - unfinished;
            waiting.bytes = bytes.split_off(whole).into();
        }
        drop(waiting);

        let mut text = Vec::new();
        let mut start = 0;
        if skipped > 0 {
            let head = bytes.iter().take(MAX_PARTIAL_CHARACTER_BYTES);
            start = head.take_while(|byte| continues_character(**byte)).count();
            let skipped = skipped.saturating_add(start);
            text.extend(format!("\n[… {skipped} bytes are skipped …]\n").as_bytes());
        }
        let mut writer = InertWriter::new(&mut text, Colour::Shown);
        // Writing to a vector cannot fail.
        let _ = writer.write_all(&bytes[start..]);
        if writer.finish_without_reset() {
            self.waiting().needs_reset = true;
        }
        if has_ended && std::mem::take(&mut self.waiting().needs_reset) {
            text.extend(RESET.as_bytes());
        }
        String::from_utf8_lossy(&text).into_owned()
    }

    fn waiting(&self) -> MutexGuard<'_, Waiting> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// How many bytes at the end are the start of a character that more bytes could complete.
fn unfinished_character_bytes(bytes: &[u8]) -> usize {
    for length in 1..=bytes.len().min(MAX_PARTIAL_CHARACTER_BYTES) {
        let end = &bytes[bytes.len() - length..];
        if let Err(cause) = str::from_utf8(end)
            && cause.valid_up_to() == 0
            && cause.error_len().is_none()
        {
            return length;
        }
    }
    0
}

fn continues_character(byte: u8) -> bool {
    byte & 0b1100_0000 == 0b1000_0000
}
