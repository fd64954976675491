//! Splitting the client's input into lines of a limited length.

use std::io;

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};

/// The largest cell fits into a line of this size, even with every character escaped.
pub const MAX_LINE_BYTES: usize = 32 << 20;
/// The rest of a line that is too long is read and dropped in pieces of this size.
const PIECE_BYTES: usize = 64 << 10;

pub struct Lines<R> {
    reader: BufReader<R>,
    /// What has been read of the current line.
    line: Vec<u8>,
}

pub enum Line {
    Whole(Vec<u8>),
    /// The start of a line that is over [`MAX_LINE_BYTES`].
    TooLong(Vec<u8>),
    /// The text that the input ended with, after its last newline.
    Unfinished(Vec<u8>),
}

impl<R: AsyncRead + Unpin> Lines<R> {
    pub fn new(reader: R) -> Self {
        Self {
            reader: BufReader::new(reader),
            line: Vec::new(),
        }
    }

    /// Returns `None` at the end of the input. Dropping the future loses nothing, because
    /// `read_until` appends to `self.line` as it reads.
    pub async fn next(&mut self) -> io::Result<Option<Line>> {
        loop {
            // One byte past the limit is kept, to show that the line is too long.
            self.line.truncate(MAX_LINE_BYTES + 1);
            let mut piece = (&mut self.reader).take(PIECE_BYTES as u64);
            let length = piece.read_until(b'\n', &mut self.line).await?;
            if length == 0 {
                let rest = std::mem::take(&mut self.line);
                if rest.trim_ascii().is_empty() {
                    return Ok(None);
                }
                return Ok(Some(Line::Unfinished(rest)));
            }
            if self.line.ends_with(b"\n") {
                let line = std::mem::take(&mut self.line);
                if line.len() > MAX_LINE_BYTES {
                    return Ok(Some(Line::TooLong(line)));
                }
                return Ok(Some(Line::Whole(line)));
            }
        }
    }
}
