//! Reads a run's stored code.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use s3diode_store::files;
use s3diode_types::{Context, Result, RunId};

use super::format::{self, CodePiece, HEADER_BYTES, Header, MAX_CODE_BYTES};
use crate::engine::Engine;

/// All that is known of a run's code.
#[derive(Debug)]
pub struct StoredCode {
    /// How many pieces the run was given. Each number up to this that `pieces` lacks is a piece that
    /// did not fit.
    pub given: u64,
    /// The conversation had earlier connections, of which nothing is stored or counted.
    pub began_late: bool,
    /// Sorted by number.
    pub pieces: Vec<CodePiece>,
}

impl Engine {
    /// The code of a run, if any is stored. It takes no flock, so the run may still be adding to it.
    pub fn stored_code(&self, id: &RunId) -> Result<Option<StoredCode>> {
        let path = format::path(&self.folders.get(id));
        read(&path).context(|| format!("cannot read {}", path.display()))
    }
}

fn read(path: &Path) -> Result<Option<StoredCode>> {
    let Some(file) = files::if_present(File::open(path))? else {
        return Ok(None);
    };
    let mut contents = Vec::new();
    file.take(MAX_CODE_BYTES).read_to_end(&mut contents)?;
    // A full disk or a power cut can leave the file without its header.
    let Some((header, lines)) = contents.split_at_checked(HEADER_BYTES) else {
        return Ok(None);
    };
    let header = Header::parse(header)?;
    let mut code = StoredCode {
        given: header.pieces,
        began_late: header.began_late,
        pieces: Vec::new(),
    };
    let mut last_number = 0;
    for line in lines.split(|byte| *byte == b'\n') {
        // A line that a crash has cut short is skipped, and its number then shows as missing.
        if let Ok(piece) = serde_json::from_slice::<CodePiece>(line)
            && piece.number > last_number
        {
            last_number = piece.number;
            code.pieces.push(piece);
        }
    }
    // After a power cut, the header can be older than the lines.
    code.given = code.given.max(last_number);
    Ok(Some(code))
}
