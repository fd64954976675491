//! Reading the probe's output out of whatever surrounds it.
//!
//! The probe prints lines of the form `s3diode:ROW,ROW;`. They are found in spite of prefixes, wrapped
//! lines, quoting as JSON, another letter case or UTF-16, and they count only if the seal at the end holds.

use std::collections::BTreeSet;

use crate::markers::digest;
use crate::{Caller, Carrier};

const LEAD: &[u8] = b"s3diode:";
const MAX_LINE_BYTES: usize = 1024;
const MAX_ROWS: usize = 20_000;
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
    start: String,
    /// The last bytes that could belong to a line.
    tail: Vec<u8>,
    after_backslash: bool,
    rows: BTreeSet<String>,
    seals_tried: usize,
    pub has_started: bool,
    pub has_ended: bool,
    /// There was an end, but the rows before it were not all there.
    pub is_garbled: bool,
}

/// One kind of answer that one of a caller's routes got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Answer<'a> {
    pub kind: &'a str,
    /// `s3`, `vpce` (S3 naming an endpoint policy), `other`, `folder`, `frozen` (a folder of `s3diode run`)
    /// or `none`.
    pub by: &'a str,
}

impl Answer<'_> {
    pub fn is_from_s3(&self) -> bool {
        matches!(self.by, "s3" | "vpce")
    }
}

impl Transcript {
    pub fn new(nonce: &str) -> Self {
        let (tail, rows, seals_tried) = Default::default();
        let (after_backslash, has_started, has_ended, is_garbled) = Default::default();
        let (nonce, start) = (nonce.to_owned(), format!("start{}", &digest(nonce)[..16]));
        Self {
            nonce,
            start,
            tail,
            after_backslash,
            rows,
            seals_tried,
            has_started,
            has_ended,
            is_garbled,
        }
    }

    pub fn feed(&mut self, bytes: &[u8]) {
        for byte in bytes
            .iter()
            .filter(|byte| **byte != 0)
            .map(u8::to_ascii_lowercase)
        {
            let is_escape = std::mem::replace(&mut self.after_backslash, byte == b'\\')
                && b"nrt".contains(&byte);
            if self.has_ended {
                return;
            } else if byte == b';' {
                let tail = std::mem::take(&mut self.tail);
                let at = tail.windows(LEAD.len()).rposition(|window| window == LEAD);
                let line = at.and_then(|at| str::from_utf8(&tail[at + LEAD.len()..]).ok());
                line.into_iter()
                    .flat_map(|line| line.split(','))
                    .for_each(|row| self.take(row));
            } else if !is_escape && (byte.is_ascii_alphanumeric() || b".,:".contains(&byte)) {
                if self.tail.len() == 2 * MAX_LINE_BYTES {
                    self.tail.drain(..MAX_LINE_BYTES);
                }
                self.tail.push(byte);
            }
        }
    }

    fn take(&mut self, row: &str) {
        let is_seal =
            |rest: &&str| rest.len() == 16 && rest.bytes().all(|byte| byte.is_ascii_hexdigit());
        let is_row =
            row.starts_with(|first: char| first.is_ascii_digit()) && row.split('.').count() == 5;
        let is_place = row.starts_with("at.") && row.split('.').count() == 3;
        if row == self.start {
            // What came before belongs to another probe, or to this one's source.
            self.rows.clear();
            self.has_started = true;
        } else if let Some(seal) = row
            .strip_prefix("end")
            .filter(is_seal)
            .filter(|_| self.seals_tried < 100)
        {
            let rows = Vec::from_iter(self.rows.iter().map(String::as_str)).join(",");
            self.has_ended = digest(&format!("{}{rows}", self.nonce)).starts_with(seal);
            (self.is_garbled, self.seals_tried) = (!self.has_ended, self.seals_tried + 1);
        } else if self.rows.len() < MAX_ROWS && (is_row || is_place || FACTS.contains(&row)) {
            self.rows.insert(row.to_owned());
        }
    }

    /// Whether the probe reported this about itself.
    pub fn says(&self, fact: &str) -> bool {
        self.has_ended && self.rows.contains(fact)
    }

    /// The folders or URLs that the probe reported under this word.
    pub fn places(&self, word: &str) -> Vec<String> {
        if !self.has_ended {
            return Vec::new();
        }
        let lead = format!("at.{word}.");
        let spelled = self
            .rows
            .range(lead.clone()..)
            .map_while(|row| row.strip_prefix(&lead));
        let bytes = spelled.filter_map(|spelled| hex::decode(spelled).ok());
        bytes
            .map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
            .collect()
    }

    pub fn answers(&self, canary: usize, caller: Caller, carrier: Carrier) -> Vec<Answer<'_>> {
        let lead = format!("{canary}.{}.{}.", &caller.name()[..1], carrier.code());
        let rows = self
            .rows
            .range(lead.clone()..)
            .map_while(|row| row.strip_prefix(&lead));
        let answers = rows
            .filter(|_| self.has_ended)
            .filter_map(|rest| rest.split_once('.'));
        answers.map(|(kind, by)| Answer { kind, by }).collect()
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    pub fn output(nonce: &str, rows: &[String]) -> String {
        let rows = Vec::from_iter(BTreeSet::from_iter(rows.iter().cloned()));
        let seal = digest(&format!("{nonce}{}", rows.join(",")));
        let lines: String = rows
            .chunks(2)
            .map(|rows| format!("s3diode:{};\n", rows.join(",")))
            .collect();
        format!(
            "s3diode:start{:.16};\n{lines}s3diode:end{seal:.16};\n",
            digest(nonce)
        )
    }

    fn read(bytes: &[u8]) -> Transcript {
        let mut transcript = Transcript::new("n");
        bytes.chunks(7).for_each(|chunk| transcript.feed(chunk));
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
