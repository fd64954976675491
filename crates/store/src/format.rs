//! Stored JSON formats. Each has a version of its own, which changes only when that format does.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, Write};
use std::path::Path;

use s3diode_types::{Context, Error, ErrorKind, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::files::{self, Durability};
use crate::spare;

/// One kind of stored document. The module that owns the document declares its format.
#[derive(Clone, Copy, Debug)]
pub struct Format {
    pub kind: &'static str,
    /// The version that is written. Every earlier version is read too, and a later one is refused.
    pub version: u32,
}

/// A document as it is written: its version and kind, and then the fields of `body`.
#[derive(Serialize)]
struct Document<T> {
    version: u32,
    kind: &'static str,
    #[serde(flatten)]
    body: T,
}

/// The fields that every version of every document has.
#[derive(Deserialize)]
struct Header {
    version: u32,
    kind: String,
}

impl Format {
    /// Replaces the file at `path` with one document.
    pub fn save(self, path: &Path, body: impl Serialize, durability: Durability) -> Result<()> {
        files::replace(path, durability, |out| self.write_line(out, body))
            .context(|| format!("cannot write {}", path.display()))
    }

    /// Like [`Format::save`], but on a full disk it writes into the file's [`spare`]. `slack` is how
    /// many bytes a later version of the document may add.
    pub fn save_with_spare(
        self,
        path: &Path,
        body: impl Serialize,
        durability: Durability,
        slack: u64,
    ) -> Result<()> {
        spare::replace(path, durability, slack, |out| self.write_line(out, &body))
            .context(|| format!("cannot write {}", path.display()))
    }

    /// Writes one document on one line.
    pub(crate) fn write_line(self, out: &mut impl Write, body: impl Serialize) -> io::Result<()> {
        let document = Document {
            version: self.version,
            kind: self.kind,
            body,
        };
        files::write_line(out, &document)
    }

    /// Reads what [`Format::save`] wrote, if the file exists.
    pub fn load<T: DeserializeOwned>(self, path: &Path) -> Result<Option<T>> {
        self.read_file(path)
            .context(|| format!("cannot read {}", path.display()))
    }

    fn read_file<T: DeserializeOwned>(self, path: &Path) -> Result<Option<T>> {
        let Some(mut file) = files::if_present(File::open(path))? else {
            return Ok(None);
        };
        // If the file becomes a spare meanwhile, the flock keeps it from being written over.
        file.lock_shared()?;
        // The file is streamed, since escapes can make it several times the size of what it holds.
        self.check_header(BufReader::new(&file))?;
        file.rewind()?;
        let body = serde_json::from_reader(BufReader::new(file)).map_err(damaged)?;
        Ok(Some(body))
    }

    /// Reads a document from text. `remedy` is the next step if the document is damaged.
    pub fn parse<T: DeserializeOwned>(self, json: &str, remedy: &str) -> Result<T> {
        match self.check_header(json.as_bytes()) {
            Ok(()) => serde_json::from_str(json).map_err(|cause| damaged(cause).help(remedy)),
            Err(error) if error.kind == ErrorKind::Damaged => Err(error.help(remedy)),
            Err(error) => Err(error),
        }
    }

    /// Refuses a document of another kind, or of a later version.
    pub(crate) fn check_header(self, json: impl Read) -> Result<()> {
        let header: Header = serde_json::from_reader(json).map_err(damaged)?;
        if header.kind != self.kind {
            return Err(damaged(format_args!("its kind is not {}", self.kind)));
        }
        if header.version > self.version {
            let error = Error::unsupported(format!("its format has version {}", header.version));
            return Err(error.help("a newer s3diode wrote it; upgrade this one"));
        }
        Ok(())
    }
}

pub(crate) fn damaged(cause: impl Display) -> Error {
    Error::damaged(format!("it is damaged ({cause})"))
        .help("restore it from a backup, or remove its folder")
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    const THING: Format = Format {
        kind: "thing",
        version: 2,
    };

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Body {
        n: u8,
    }

    #[test]
    fn a_document_comes_back() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("d.json");
        assert_eq!(THING.load::<Body>(&path), Ok(None));
        THING
            .save(&path, Body { n: 7 }, Durability::Synced)
            .unwrap();
        assert_eq!(THING.load(&path), Ok(Some(Body { n: 7 })));
        assert_eq!(
            fs::read_to_string(&path).unwrap(),
            "{\"version\":2,\"kind\":\"thing\",\"n\":7}\n"
        );
    }

    #[test]
    fn an_earlier_version_is_read_and_a_later_one_is_refused() {
        let parse = |version: u32, kind: &str| {
            let json = format!(r#"{{"version": {version}, "kind": "{kind}", "n": 7}}"#);
            THING.parse::<Body>(&json, "make it again")
        };
        assert_eq!(parse(1, "thing"), Ok(Body { n: 7 }));

        let later = parse(3, "thing").unwrap_err();
        assert_eq!(later.kind, ErrorKind::Unsupported);
        assert!(later.help.unwrap().contains("upgrade"));

        let other = parse(3, "other").unwrap_err();
        assert_eq!(other.kind, ErrorKind::Damaged);
        assert_eq!(other.help.unwrap(), "make it again");
    }
}
