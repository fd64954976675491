//! Text from the sandbox, of which only the start and the end are kept.

use std::collections::VecDeque;
use std::io::{self, PipeReader, PipeWriter, Read};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustix::event::{PollFd, PollFlags};

/// For each of the two streams, the value and the traceback.
pub const MAX_TEXT_BYTES: usize = 24 << 10;
const HALF: usize = MAX_TEXT_BYTES / 2;
/// The most that an ordinary user can make a pipe hold. Reading more at once could go on for ever.
const PIPE_BYTES: u64 = 1 << 20;

#[derive(Debug, Default)]
pub struct Clipped {
    start: Vec<u8>,
    end: VecDeque<u8>,
    has_gap: bool,
}

/// One pipe for all of a conversation's commands, so that a job in the background can go on printing.
#[derive(Debug)]
pub struct Capture {
    pub writer: PipeWriter,
    shared: Arc<Shared>,
}

#[derive(Debug)]
struct Shared {
    reader: PipeReader,
    text: Mutex<Clipped>,
}

impl Clipped {
    pub fn of(text: &str) -> Self {
        let mut clipped = Self::default();
        clipped.push(text.as_bytes());
        clipped
    }

    fn push(&mut self, bytes: &[u8]) {
        let (start, rest) = bytes.split_at(bytes.len().min(HALF - self.start.len()));
        self.start.extend(start);
        self.has_gap |= self.end.len() + rest.len() > HALF;
        self.end.extend(&rest[rest.len().saturating_sub(HALF)..]);
        self.end.drain(..self.end.len().saturating_sub(HALF));
    }

    /// Sets `is_cut` if the middle is missing.
    pub fn take(&mut self, is_cut: &mut bool) -> String {
        let Self {
            mut start,
            end,
            has_gap,
        } = std::mem::take(self);
        *is_cut |= has_gap;
        start.extend(if has_gap {
            "\n[… the middle is cut …]\n".as_bytes()
        } else {
            &[]
        });
        start.extend(end);
        String::from_utf8_lossy(&start).into_owned()
    }
}

impl Capture {
    /// Its thread ends with the last writer.
    pub fn new() -> io::Result<Self> {
        let (reader, writer) = io::pipe()?;
        rustix::io::ioctl_fionbio(&reader, true)?;
        let shared = Arc::new(Shared {
            reader,
            text: Mutex::default(),
        });
        let own = shared.clone();
        std::thread::Builder::new()
            .name("capture".into())
            .spawn(move || {
                let mut polled = [PollFd::new(&own.reader, PollFlags::IN)];
                while rustix::io::retry_on_intr(|| rustix::event::poll(&mut polled, None)).is_ok()
                    && !polled[0].revents().contains(PollFlags::HUP)
                {
                    drop(own.drain());
                }
            })?;
        Ok(Self { writer, shared })
    }

    /// All that has been printed since the last time.
    pub fn take(&self, is_cut: &mut bool) -> String {
        self.shared.drain().take(is_cut)
    }
}

impl Shared {
    fn drain(&self) -> MutexGuard<'_, Clipped> {
        let mut text = self.text.lock().unwrap_or_else(PoisonError::into_inner);
        let (mut pipe, mut buffer) = ((&self.reader).take(PIPE_BYTES), [0; 16 << 10]);
        while let Ok(length @ 1..) = pipe.read(&mut buffer) {
            text.push(&buffer[..length]);
        }
        text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_over_the_limit_is_cut_however_it_arrives() {
        for (length, piece) in [
            (0, 1),
            (MAX_TEXT_BYTES, 7),
            (MAX_TEXT_BYTES + 1, 7),
            (100_000, 40_000),
        ] {
            let text = String::from_iter(('a'..='z').cycle().take(length));
            let (mut clipped, mut is_cut) = (Clipped::default(), false);
            text.as_bytes()
                .chunks(piece)
                .for_each(|bytes| clipped.push(bytes));
            let kept = clipped.take(&mut is_cut);
            assert_eq!(
                (is_cut, kept != text),
                (length > MAX_TEXT_BYTES, length > MAX_TEXT_BYTES)
            );
            assert!(
                !is_cut
                    || (kept.starts_with(&text[..HALF]) && kept.ends_with(&text[length - HALF..]))
            );
        }
    }
}
