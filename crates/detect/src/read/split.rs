//! Cuts a stream into JSON values and lines. It steps into lists of records, so a file can be of any size.

use std::io::{self, Read};
use std::sync::LazyLock;

use regex::bytes::Regex;
use s3diode_types::Size;

use super::export::table;
use super::{Sink, access, json};
use crate::limits;

/// So much is read ahead, which nearly always holds a whole record.
const AHEAD: usize = 64 << 10;
/// Longer than any match of the patterns below.
const MARGIN: usize = 256;

#[expect(
    clippy::unwrap_used,
    reason = "the patterns are constants, and every test uses them"
)]
static PATTERNS: LazyLock<[Regex; 5]> = LazyLock::new(|| {
    [
        // The start of a list of records.
        r#"(?-u)\A(?:\{\s{0,64}"(?:Records|Events|events)"\s{0,64}:\s{0,64}\[|\[\s{0,64}[{\]])"#,
        // Its end, with what follows the list in the same object.
        r#"(?-u)\A\](?:(?:"(?:[^"\\]|\\.)*"|[^"{}]|\{\})*\})?"#,
        // Where a record may start. A quote inside a string is escaped, so a key cannot pass for one.
        r#"(?-u)\n[^\s\]},]|\{\s{0,64}"(?x:event(?:Version|Time|ID|Name|Source) | userIdentity | additionalEventData | awsRegion
            | Records | messageType | logEvents | version | account | EventId | schema_version_id | bucket_arn)""#,
        // CloudWatch's export to S3 starts each line with a time.
        r"(?-u)\A\d{4}-\d\d-\d\dT[\d:.]{8,18}Z ",
        // The start of a query service's answer, or of a list of its rows.
        r#"(?-u)\A(?:\[\s{0,64}\[|\{\s{0,64}"(?x:results | statistics | status | queryLanguage | ResultSet | UpdateCount
            | Query(?:Status|Statistics|ResultRows) | preview | fields | took | hits | _scroll_id | _shards | pit_id | columns)")"#,
    ]
    .map(|pattern| Regex::new(pattern).unwrap())
});

pub fn read(stream: impl Read, sink: &mut Sink<'_>) {
    let mut text = Text {
        stream,
        bytes: Vec::new(),
        at: 0,
        passed: 0,
        end: None,
        line: (0, 1),
    };
    let (mut lists, mut wasted, mut is_cut) = (Vec::new(), 0, false);
    let [list_start, list_end, _, stamp, answer_start] = &*PATTERNS;
    text.fill(AHEAD);
    if let Some(header) = table::find_header(text.rest()) {
        text.at = header.start;
        let lines_before = text.line() - 1;
        return table::read(text, header.delimiter, lines_before, sink);
    }
    loop {
        text.fill(AHEAD);
        let rest = text.rest();
        let length;
        match rest {
            [] => break,
            [b' ' | b'\t' | b'\r' | b'\n' | b',', ..] => {
                length = rest
                    .iter()
                    .take_while(|byte| b" \t\r\n,".contains(byte))
                    .count();
            }
            [0xef, 0xbb, 0xbf, ..] => length = 3,
            [b']', ..] if let Some(is_in_object) = lists.pop() => {
                let near = &rest[..rest.len().min(AHEAD)];
                length = list_end
                    .find(near)
                    .filter(|_| is_in_object)
                    .map_or(1, |found| found.end());
            }
            [first @ (b'{' | b'['), ..] if let Some(found) = list_start.find(rest) => {
                length = if *first == b'{' { found.end() } else { 1 };
                // A list whose end was damaged never closes.
                let is_unclosed = lists.last() == Some(&true) || lists.len() == limits::NESTING;
                if lists.pop_if(|_| is_unclosed).is_some() && sink.coverage.unreadable == 0 {
                    sink.fault("the list of records before it has no end");
                }
                lists.push(*first == b'{');
            }
            [first, ..] if *first == b'{' || answer_start.is_match(rest) => {
                match text.value(sink) {
                    Ok(bytes) => length = bytes,
                    Err((cause, scanned)) => {
                        sink.damage(Some(text.line()), cause);
                        wasted += scanned as u64;
                        // Values that never close would each be scanned to the limit.
                        if wasted > 4 * (text.passed + limits::RECORD_BYTES as u64) {
                            return sink.damage(None, "it is too damaged to read on");
                        }
                        is_cut = !text.skip_to_record();
                        continue;
                    }
                }
            }
            _ if let Some(found) = stamp.find(rest) => length = found.end(),
            _ if !lists.is_empty() => {
                sink.damage(Some(text.line()), "it is not valid JSON");
                is_cut = !text.skip_to_record();
                continue;
            }
            _ => {
                text.take_line(sink);
                continue;
            }
        }
        if !sink.faults.is_empty() {
            sink.place_faults(text.line());
        }
        text.at += length;
    }
    match text.end {
        Some(Err(cause)) => {
            // The record that the failure cut is the same damage.
            if is_cut {
                sink.coverage.unreadable -= 1;
                sink.coverage.damaged.pop_if(|last| last.cause == CUT);
            }
            sink.damage(None, format!("reading stopped early: {cause}"));
        }
        _ if !lists.is_empty() && sink.coverage.unreadable == 0 => sink.damage(None, CUT),
        _ => {}
    }
}

