//! The format of `code.jsonl`: a header, and then one line of JSON for each piece of code.
//!
//! The header counts the pieces, and has a fixed length so that it can be written over in place.
//! That needs no free space. So a piece that does not fit on the disk, or within the limit, is still
//! counted, and a reader can tell that it is missing.

use std::path::PathBuf;

use jiff::Timestamp;
use s3diode_store::{Format, RunDir};
use s3diode_types::Result;
use serde::{Deserialize, Serialize};

const FORMAT: Format = Format {
    kind: "code",
    version: 1,
};
pub const HEADER_BYTES: usize = 128;
/// A longer piece is cut to this length.
pub const MAX_PIECE_BYTES: usize = 256 << 10;
/// The limit on the whole file. A piece that would pass it is only counted.
pub const MAX_CODE_BYTES: u64 = 8 << 20;

#[derive(Clone, Copy, Debug, Deserialize)]
pub struct Header {
    /// How many pieces the run was given, whether or not they are stored.
    pub pieces: u64,
    /// The conversation had earlier connections, of which nothing is stored or counted.
    pub began_late: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CodeKind {
    Python,
    Shell,
    /// A script that a job's command line names, by its path in the work folder.
    Script(String),
    /// Any other file that a job's command line names. It may hold data or secrets, so its text is
    /// not stored.
    OtherFile(String),
}

/// One cell or one file. Its text and its path are hostile.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CodePiece {
    /// Pieces are numbered from 1, in the order in which the run was given them.
    pub number: u64,
    pub at: Timestamp,
    pub kind: CodeKind,
    /// The size of the whole piece.
    pub bytes: u64,
    pub text: String,
    /// `text` is only the start of the piece.
    pub is_cut: bool,
}

impl Header {
    pub fn parse(line: &[u8]) -> Result<Self> {
        FORMAT.parse(&String::from_utf8_lossy(line), "remove the file")
    }

    /// The header's line, which has exactly [`HEADER_BYTES`].
    pub fn to_line(self) -> String {
        let Format { kind, version } = FORMAT;
        let Self { pieces, began_late } = self;
        let json = format!(
            r#"{{"version":{version},"kind":"{kind}","pieces":{pieces},"began_late":{began_late}}}"#
        );
        format!("{json:width$}\n", width = HEADER_BYTES - 1)
    }
}

pub fn path(dir: &RunDir) -> PathBuf {
    dir.path().join("code.jsonl")
}
