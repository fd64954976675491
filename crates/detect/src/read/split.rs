//! Cuts a text into JSON values and lines. It steps into lists of records, so a file can be of any
//! size.

use std::io::Read;
use std::sync::LazyLock;

use regex::bytes::Regex;

use super::lookahead::{AHEAD_BYTES, Lookahead};
use super::sink::Sink;
use super::{access, json, table};
use crate::limits;

const CUT: &str = "it ends in the middle of its JSON";
const INVALID: &str = "it is not valid JSON";
/// This is longer than any match of [`RECORD_START`].
const MARGIN_BYTES: usize = 256;

/// The start of a list of records.
static LIST_START: LazyLock<Regex> = LazyLock::new(|| {
    regex(r#"(?-u)\A(?:\{\s{0,64}"(?:Records|Events|events)"\s{0,64}:\s{0,64}\[|\[\s{0,64}[{\]])"#)
});
/// The end of a list, with what follows the list in the same object.
static LIST_END: LazyLock<Regex> =
    LazyLock::new(|| regex(r#"(?-u)\A\](?:(?:"(?:[^"\\]|\\.)*"|[^"{}]|\{\})*\})?"#));
/// Where a record may start. A quote inside a string is escaped, so an object's key cannot pass for
/// the start of a record.
static RECORD_START: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r#"(?-u)\n[^\s\]},]|\{\s{0,64}"(?x:event(?:Version|Time|ID|Name|Source) | userIdentity
            | additionalEventData | awsRegion | Records | messageType | logEvents | version
            | account | EventId | schema_version_id | bucket_arn)""#,
    )
});
/// The time with which CloudWatch's export to S3 starts each line.
static TIME_STAMP: LazyLock<Regex> =
    LazyLock::new(|| regex(r"(?-u)\A\d{4}-\d\d-\d\dT[\d:.]{8,18}Z "));
/// The start of a query service's answer, or of a list of its rows.
static ANSWER_START: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r#"(?-u)\A(?:\[\s{0,64}\[|\{\s{0,64}"(?x:results | statistics | status | queryLanguage
            | ResultSet | UpdateCount | Query(?:Status|Statistics|ResultRows) | preview | fields
            | took | hits | _scroll_id | _shards | pit_id | columns)")"#,
    )
});

#[expect(
    clippy::unwrap_used,
    reason = "the patterns are constants, and the tests use each"
)]
fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).unwrap()
}

pub fn read(stream: impl Read, sink: &mut Sink<'_>) {
    let mut text = Lookahead::new(stream);
    text.fill(AHEAD_BYTES);
    if let Some(header) = table::find_header(text.rest()) {
        text.consume(header.start);
        let lines_before = text.line() - 1;
        table::read(text, header.delimiter, lines_before, sink);
        return;
    }
    let splitter = Splitter {
        text,
        sink,
        open_lists: Vec::new(),
        wasted_bytes: 0,
        is_too_damaged: false,
        ends_in_damage: false,
    };
    splitter.read_to_end();
}

struct Splitter<'a, 'b, R> {
    text: Lookahead<R>,
    sink: &'a mut Sink<'b>,
    /// The lists of records that have started and not ended, the outermost first.
    open_lists: Vec<List>,
    /// How many bytes were scanned for values that turned out to be damaged.
    wasted_bytes: u64,
    is_too_damaged: bool,
    /// Whether the latest damage had no record after it.
    ends_in_damage: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum List {
    /// `[…]`
    Bare,
    /// `{"Records": […]}`
    InObject,
}

/// A JSON value that cannot be read.
struct BadValue {
    cause: String,
    scanned_bytes: usize,
}

impl<R: Read> Splitter<'_, '_, R> {
    fn read_to_end(mut self) {
        while !self.is_too_damaged {
            self.text.fill(AHEAD_BYTES);
            if self.text.rest().is_empty() {
                return self.report_early_end();
            }
            self.take_piece();
        }
        self.sink.damage(None, "it is too damaged to read on");
    }

    /// Takes whatever the text goes on with. This always consumes at least one byte.
    fn take_piece(&mut self) {
        let rest = self.text.rest();
        match rest {
            [b' ' | b'\t' | b'\r' | b'\n' | b',', ..] => {
                let length = rest
                    .iter()
                    .take_while(|byte| b" \t\r\n,".contains(byte))
                    .count();
                self.text.consume(length);
            }
            // Files that were joined into one may each have started with U+FEFF.
            [0xef, 0xbb, 0xbf, ..] => self.text.consume(3),
            [b']', ..] if !self.open_lists.is_empty() => self.close_list(),
            [b'{', ..] if let Some(start) = LIST_START.find(rest) => {
                self.open_list(List::InObject, start.end());
            }
            [b'[', ..] if LIST_START.is_match(rest) => self.open_list(List::Bare, 1),
            [b'{', ..] => self.take_value(),
            _ if ANSWER_START.is_match(rest) => self.take_value(),
            _ if let Some(stamp) = TIME_STAMP.find(rest) => self.text.consume(stamp.end()),
            _ if !self.open_lists.is_empty() => self.skip_damage(INVALID),
            _ => self.take_line(),
        }
    }

