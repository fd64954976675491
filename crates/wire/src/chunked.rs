//! The `aws-chunked` framing: signed or unsigned chunks, then trailers.
//!
//! Chunk data is handed on as it arrives, so a chunk's size costs no memory.

use bytes::{Buf, Bytes};

use crate::sigv4::Chain;
use crate::{Code, S3Error};

const MAX_LINE_BYTES: usize = 512;
const MAX_TRAILER_LINES: usize = 16;

#[derive(Debug, Default)]
pub(crate) struct Decoder {
    state: State,
    line: Vec<u8>,
    trailers: Vec<(String, String)>,
    /// Without one, signatures are not looked at.
    pub chain: Option<Chain>,
}

#[derive(Clone, Copy, Debug, Default)]
enum State {
    #[default]
    Size,
    Data {
        left: u64,
    },
    DataEnd,
    Trailers {
        lines: usize,
    },
}

impl Decoder {
    /// The next piece of data in `input`, or `None` once `input` is used up.
    pub fn next(&mut self, input: &mut Bytes) -> Result<Option<Bytes>, S3Error> {
        while !input.is_empty() {
            if let State::Data { left } = self.state {
                let data =
                    input.split_to(input.len().min(usize::try_from(left).unwrap_or(usize::MAX)));
                let left = left - data.len() as u64;
                self.state = if left == 0 {
                    State::DataEnd
                } else {
                    State::Data { left }
                };
                self.chain.iter_mut().for_each(|chain| chain.update(&data));
                return Ok(Some(data));
            }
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
        }
        Ok(None)
    }

    /// The trailers, if the body ended where it may.
    pub fn finish(mut self) -> Result<Vec<(String, String)>, S3Error> {
        if !matches!(self.state, State::Trailers { .. }) {
            return Err(Code::IncompleteBody.because("The body ended before its last chunk."));
        }
        self.end_line()?;
        self.chain
            .map_or(Ok(()), |chain| chain.finish(&self.trailers))?;
        Ok(self.trailers)
    }

    fn end_line(&mut self) -> Result<(), S3Error> {
        let line = std::str::from_utf8(&self.line).map_err(|_| malformed())?;
        let line = line.strip_suffix('\r').unwrap_or(line);
        let next = match self.state {
            State::Size => {
                self.chain.iter_mut().for_each(|chain| chain.begin(line));
                let size = line
                    .split(';')
                    .next()
                    .filter(|size| size.bytes().all(|b| b.is_ascii_hexdigit()));
                match size
                    .and_then(|size| u64::from_str_radix(size, 16).ok())
                    .ok_or_else(malformed)?
                {
                    0 => State::Trailers { lines: 0 },
                    left => State::Data { left },
                }
            }
            State::DataEnd if line.is_empty() => State::Size,
            // Some clients put an empty line between the checksum and the trailer's signature.
            State::Trailers { lines } if lines < MAX_TRAILER_LINES => {
                if !line.is_empty() {
                    let (name, value) = line.split_once(':').ok_or_else(malformed)?;
                    self.trailers
                        .push((name.trim().to_ascii_lowercase(), value.trim().to_owned()));
                }
                State::Trailers { lines: lines + 1 }
            }
            _ => return Err(malformed()),
        };
        if matches!(
            (self.state, next),
            (State::DataEnd, _) | (State::Size, State::Trailers { .. })
        ) {
            self.chain.as_mut().map_or(Ok(()), Chain::end)?;
        }
        self.state = next;
        self.line.clear();
        Ok(())
    }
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
            let signature = if signed { format!(";chunk-signature={}", "a".repeat(64)) } else { String::new() };
            let mut body = Vec::new();
            for chunk in &chunks {
                body.extend([format!("{:X}{signature}\r\n", chunk.len()).as_bytes(), chunk, b"\r\n"].concat());
            }
            body.extend(format!("0{signature}\r\nX-Amz-Checksum-Crc32: AAAAAA==\n\r\n\r\n").bytes());
            let trailers = vec![("x-amz-checksum-crc32".to_owned(), "AAAAAA==".to_owned())];
            prop_assert_eq!(decode(&body, piece), Ok((chunks.concat(), trailers)));
        }
    }
}
