//! Adds to a run's stored code.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;

use jiff::Timestamp;
use s3diode_store::{Growth, RunDir, files};
use s3diode_types::{Context, Error, Result};

use super::format::{
    self, CodeKind, CodePiece, HEADER_BYTES, Header, MAX_CODE_BYTES, MAX_PIECE_BYTES,
};
use crate::execute::Open;

/// The writer of one open run's code. It keeps no descriptor between two pieces, since a server has
/// hundreds of idle conversations.
#[derive(Debug)]
pub struct CodeLog {
    path: PathBuf,
    growth: Growth,
    is_resumed: bool,
    has_destinations: bool,
}

impl Open {
    /// The writer of this run's code. It makes no file yet.
    pub fn code_log(&self) -> CodeLog {
        let dir = self.run.dir();
        CodeLog {
            path: format::path(dir),
            growth: Growth::of(dir.footprint()),
            is_resumed: self.is_resumed(),
            has_destinations: !self.run.record().destinations.is_empty(),
        }
    }
}

impl CodeLog {
    /// Makes the file at a conversation's start, so that cells can be counted if the disk fills later.
    #[must_use]
    pub fn started(self) -> Self {
        // If this fails, the first cell tries again and reports the failure.
        let _ = self.open();
        self
    }

    /// Stores a piece of `bytes` that begins with `text`. The sandbox may get the piece only if this
    /// has succeeded, which means that the piece has at least been counted.
    pub fn add(&self, kind: CodeKind, text: &str, bytes: u64) -> Result<()> {
        self.count_and_append(kind, text, bytes)
            .context(|| format!("cannot store the code in {}", self.path.display()))
    }

    fn count_and_append(&self, kind: CodeKind, text: &str, bytes: u64) -> Result<()> {
        let (file, mut header) = self.open()?;
        header.pieces += 1;
        file.write_all_at(header.to_line().as_bytes(), 0)?;

        let kept = &text[..text.floor_char_boundary(MAX_PIECE_BYTES)];
        let piece = CodePiece {
            number: header.pieces,
            at: Timestamp::now(),
            kind,
            bytes,
            text: kept.to_owned(),
            is_cut: kept.len() < text.len() || bytes > MAX_PIECE_BYTES as u64,
        };
        let line = serde_json::to_string(&piece).map_err(Error::bug)?;
        // The piece has been counted, so a reader sees that it is missing if this fails.
        let _ = self.append(&file, line);
        Ok(())
    }

    fn append(&self, file: &File, mut line: String) -> io::Result<()> {
        let length = file.metadata()?.len();
        let mut last_byte = [0];
        file.read_exact_at(&mut last_byte, length.saturating_sub(1))?;
        if last_byte != *b"\n" {
            // A crash has left half a line, which must not swallow this line.
            line.insert(0, '\n');
        }
        line.push('\n');
        let new_length = length + line.len() as u64;
        if new_length > MAX_CODE_BYTES {
            return Ok(());
        }
        if file.write_all_at(line.as_bytes(), length).is_err() {
            return file.set_len(length);
        }
        self.growth.resize(length, new_length);
        Ok(())
    }

    /// Opens the file, and gives it a header if it has none.
    fn open(&self) -> Result<(File, Header)> {
        let file = OpenOptions::new()
            .read(true)
            .write(true)
            .create(true)
            .truncate(false)
            .mode(0o600)
            .open(&self.path)?;
        if file.metadata()?.len() >= HEADER_BYTES as u64 {
            let mut line = [0; HEADER_BYTES];
            file.read_exact_at(&mut line, 0)?;
            let header = Header::parse(&line)?;
            return Ok((file, header));
        }
        let header = Header {
            pieces: 0,
            began_late: self.is_resumed,
        };
        file.write_all_at(header.to_line().as_bytes(), 0)?;
        Ok((file, header))
    }

    /// Makes the stored code survive a power cut, if the run has outputs that will. A conversation
    /// calls this once before its seal, so that no cell has to wait for the disk.
    pub fn sync(&self) {
        if self.has_destinations
            && let Ok(file) = File::open(&self.path)
        {
            // A disk that fails here also fails the seal, which reports that.
            let _ = file.sync_data();
        }
    }
}

/// Deletes a run's code.
pub fn remove(dir: &RunDir) -> Result<()> {
    files::if_present(fs::remove_file(format::path(dir)))?;
    Ok(())
}