    /// Consumes a piece, and gives the faults that were found in it the line on which it starts.
    fn finish_piece(&mut self, length: usize) {
        if self.sink.has_faults() {
            self.sink.locate_faults(self.text.line());
        }
        self.text.consume(length);
    }

    fn open_list(&mut self, list: List, length: usize) {
        // A list whose end was damaged never closes, so the next list takes over from it.
        let is_last_unclosed = self.open_lists.last() == Some(&List::InObject)
            || self.open_lists.len() == limits::NESTING;
        if is_last_unclosed {
            self.open_lists.pop();
            if self.sink.coverage.unreadable == 0 {
                self.sink.fault("the list of records before it has no end");
            }
        }
        self.open_lists.push(list);
        self.finish_piece(length);
    }

    fn close_list(&mut self) {
        let rest = self.text.rest();
        let near = &rest[..rest.len().min(AHEAD_BYTES)];
        let mut length = 1;
        if self.open_lists.pop() == Some(List::InObject)
            && let Some(end) = LIST_END.find(near)
        {
            length = end.end();
        }
        self.text.consume(length);
    }

    fn take_value(&mut self) {
        match self.read_value() {
            Ok(length) => self.finish_piece(length),
            Err(bad) => {
                self.wasted_bytes += bad.scanned_bytes as u64;
                // Values that never close would each be scanned to the limit, so the waste is
                // bounded.
                let allowed = 4 * (self.text.bytes_before() + limits::RECORD_BYTES as u64);
                self.is_too_damaged = self.wasted_bytes > allowed;
                self.skip_damage(&bad.cause);
            }
        }
    }

    /// Gives the next JSON value to the sink, and returns its length.
    fn read_value(&mut self) -> Result<usize, BadValue> {
        let mut limit = limits::RECORD_BYTES;
        loop {
            let rest = self.text.rest();
            let scanned = &rest[..rest.len().min(limit)];
            match json::take_first(scanned, self.sink, 0) {
                Some(Ok(length)) => return Ok(length),
                Some(Err(cause)) if !cause.is_eof() => {
                    return Err(BadValue {
                        cause: INVALID.into(),
                        scanned_bytes: offset_of(&cause, scanned),
                    });
                }
                _ => {}
            }
            // The value goes on past the bytes that were scanned.
            let scanned_bytes = scanned.len();
            let is_at_limit = scanned_bytes == limit;
            if is_at_limit && limit == limits::RECORD_BYTES && ANSWER_START.is_match(scanned) {
                limit = limits::ANSWER_BYTES;
            } else if !self.text.grow(limit) {
                let cause = if is_at_limit {
                    limits::too_long(limit)
                } else {
                    CUT.into()
                };
                return Err(BadValue {
                    cause,
                    scanned_bytes,
                });
            }
        }
    }

    /// Reports damage at the current line, and skips to where the next record may start.
    fn skip_damage(&mut self, cause: &str) {
        self.sink.damage(Some(self.text.line()), cause);
        self.text.consume(1);
        loop {
            if let Some(found) = RECORD_START.find(self.text.rest()) {
                self.text.consume(found.start());
                self.ends_in_damage = false;
                return;
            }
            // The last bytes stay, because a match may begin in them.
            self.text
                .consume(self.text.rest().len().saturating_sub(MARGIN_BYTES));
            if !self.text.fill(AHEAD_BYTES) {
                self.text.consume(self.text.rest().len());
                self.ends_in_damage = true;
                return;
            }
        }
    }

    fn take_line(&mut self) {
        let length = loop {
            if let Some(length) = memchr::memchr(b'\n', self.text.rest()) {
                break length;
            }
            if !self.text.grow(limits::RECORD_BYTES) {
                break self.text.rest().len();
            }
        };
        if length > limits::RECORD_BYTES {
            self.sink.damage(
                Some(self.text.line()),
                limits::too_long(limits::RECORD_BYTES),
            );
            self.skip_line();
            return;
        }
        let line = String::from_utf8_lossy(&self.text.rest()[..length]);
        access::take_line(&line, self.sink);
        self.finish_piece(length);
    }

    fn skip_line(&mut self) {
        loop {
            if let Some(length) = memchr::memchr(b'\n', self.text.rest()) {
                self.text.consume(length);
                return;
            }
            self.text.consume(self.text.rest().len());
            if !self.text.fill(AHEAD_BYTES) {
                return;
            }
        }
    }

    /// Reports a stream that failed, or that ended inside a list.
    fn report_early_end(&mut self) {
        let coverage = &mut self.sink.coverage;
        if let Some(cause) = self.text.take_failure() {
            // The record that the failure cut is the same damage, so it does not count again.
            if self.ends_in_damage {
                coverage.unreadable -= 1;
                coverage.damaged.pop_if(|last| last.cause == CUT);
            }
            self.sink
                .damage(None, format!("reading stopped early: {cause}"));
        } else if !self.open_lists.is_empty() && coverage.unreadable == 0 {
            self.sink.damage(None, CUT);
        }
    }
}

/// About how far into the text the parser got. It reports only a line and a column.
fn offset_of(error: &serde_json::Error, text: &[u8]) -> usize {
    let earlier_line_ends = memchr::memchr_iter(b'\n', text).take(error.line().saturating_sub(1));
    earlier_line_ends.last().unwrap_or(0) + error.column()
}