const CUT: &str = "it ends in the middle of its JSON";

pub fn too_long(limit: usize) -> String {
    format!("it is longer than {}", Size(limit as u64))
}

struct Text<R> {
    stream: R,
    bytes: Vec<u8>,
    at: usize,
    /// How many came before `bytes`.
    passed: u64,
    /// How the stream ended, once it has.
    end: Option<io::Result<()>>,
    /// A place in `bytes`, and its line.
    line: (usize, u64),
}

/// For a table, which has a reader of its own.
impl<R: Read> Read for Text<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        if self.rest().is_empty() && !self.fill(AHEAD) {
            return self.end.replace(Ok(())).unwrap_or(Ok(())).map(|()| 0);
        }
        let length = self.rest().read(into)?;
        self.at += length;
        Ok(length)
    }
}

impl<R: Read> Text<R> {
    fn rest(&self) -> &[u8] {
        &self.bytes[self.at..]
    }

    fn line(&mut self) -> u64 {
        let (from, line) = self.line;
        self.line = (
            self.at,
            line + memchr::memchr_iter(b'\n', &self.bytes[from..self.at]).count() as u64,
        );
        self.line.1
    }

    /// Reads until so many bytes lie ahead. False if nothing was added.
    fn fill(&mut self, wanted: usize) -> bool {
        let had = self.rest().len();
        if had < wanted && self.end.is_none() {
            self.line = (0, self.line());
            self.passed += self.at as u64;
            self.bytes.drain(..std::mem::take(&mut self.at));
            let more = wanted + 3 * AHEAD - had;
            self.end = match self
                .stream
                .by_ref()
                .take(more as u64)
                .read_to_end(&mut self.bytes)
            {
                Ok(read) if read == more => None,
                other => Some(other.map(drop)),
            };
        }
        self.rest().len() > had
    }

    /// For a piece that goes on past what was read.
    fn grow(&mut self, limit: usize) -> bool {
        let had = self.rest().len();
        had <= limit && self.fill((2 * had).min(limit + 1))
    }

    /// Gives the length of the value, or else the cause and how far it had to look.
    fn value(&mut self, sink: &mut Sink<'_>) -> Result<usize, (String, usize)> {
        let mut limit = limits::RECORD_BYTES;
        loop {
            let rest = &self.rest()[..self.rest().len().min(limit)];
            let cause = match json::take_first(rest, sink, 0) {
                Some(Ok(length)) => return Ok(length),
                Some(Err(cause)) if !cause.is_eof() => cause,
                _ => {
                    let scanned = rest.len();
                    if scanned == limits::RECORD_BYTES
                        && limit == scanned
                        && PATTERNS[4].is_match(rest)
                    {
                        limit = limits::ANSWER_BYTES;
                        continue;
                    }
                    if self.grow(limit) {
                        continue;
                    }
                    return Err((
                        if scanned == limit {
                            too_long(limit)
                        } else {
                            CUT.into()
                        },
                        scanned,
                    ));
                }
            };
            let lines = memchr::memchr_iter(b'\n', rest).take(cause.line().saturating_sub(1));
            return Err((
                "it is not valid JSON".into(),
                lines.last().unwrap_or(0) + cause.column(),
            ));
        }
    }

    /// False if none follows.
    fn skip_to_record(&mut self) -> bool {
        self.at += 1;
        loop {
            if let Some(found) = PATTERNS[2].find(self.rest()) {
                self.at += found.start();
                return true;
            }
            self.at += self.rest().len().saturating_sub(MARGIN);
            if !self.fill(AHEAD) {
                self.at = self.bytes.len();
                return false;
            }
        }
    }

    fn take_line(&mut self, sink: &mut Sink<'_>) {
        let length = loop {
            let found = memchr::memchr(b'\n', self.rest());
            if found.is_some() || !self.grow(limits::RECORD_BYTES) {
                break found.unwrap_or(self.rest().len());
            }
        };
        if length <= limits::RECORD_BYTES {
            access::take_line(&String::from_utf8_lossy(&self.rest()[..length]), sink);
            if !sink.faults.is_empty() {
                sink.place_faults(self.line());
            }
            self.at += length;
            return;
        }
        sink.damage(Some(self.line()), too_long(limits::RECORD_BYTES));
        loop {
            let found = memchr::memchr(b'\n', self.rest());
            self.at += found.unwrap_or(self.rest().len());
            if found.is_some() || !self.fill(AHEAD) {
                return;
            }
        }
    }
}
