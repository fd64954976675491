//! Capturing text from the sandbox in bounded memory: of a long text, only the start and the end are kept.

use std::collections::VecDeque;
use std::io::{self, PipeReader, PipeWriter, Read};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustix::event::{PollFd, PollFlags};

use super::feed::Tap;

/// How much a reply keeps of each of its texts: the two streams, the value and the traceback.
pub const MAX_TEXT_BYTES: usize = 24 << 10;
const HALF: usize = MAX_TEXT_BYTES / 2;
const GAP_MARK: &str = "\n[… the middle is cut …]\n";
/// The most that an ordinary user can make a pipe hold. Reading this much gets all that was in the
/// pipe, whereas reading until the pipe is empty could go on for ever.
pub(super) const PIPE_BYTES: u64 = 1 << 20;

/// The first and the last [`HALF`] bytes of a text.
#[derive(Debug, Default)]
pub struct Clipped {
    start: Vec<u8>,
    end: VecDeque<u8>,
    /// Bytes between the start and the end have been dropped.
    has_gap: bool,
}

/// Standard output or standard error. All commands of a conversation share one pipe, so that a job
/// in the background can go on printing after its command has ended.
#[derive(Debug)]
pub struct Capture {
    /// The end of the pipe that each command gets.
    pub writer: PipeWriter,
    shared: Arc<Shared>,
}

/// What a [`Capture`] shares with the thread that keeps its pipe from filling up.
#[derive(Debug)]
struct Shared {
    /// Reading it never blocks.
    reader: PipeReader,
    captured: Mutex<Captured>,
}

#[derive(Debug, Default)]
struct Captured {
    text: Clipped,
    /// This gets a copy of what arrives, while a command runs whose caller wants that.
    tap: Option<Tap>,
}

impl Clipped {
    pub fn of(text: &str) -> Self {
        let mut clipped = Self::default();
        clipped.push(text.as_bytes());
        clipped
    }

    pub(super) fn push(&mut self, bytes: &[u8]) {
        let room_at_start = HALF - self.start.len();
        let (for_start, for_end) = bytes.split_at(bytes.len().min(room_at_start));
        self.start.extend(for_start);

        if self.end.len() + for_end.len() > HALF {
            self.has_gap = true;
        }
        let skipped = for_end.len().saturating_sub(HALF);
        self.end.extend(&for_end[skipped..]);
        let excess = self.end.len().saturating_sub(HALF);
        self.end.drain(..excess);
    }

    /// Returns the text, and starts afresh. If the middle is missing, it sets `is_cut`. It never
    /// clears `is_cut`, so that one flag can serve all the texts of a reply.
    pub fn take(&mut self, is_cut: &mut bool) -> String {
        let clipped = std::mem::take(self);
        if clipped.has_gap {
            *is_cut = true;
        }
        String::from_utf8_lossy(&clipped.joined()).into_owned()
    }

    pub(super) fn joined(&self) -> Vec<u8> {
        let mut bytes = self.start.clone();
        if self.has_gap {
            bytes.extend(GAP_MARK.as_bytes());
        }
        bytes.extend(&self.end);
        bytes
    }
}

impl Capture {
    /// Makes the pipe, and starts a thread that reads it until its last writer is closed.
    pub fn new() -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        rustix::io::ioctl_fionbio(&reader, true)?;
        let shared = Arc::new(Shared {
            reader,
            captured: Mutex::default(),
        });
        let for_thread = shared.clone();
        std::thread::Builder::new()
            .name("capture".into())
            .spawn(move || for_thread.read_until_closed())?;
        Ok(Self { writer, shared })
    }

    /// Copies to `tap` all that the next [`Capture::take`] will cover, as it arrives.
    pub(super) fn copy_to(&self, tap: &Tap) {
        let mut captured = self.shared.read_available();
        // A job in the background may have printed since the last command.
        tap.push(&captured.text.joined());
        captured.tap = Some(tap.clone());
    }

    /// Returns what has been printed since the last call. See [`Clipped::take`] for `is_cut`.
    pub fn take(&self, is_cut: &mut bool) -> String {
        // The thread may not have read the command's last words yet.
        let mut captured = self.shared.read_available();
        captured.tap = None;
        captured.text.take(is_cut)
    }
}

impl Shared {
    fn read_until_closed(&self) {
        let mut polled = [PollFd::new(&self.reader, PollFlags::IN)];
        loop {
            let waited = rustix::io::retry_on_intr(|| rustix::event::poll(&mut polled, None));
            if waited.is_err() || polled[0].revents().contains(PollFlags::HUP) {
                return;
            }
            drop(self.read_available());
        }
    }

    /// Adds what the pipe holds to the text, and returns the text. The mutex is held while reading,
    /// so that the bytes stay in order when two threads read.
    fn read_available(&self) -> MutexGuard<'_, Captured> {
        let mut captured = self.captured.lock().unwrap_or_else(PoisonError::into_inner);
        let mut pipe = (&self.reader).take(PIPE_BYTES);
        let mut buffer = [0; 16 << 10];
        while let Ok(length @ 1..) = pipe.read(&mut buffer) {
            captured.text.push(&buffer[..length]);
            if let Some(tap) = &captured.tap {
                tap.push(&buffer[..length]);
            }
        }
        captured
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_over_the_limit_is_cut_however_it_arrives() {
        for (length, piece_length) in [
            (0, 1),
            (MAX_TEXT_BYTES, 7),
            (MAX_TEXT_BYTES + 1, 7),
            (100_000, 40_000),
        ] {
            let text = String::from_iter(('a'..='z').cycle().take(length));
            let mut clipped = Clipped::default();
            for piece in text.as_bytes().chunks(piece_length) {
                clipped.push(piece);
            }
            let mut is_cut = false;
            let kept = clipped.take(&mut is_cut);

            assert_eq!(is_cut, length > MAX_TEXT_BYTES);
            assert_eq!(is_cut, kept != text);
            if is_cut {
                assert!(kept.starts_with(&text[..HALF]));
                assert!(kept.ends_with(&text[length - HALF..]));
            }
        }
    }
}
