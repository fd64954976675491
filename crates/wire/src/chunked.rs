//! The `aws-chunked` framing: signed or unsigned chunks, then trailers.
//!
//! Chunk data is handed on as it arrives, so a chunk's size costs no memory.

use bytes::{Buf, Bytes};

use crate::sigv4::Chain;
use crate::{Code, S3Error};

const MAX_LINE_BYTES: usize = 512;
const MAX_TRAILER_LINES: usize = 16;

/// Takes the framing off a body, however the body is cut into pieces on its way.
#[derive(Debug, Default)]
pub(crate) struct Decoder {
    state: State,
    /// The part of the current line that has arrived.
    line: Vec<u8>,
    trailers: Vec<(String, String)>,
    /// Checks the chunks' signatures. Without a chain, signatures are ignored.
    pub chain: Option<Chain>,
}

/// What the decoder expects next.
#[derive(Clone, Copy, Debug, Default)]
enum State {
    /// The line that gives a chunk's size, and perhaps its signature.
    #[default]
    Size,
    /// The rest of a chunk's data.
    Data { left: u64 },
    /// The line break after a chunk's data.
    DataEnd,
    /// The trailers after the last chunk, of which so many lines have been read.
    Trailers { lines: usize },
}

impl Decoder {
    /// The next piece of data in `input`, or `None` once `input` is used up.
    pub fn next(&mut self, input: &mut Bytes) -> Result<Option<Bytes>, S3Error> {
        while !input.is_empty() {
            if let State::Data { left } = self.state {
                return Ok(Some(self.take_data(input, left)));
            }
            self.take_line(input)?;
        }
        Ok(None)
    }

    /// The trailers, if the body ended where it may.
    pub fn finish(mut self) -> Result<Vec<(String, String)>, S3Error> {
        if !matches!(self.state, State::Trailers { .. }) {
            return Err(Code::IncompleteBody.because("The body ended before its last chunk."));
        }
        self.end_line()?;
        if let Some(chain) = self.chain {
            chain.finish(&self.trailers)?;
        }
        Ok(self.trailers)
    }

    /// Takes from `input` as much as it has of a chunk that still lacks `left` bytes.
    fn take_data(&mut self, input: &mut Bytes, left: u64) -> Bytes {
        let length = left.min(input.len() as u64);
        let data = input.split_to(length as usize);
        self.state = if length == left {
            State::DataEnd
        } else {
            State::Data {
                left: left - length,
            }
        };
        if let Some(chain) = &mut self.chain {
            chain.update(&data);
        }
        data
    }

    /// Takes from `input` as much as it has of the current line, and acts on the line if it is
    /// whole.
    fn take_line(&mut self, input: &mut Bytes) -> Result<(), S3Error> {
        let end = input
            .iter()
            .take(MAX_LINE_BYTES + 1)
            .position(|byte| *byte == b'\n');
        let length = end.unwrap_or(input.len());
        if self.line.len() + length > MAX_LINE_BYTES {
            return Err(malformed());
        }
        self.line.extend_from_slice(&input.split_to(length));
        if end.is_some() {
            input.advance(1);
            self.end_line()?;
        }
        Ok(())
    }

    /// Acts on a whole line, and moves to the next state.
    fn end_line(&mut self) -> Result<(), S3Error> {
        let line = std::str::from_utf8(&self.line).map_err(|_| malformed())?;
        let line = line.strip_suffix('\r').unwrap_or(line);
        self.state = match self.state {
            State::Size => {
                if let Some(chain) = &mut self.chain {
                    chain.begin_chunk(line);
                }
                let size = chunk_size(line).ok_or_else(malformed)?;
                if size > 0 {
                    State::Data { left: size }
                } else {
                    // The last chunk has no data, but it is signed like the others.
                    self.end_chunk()?;
                    State::Trailers { lines: 0 }
                }
            }
            State::DataEnd if line.is_empty() => {
                self.end_chunk()?;
                State::Size
            }
            State::Trailers { lines } if lines < MAX_TRAILER_LINES => {
                // Some clients put an empty line between the checksum and the trailer's signature.
                if !line.is_empty() {
                    let (name, value) = line.split_once(':').ok_or_else(malformed)?;
                    self.trailers
                        .push((name.trim().to_ascii_lowercase(), value.trim().to_owned()));
                }
                State::Trailers { lines: lines + 1 }
            }
            _ => return Err(malformed()),
        };
        self.line.clear();
        Ok(())
    }

    fn end_chunk(&mut self) -> Result<(), S3Error> {
        match &mut self.chain {
            Some(chain) => chain.end_chunk(),
            None => Ok(()),
        }
    }
}

/// The hex number at the start of a chunk's first line.
fn chunk_size(line: &str) -> Option<u64> {
    let digits = line.split(';').next()?;
    // `from_str_radix` would also accept a sign.
    if !digits.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return None;
    }
    u64::from_str_radix(digits, 16).ok()
}

fn malformed() -> S3Error {
    Code::InvalidRequest
        .because("The body is not in the aws-chunked encoding that its headers announce.")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    type Decoded = (Vec<u8>, Vec<(String, String)>);

    fn decode(body: &[u8], piece: usize) -> Result<Decoded, Code> {
        let mut decoder = Decoder::default();
        let mut data = Vec::new();
        for piece in body.chunks(piece) {
            let mut input = Bytes::copy_from_slice(piece);
            while let Some(bytes) = decoder.next(&mut input).map_err(|e| e.code)? {
                data.extend_from_slice(&bytes);
            }
        }
        Ok((data, decoder.finish().map_err(|e| e.code)?))
    }

    #[test]
    fn refuses_broken_framing() {
        let endless = "0".repeat(MAX_LINE_BYTES + 1);
        let flood = format!("0\r\n{}", "a:b\r\n".repeat(MAX_TRAILER_LINES + 1));
        let huge = "10000000000000000\r\n";
        for body in [
            "zz\r\n",
            "+1\r\na\r\n",
            "\r\n",
            "1\r\nab\r\n0\r\n",
            "0\r\nx\r\n",
            huge,
            &endless,
            &flood,
        ] {
            assert_eq!(
                decode(body.as_bytes(), 7),
                Err(Code::InvalidRequest),
                "{body:?}"
            );
        }
        for cut in ["", "5\r\nab", "2\r\nab", "2\r\nab\r\n", "2\r\nab\r\n0"] {
            assert_eq!(
                decode(cut.as_bytes(), 7),
                Err(Code::IncompleteBody),
                "{cut:?}"
            );
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn decodes_however_the_body_is_cut(
            chunks in prop::collection::vec(prop::collection::vec(any::<u8>(), 1..300), 0..5),
            signed: bool,
            piece in 1usize..700,
        ) {
            let mut signature = String::new();
            if signed {
                signature = format!(";chunk-signature={}", "a".repeat(64));
            }
            let mut body = Vec::new();
            for chunk in &chunks {
                body.extend(format!("{:X}{signature}\r\n", chunk.len()).bytes());
                body.extend(chunk);
                body.extend(b"\r\n");
            }
            body.extend(format!("0{signature}\r\n").bytes());
            body.extend(b"X-Amz-Checksum-Crc32: AAAAAA==\n\r\n\r\n");
            let trailers = vec![("x-amz-checksum-crc32".to_owned(), "AAAAAA==".to_owned())];
            prop_assert_eq!(decode(&body, piece), Ok((chunks.concat(), trailers)));
        }
    }
}
