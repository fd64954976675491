//! Every limit, as docs/detect-logs.md states them.

use std::io;

use s3diode_types::Size;

/// One line, or one JSON value that is not a list of records.
pub const RECORD_BYTES: usize = 16 << 20;
/// One answer of a query service, which is a single JSON value with all of its rows.
pub const ANSWER_BYTES: usize = 512 << 20;
/// One file, once unpacked, with all that it holds.
pub const FILE_BYTES: u64 = 64 << 30;
/// Logs compress 10 to 40 times. A file that compressed more than this is taken for a decompression
/// bomb.
pub const RATIO: u64 = 200;
/// `RATIO` applies once this many bytes have been unpacked.
pub const RATIO_FROM: u64 = 256 << 20;
/// Compressions and archives, one inside the other.
pub const LAYERS: usize = 4;
/// What comes before a member of a tar file: its name and its attributes.
pub const TAR_HEADER_BYTES: u64 = 1 << 20;
/// How deeply structures nest in one cell of an export.
pub const CELL_NESTING: usize = 32;
pub const COLLECTION_BYTES: u64 = 256 << 20;
/// How deeply JSON containers of records nest.
pub const NESTING: usize = 6;
/// One field of a record. S3 refuses keys over 1,024 bytes but logs the attempt, and a whole
/// request can have 8 KiB.
pub const FIELD_BYTES: usize = 8 << 10;
pub const FILES: usize = 10_000_000;
pub const EVENTS: usize = 500_000_000;
pub const PATTERN_BYTES: usize = 2048;

// A report lists at most this many of each thing, and counts the rest.
pub const FINDINGS: usize = 5000;
/// Events in one finding.
pub const EVIDENCE: usize = 40;
/// Principals, buckets, and gaps in the evidence.
pub const NAMED: usize = 5000;
pub const BUCKETS_OF_A_PRINCIPAL: usize = 100;
pub const DAMAGE: usize = 1000;
pub const DAMAGE_IN_A_FILE: usize = 10;

/// How many pairs of a write and a listing the search for loops compares, in a log of this many
/// events.
pub fn pairs(events: usize) -> usize {
    (100 * events).max(200_000_000)
}

/// How many messages the search for loops keeps, in a log of this many events.
pub fn messages(events: usize) -> usize {
    (2 * events).max(10_000_000)
}

/// The error for a file over [`FILE_BYTES`].
pub fn file_too_large() -> io::Error {
    io::Error::other(format!("it is over {}; split it", Size(FILE_BYTES)))
}

/// The cause to report for a line or a value over `limit` bytes.
pub fn too_long(limit: usize) -> String {
    format!("it is longer than {}", Size(limit as u64))
}
