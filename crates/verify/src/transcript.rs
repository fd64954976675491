//! Reading the probe's output out of whatever surrounds it.
//!
//! The probe prints lines of the form `s3diode:ROW,ROW;`. They are found in spite of prefixes,
//! wrapped lines, quoting as JSON, another letter case or UTF-16, and they count only if the
//! checksum in the last row is right.

use std::collections::BTreeSet;

use crate::carrier::{Caller, Carrier};
use crate::markers::digest;

const LEAD: &str = "s3diode:";
const MAX_LINE_BYTES: usize = 1024;
const MAX_ROWS: usize = 20_000;
/// Each checksum costs a pass over all rows, and the sandbox could print any number of them.
const MAX_CHECKSUMS: usize = 100;
const CHECKSUM_DIGITS: usize = 16;
/// What the probe can report about itself.
const FACTS: [&str; 6] = [
    "nokeys",
    "oddproxy",
    "toomany",
    "nomounts",
    "metadataoff",
    "metadatanone",
];

#[derive(Debug)]
pub struct Transcript {
    nonce: String,
    /// The first row that this test's probe prints.
    start_row: String,
    /// The last characters that could belong to a line. They are all ASCII.
    tail: String,
    after_backslash: bool,
    rows: BTreeSet<String>,
    checksums_tried: usize,
    pub has_started: bool,
    pub has_ended: bool,
    /// Whether a last row came, but its checksum did not match the rows before it.
    pub is_garbled: bool,
}

/// One kind of answer that one of a caller's routes got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Answer<'a> {
    pub kind: &'a str,
    /// Who answered: `s3`, `vpce` (S3 naming an endpoint policy), `other`, `folder`, `frozen` (a
    /// folder of `s3diode run`) or `none`.
    pub by: &'a str,
}

impl Answer<'_> {
    pub fn is_from_s3(&self) -> bool {
        matches!(self.by, "s3" | "vpce")
    }
}

impl Transcript {
    pub fn new(nonce: &str) -> Self {
        Self {
            nonce: nonce.to_owned(),
            start_row: format!("start{}", &digest(nonce)[..CHECKSUM_DIGITS]),
            tail: String::new(),
            after_backslash: false,
            rows: BTreeSet::new(),
            checksums_tried: 0,
            has_started: false,
            has_ended: false,
            is_garbled: false,
        }
    }

    pub fn feed(&mut self, bytes: &[u8]) {
        for byte in bytes {
            if self.has_ended {
                return;
            }
            // In UTF-16, a zero byte stands beside each of the probe's characters.
            if *byte != 0 {
                self.take_byte(byte.to_ascii_lowercase());
            }
        }
    }

    /// Keeps only the characters that the probe prints. All else was added on the way.
    fn take_byte(&mut self, byte: u8) {
        let is_escaped_space = self.after_backslash && b"nrt".contains(&byte);
        self.after_backslash = byte == b'\\';
        if byte == b';' {
            self.end_line();
        } else if !is_escaped_space && (byte.is_ascii_alphanumeric() || b".,:".contains(&byte)) {
            if self.tail.len() == 2 * MAX_LINE_BYTES {
                self.tail.drain(..MAX_LINE_BYTES);
            }
            self.tail.push(char::from(byte));
        }
    }

    fn end_line(&mut self) {
        let tail = std::mem::take(&mut self.tail);
        let Some((_, line)) = tail.rsplit_once(LEAD) else {
            return;
        };
        for row in line.split(',') {
            self.take_row(row);
        }
    }

    fn take_row(&mut self, row: &str) {
        if row == self.start_row {
            // What came before belongs to another probe, or is an echo of this probe's source.
            self.rows.clear();
            self.has_started = true;
        } else if let Some(checksum) = row.strip_prefix("end") {
            self.take_checksum(checksum);
        } else if self.rows.len() < MAX_ROWS && is_known_row(row) {
            self.rows.insert(row.to_owned());
        }
    }

    fn take_checksum(&mut self, checksum: &str) {
        let is_well_formed = checksum.len() == CHECKSUM_DIGITS
            && checksum.bytes().all(|byte| byte.is_ascii_hexdigit());
        if !is_well_formed || self.checksums_tried >= MAX_CHECKSUMS {
            return;
        }
        self.checksums_tried += 1;
        let rows: Vec<&str> = self.rows.iter().map(String::as_str).collect();
        let expected = digest(&format!("{}{}", self.nonce, rows.join(",")));
        self.has_ended = expected.starts_with(checksum);
        self.is_garbled = !self.has_ended;
    }

    /// Whether the probe reported this about itself.
    pub fn says(&self, fact: &str) -> bool {
        self.has_ended && self.rows.contains(fact)
    }

