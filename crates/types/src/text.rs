//! Text as people save it, and hostile text kept inert in a terminal.

use std::fmt::Write as _;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use crate::{Error, Result, Size};

/// Whether a terminal would act on the character, or reorder or hide text because of it.
fn is_active(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{ad}' | '\u{34f}' | '\u{61c}' | '\u{115f}' | '\u{1160}' | '\u{180b}'..='\u{180f}'
            | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{206f}' | '\u{3164}'
            | '\u{fe00}'..='\u{fe0f}' | '\u{feff}' | '\u{ffa0}' | '\u{e0000}'..='\u{e0fff}')
}

fn push_inert(out: &mut String, text: &str, keep: &[char]) {
    for c in text.chars() {
        if is_active(c) && !keep.contains(&c) {
            out.extend(c.escape_default());
        } else {
            out.push(c);
        }
    }
}

/// The text on one line, with every active character spelled out.
pub fn inert(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    push_inert(&mut out, text, &[]);
    out
}

/// The same, but it keeps its lines and tabs.
pub fn inert_lines(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    push_inert(&mut out, &text.replace("\r\n", "\n"), &['\n', '\t']);
    out
}

/// The same JSON value, with the active characters that JSON lets stand in strings escaped too.
pub fn inert_json(json: &str) -> String {
    let mut out = String::with_capacity(json.len());
    for c in json.chars() {
        if c >= '\u{7f}' && is_active(c) {
            for unit in c.encode_utf16(&mut [0; 2]) {
                let _ = write!(out, "\\u{unit:04x}");
            }
        } else {
            out.push(c);
        }
    }
    out
}

/// A text file of at most so many bytes.
pub fn read_file(path: &Path, most: u64) -> Result<String> {
    let (file, mut bytes) = (
        File::open(path).map_err(|cause| Error::from(cause).help("check the path"))?,
        Vec::new(),
    );
    if file.metadata()?.len() > most || file.take(most + 1).read_to_end(&mut bytes)? as u64 > most {
        return Err(Error::new(format!("it is over {}", Size(most)))
            .help("check that it is the right file"));
    }
    decode(bytes)
}

/// A text file as editors save it: UTF-8 or UTF-16, with or without a byte order mark.
pub fn decode(bytes: Vec<u8>) -> Result<String> {
    let wide = |unit: fn([u8; 2]) -> u16| {
        let (units, rest) = bytes.as_chunks();
        let text: Result<String, _> = char::decode_utf16(units.iter().copied().map(unit)).collect();
        text.ok()
            .filter(|_| rest.is_empty())
            .ok_or_else(|| "it is not valid UTF-16".to_owned())
    };
    let text = match bytes[..] {
        [0xff, 0xfe, ..] | [1..=255, 0, ..] => wide(u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=255, ..] => wide(u16::from_be_bytes),
        _ => String::from_utf8(bytes).map_err(|cause| {
            let before = &cause.as_bytes()[..cause.utf8_error().valid_up_to()];
            format!(
                "line {} is not UTF-8",
                before.split(|byte| *byte == b'\n').count()
            )
        }),
    };
    let mut text = text.map_err(|cause| Error::new(cause).help("save it as UTF-8"))?;
    text.drain(..text.len() - text.trim_start_matches('\u{feff}').len());
    Ok(text)
}

/// `1 object`, `2 objects`.
pub fn count(n: impl TryInto<u64>, noun: &str) -> String {
    let n = n.try_into().unwrap_or(u64::MAX);
    format!("{n} {noun}{}", if n == 1 { "" } else { "s" })
}

/// Passes a byte stream on to a terminal as text: lines, tabs and carriage returns stay, while
/// escape sequences and bytes that are not UTF-8 are spelled out.
#[derive(Debug)]
pub struct InertWriter<W: io::Write> {
    inner: W,
    /// The start of a character that the last write cut in two.
    partial: Vec<u8>,
}

impl<W: io::Write> InertWriter<W> {
    pub fn new(inner: W) -> Self {
        Self {
            inner,
            partial: Vec::new(),
        }
    }
}

impl<W: io::Write> io::Write for InertWriter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let all = [&std::mem::take(&mut self.partial), bytes].concat();
        let mut out = String::with_capacity(all.len());
        let mut chunks = all.utf8_chunks().peekable();
        while let Some(chunk) = chunks.next() {
            // Emoji and several scripts need the joiners and that one variation selector.
            push_inert(
                &mut out,
                chunk.valid(),
                &['\n', '\r', '\t', '\u{200c}', '\u{200d}', '\u{fe0f}'],
            );
            let cut = std::str::from_utf8(chunk.invalid()).is_err_and(|e| e.error_len().is_none());
            if cut && chunks.peek().is_none() {
                self.partial = chunk.invalid().to_vec();
            } else {
                let _ = write!(out, "{}", chunk.invalid().escape_ascii());
            }
        }
        self.inner.write_all(out.as_bytes())?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

impl<W: io::Write> Drop for InertWriter<W> {
    fn drop(&mut self) {
        let _ = write!(self.inner, "{}", self.partial.escape_ascii());
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn spells_out_active_characters() {
        assert_eq!(
            inert("é\x1b[2J\n\u{9b}\u{202e}"),
            r"é\u{1b}[2J\n\u{9b}\u{202e}"
        );
    }

    #[test]
    fn json_keeps_its_value() {
        let value = "é\u{7f}\u{9b}\u{202e}\u{e0041}\x1b";
        let json = inert_json(&serde_json::to_string(value).unwrap());
        assert_eq!(json, r#""é\u007f\u009b\u202e\udb40\udc41\u001b""#);
        assert_eq!(serde_json::from_str::<String>(&json).unwrap(), value);
    }

    #[test]
    fn a_stream_reads_the_same_however_it_is_cut() {
        let bytes = b"a\xc3\xa9\x1b]52;c\x07\r\n\xc2\x9b\x9b\xff\t\xe2\x82";
        for size in 1..=bytes.len() {
            let mut out = Vec::new();
            let mut writer = InertWriter::new(&mut out);
            bytes
                .chunks(size)
                .for_each(|piece| writer.write_all(piece).unwrap());
            drop(writer);
            assert_eq!(
                String::from_utf8(out).unwrap(),
                "aé\\u{1b}]52;c\\u{7}\r\n\\u{9b}\\x9b\\xff\t\\xe2\\x82"
            );
        }
    }
}
