//! Finishing a range whose body broke off after some of it had been written.

use std::io::Write;

use bytes::Bytes;
use crc_fast::{CrcAlgorithm, Digest};
use s3diode_types::Result;

use super::get::write_to_cache;
use crate::errors::changed;

/// Passes the bytes of one range on to a sink, which cannot take them back.
///
/// The SDK reports a body that fails the server's checksum only at its end, as a body that broke
/// off. So what has been written counts only if the next answer starts with the same bytes.
pub(super) struct Streamed<W> {
    sink: W,
    written: Seen,
    /// The start of the latest answer, as far as it repeats what has been written.
    repeated: Seen,
    /// How many bytes the latest answer has yet to repeat.
    to_repeat: usize,
}

struct Seen {
    length: usize,
    crc: Digest,
}

impl Seen {
    fn nothing() -> Self {
        Self {
            length: 0,
            crc: Digest::new(CrcAlgorithm::Crc64Nvme),
        }
    }

    fn add(&mut self, bytes: &[u8]) {
        self.length += bytes.len();
        self.crc.update(bytes);
    }
}

impl<W: Write> Streamed<W> {
    pub fn new(sink: W) -> Self {
        Self {
            sink,
            written: Seen::nothing(),
            repeated: Seen::nothing(),
            to_repeat: 0,
        }
    }

    /// The next bytes are the start of another answer for the whole range.
    pub fn start_again(&mut self) {
        self.repeated = Seen::nothing();
        self.to_repeat = self.written.length;
    }

    /// An answer that does not repeat what has been written counts as a change of the object, after
    /// which a freeze fetches the whole object again.
    pub fn write(&mut self, mut bytes: Bytes) -> Result<()> {
        if self.to_repeat > 0 {
            let known = bytes.split_to(self.to_repeat.min(bytes.len()));
            self.repeated.add(&known);
            self.to_repeat -= known.len();
            if self.to_repeat == 0 && self.repeated.crc.finalize() != self.written.crc.finalize() {
                return Err(changed());
            }
        }
        self.written.add(&bytes);
        write_to_cache(&mut self.sink, bytes)
    }
}

#[cfg(test)]
mod tests {
    use s3diode_types::ErrorKind;

    use super::*;

    fn after_answers(answers: &[&[&'static str]]) -> Result<Vec<u8>> {
        let mut streamed = Streamed::new(Vec::new());
        for answer in answers {
            for piece in *answer {
                streamed.write(Bytes::from(*piece))?;
            }
            streamed.start_again();
        }
        Ok(streamed.sink)
    }

    #[test]
    fn each_byte_is_written_once_wherever_the_answers_break_off() {
        let answers: [&[&str]; 4] = [&["ab", "c"], &["a"], &["a", "bcd"], &["abcd", "ef"]];
        assert_eq!(after_answers(&answers).unwrap(), b"abcdef");
    }

    #[test]
    fn an_answer_with_other_bytes_is_a_change() {
        let error = after_answers(&[&["abc"], &["aXcdef"]]).unwrap_err();
        assert_eq!(error.kind, ErrorKind::Conflict);
    }
}