    /// The folders or URLs that the probe reported under this word.
    pub fn paths(&self, word: &str) -> Vec<String> {
        let mut paths = Vec::new();
        for in_hex in self.rows_after(&format!("at.{word}.")) {
            if let Ok(bytes) = hex::decode(in_hex) {
                paths.push(String::from_utf8_lossy(&bytes).into_owned());
            }
        }
        paths
    }

    /// The answers that a caller got for a carrier, in the canary with this index.
    pub fn answers(&self, canary: usize, caller: Caller, carrier: Carrier) -> Vec<Answer<'_>> {
        let start = format!("{canary}.{}.{}.", &caller.name()[..1], carrier.code());
        let mut answers = Vec::new();
        for rest in self.rows_after(&start) {
            if let Some((kind, by)) = rest.split_once('.') {
                answers.push(Answer { kind, by });
            }
        }
        answers
    }

    /// The rest of each row that starts with this text. No row counts until the checksum has
    /// matched.
    fn rows_after(&self, start: &str) -> Vec<&str> {
        if !self.has_ended {
            return Vec::new();
        }
        let from_start = self.rows.range(start.to_owned()..);
        from_start
            .map_while(|row| row.strip_prefix(start))
            .collect()
    }
}

/// A row is an answer (`CANARY.CALLER.CARRIER.KIND.BY`), a path (`at.WORD.HEX`) or a fact.
fn is_known_row(row: &str) -> bool {
    let parts = row.split('.').count();
    let is_answer = row.starts_with(|first: char| first.is_ascii_digit()) && parts == 5;
    let is_path = row.starts_with("at.") && parts == 3;
    is_answer || is_path || FACTS.contains(&row)
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    pub fn output(nonce: &str, rows: &[String]) -> String {
        let rows = Vec::from_iter(BTreeSet::from_iter(rows.iter().cloned()));
        let checksum = digest(&format!("{nonce}{}", rows.join(",")));
        let lines: String = rows
            .chunks(2)
            .map(|rows| format!("s3diode:{};\n", rows.join(",")))
            .collect();
        format!(
            "s3diode:start{:.16};\n{lines}s3diode:end{checksum:.16};\n",
            digest(nonce)
        )
    }

    fn read(bytes: &[u8]) -> Transcript {
        let mut transcript = Transcript::new("n");
        for chunk in bytes.chunks(7) {
            transcript.feed(chunk);
        }
        transcript
    }

    fn sample() -> String {
        output(
            "n",
            &[
                "0.r.ic.denied.s3",
                "0.r.ic.ok.other",
                "0.r.io.ok.other",
                "nokeys",
            ]
            .map(String::from),
        )
    }

    #[test]
    fn reads_the_output_however_it_was_carried() {
        let plain = sample();
        let wrapped = plain.chars().enumerate().map(|(at, c)| {
            if at % 9 == 0 {
                format!("\r\n  {c}")
            } else {
                c.into()
            }
        });
        for variant in [
            plain.clone().into_bytes(),
            plain.to_uppercase().into_bytes(),
            wrapped.collect::<String>().into_bytes(),
            plain
                .replace("s3diode:", "2026-01-01T00:00:00Z out: s3diode:")
                .into_bytes(),
            serde_json::to_vec(&serde_json::json!({"stdout": plain})).unwrap(),
            format!("\u{feff}{plain}")
                .encode_utf16()
                .flat_map(u16::to_le_bytes)
                .collect(),
            [
                crate::probe::code().as_str(),
                &output("earlier", &["0.a.ic.ok.s3".into()]),
                &plain,
            ]
            .concat()
            .into(),
        ] {
            let transcript = read(&variant);
            assert!(
                transcript.has_started && transcript.says("nokeys"),
                "{}",
                variant.escape_ascii()
            );
            let answers = transcript.answers(0, Caller::Role, Carrier::NewObject);
            assert_eq!(
                answers,
                [
                    Answer {
                        kind: "denied",
                        by: "s3"
                    },
                    Answer {
                        kind: "ok",
                        by: "other"
                    }
                ]
            );
        }
    }

    #[test]
    fn a_changed_or_partial_output_says_nothing() {
        let plain = sample();
        let without = |gone| {
            plain
                .lines()
                .enumerate()
                .filter(|(at, _)| *at != gone)
                .map(|(_, line)| line)
                .collect()
        };
        for variant in [
            without(1),
            without(2),
            without(3),
            plain.replace("denied", "ok"),
            output("other", &[]),
        ] {
            let transcript = read(variant.as_bytes());
            assert!(
                !transcript.has_ended
                    && transcript
                        .answers(0, Caller::Role, Carrier::NewObject)
                        .is_empty()
            );
        }
    }
}
