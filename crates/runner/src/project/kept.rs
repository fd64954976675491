//! The project of a named conversation, which is kept so that no later connection reads the host's.
//!
//! ```text
//! project/frozen    a line with the version, then for each entry a line of JSON and its contents
//! project/gone      the names of the entries that the code has removed or replaced, as JSON
//! ```

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::PathBuf;

use s3diode_store::files::{self, Durability};
use s3diode_types::{Context, Error, Result};

use super::entry::{Entry, Tally, Visit};
use super::listing::Listing;

const FIRST_LINE: &str = "s3diode project 1\n";
const MAX_LINE_BYTES: u64 = 64 << 10;
const START_AFRESH: &str = "release or discard the conversation, and start it again";

#[derive(Debug)]
pub struct Kept {
    folder: PathBuf,
}

impl Kept {
    pub fn new(folder: PathBuf) -> Self {
        Self { folder }
    }

    pub fn freeze(&self, listing: &Listing) -> Result<()> {
        let path = self.folder.join("frozen");
        let cannot = || format!("cannot write {}", path.display());
        files::create_dirs(&self.folder).context(cannot)?;
        let mut failure = None;
        let written = files::replace(&path, Durability::Synced, |out| {
            out.write_all(FIRST_LINE.as_bytes())?;
            let mut write = |entry: &Entry, contents: &mut dyn Read| {
                write_entry(entry, contents, out)
                    .context(|| format!("cannot keep {} in {}", entry.name, path.display()))
            };
            // The tally makes sure that each file has the length that its line says.
            let mut tally = Tally::default();
            let read = listing.read(&mut |entry, contents| tally.pass(entry, contents, &mut write));
            failure = read.err();
            match failure {
                None => Ok(()),
                Some(_) => Err(io::ErrorKind::Other.into()),
            }
        });
        match failure {
            Some(error) => Err(error),
            None => written.context(cannot),
        }
    }

    /// Gives each frozen entry to `visit`. The caller has to check the digest of what it was given.
    pub fn read(&self, visit: &mut Visit<'_>) -> Result<()> {
        let file = File::open(self.folder.join("frozen")).map_err(|_| self.damaged())?;
        let mut reader = BufReader::new(file);
        if self.next_line(&mut reader)? != FIRST_LINE {
            return Err(self.damaged());
        }
        loop {
            let line = self.next_line(&mut reader)?;
            if line.is_empty() {
                return Ok(());
            }
            let entry: Entry = serde_json::from_str(&line).map_err(|_| self.damaged())?;
            visit(&entry, &mut reader.by_ref().take(entry.bytes()))?;
        }
    }

    fn next_line(&self, reader: &mut BufReader<File>) -> Result<String> {
        let mut line = String::new();
        let mut limited = reader.take(MAX_LINE_BYTES);
        limited.read_line(&mut line).map_err(|_| self.damaged())?;
        Ok(line)
    }

    pub fn gone(&self) -> Result<BTreeSet<String>> {
        let path = self.folder.join("gone");
        let stored = files::if_present(fs::read(&path))
            .context(|| format!("cannot read {}", path.display()))?;
        match stored {
            Some(json) => serde_json::from_slice(&json).map_err(|_| self.damaged()),
            None => Ok(BTreeSet::new()),
        }
    }

    pub fn save_gone(&self, names: &BTreeSet<String>) -> Result<()> {
        let path = self.folder.join("gone");
        files::replace(&path, Durability::Synced, |out| {
            Ok(serde_json::to_writer(out, names)?)
        })
        .context(|| format!("cannot write {}", path.display()))
    }

    pub fn damaged(&self) -> Error {
        let message = format!(
            "its frozen copy in {} is damaged, or is from a later s3diode",
            self.folder.display()
        );
        Error::damaged(message).help(START_AFRESH)
    }
}

fn write_entry(entry: &Entry, contents: &mut dyn Read, out: &mut impl Write) -> io::Result<()> {
    serde_json::to_writer(&mut *out, entry)?;
    out.write_all(b"\n")?;
    io::copy(contents, out)?;
    Ok(())
}
