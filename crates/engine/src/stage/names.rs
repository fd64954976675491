//! The names on a stage. They are hashes with a secret key, so that a listing or a log of the stage
//! does not even confirm a guess of an input's name.

use bytes::Bytes;
use s3diode_types::{Error, Result, Sha256};
use s3diode_upstream::Listed;

/// The object that holds the key.
pub const KEY: &str = "s3diode-stage-key";
/// Everything but the key is below this folder, and may expire.
pub const COPIES: &str = "copies/";
const NOTES: &str = "copies/notes/";
const KEY_BYTES: usize = 32;
/// A copy lies in one folder for its source's bucket and for each of the source's first folders, so
/// that a freeze of a small part of a lake lists only a small part of the stage.
const MAX_FOLDERS: usize = 6;
/// The lengths of hashes, in bytes. A short hash only sorts objects, or guards against an accident.
const LONG: usize = 16;
const SHORT: usize = 4;
const RANDOM_BYTES: usize = 8;
/// Stands in a name for a missing [`Label`].
const NO_LABEL: &str = "x";

#[derive(Clone)]
pub struct Names {
    /// A hash that has taken in the key.
    keyed: Sha256,
}

/// The part of a copy's name that says which metadata its source had.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Label {
    /// A hash of the [`Listed::revision`] at which the source had that metadata.
    revision: String,
    /// The hash of the note that holds the metadata.
    pub note: String,
}

/// What an object below [`COPIES`] is, by its name.
#[derive(Debug, PartialEq, Eq)]
pub enum Entry<'a> {
    Copy {
        stem: &'a str,
        label: Option<Label>,
    },
    Witness {
        stem: &'a str,
    },
    /// An empty object that gives a label to the copies of a stem whose own names lack it.
    Label {
        stem: &'a str,
        label: Label,
    },
    Note,
}

impl Names {
    pub fn new_key() -> Result<Bytes> {
        Ok(hex::encode(random::<KEY_BYTES>()?).into())
    }

    pub fn with_key(text: &[u8]) -> Option<Self> {
        let mut key = [0; KEY_BYTES];
        hex::decode_to_slice(text, &mut key).ok()?;
        let mut keyed = Sha256::default();
        keyed.field(key);
        Some(Self { keyed })
    }

    /// How the name of every copy of this version starts. `path` is the object's real `bucket/key`.
    pub fn stem(&self, server: &str, path: &str, object: &Listed) -> String {
        let mut stem = COPIES.to_owned();
        for (end, _) in path.match_indices('/').take(MAX_FOLDERS) {
            let folder = &path[..end];
            stem += &self.hash("folder", &[server, folder], SHORT);
            stem.push('/');
        }
        let size = object.size.to_string();
        let modified = object.modified.to_string();
        let fields = [server, path, &object.version, &size, &modified];
        stem + &self.hash("object", &fields, LONG)
    }

    /// A name that no other copy has, from this host or from another.
    pub fn new_copy(stem: &str, label: Option<&Label>) -> Result<String> {
        let random = hex::encode(random::<RANDOM_BYTES>()?);
        Ok(match label {
            Some(Label { revision, note }) => format!("{stem}.{revision}-{note}.{random}"),
            None => format!("{stem}.{NO_LABEL}.{random}"),
        })
    }

    /// The name of an [`Entry::Label`].
    pub fn of_label(stem: &str, label: &Label) -> String {
        format!("{stem}.{}-{}", label.revision, label.note)
    }

    /// The name of the witness that this copy had this ETag when it was made.
    pub fn witness(&self, copy: &str, etag: &str) -> String {
        format!("{copy}.{}", self.hash("witness", &[copy, etag], LONG))
    }

    /// `note` is the text of the note.
    pub fn label(&self, stem: &str, revision: u64, note: &str) -> Label {
        Label {
            revision: self.revision_hash(stem, revision),
            note: self.note_hash(note),
        }
    }

    pub fn is_label_of(&self, label: &Label, stem: &str, revision: u64) -> bool {
        label.revision == self.revision_hash(stem, revision)
    }

    pub fn note_hash(&self, text: &str) -> String {
        self.hash("note", &[text], LONG)
    }

    pub fn note(hash: &str) -> String {
        format!("{NOTES}{hash}")
    }

    fn revision_hash(&self, stem: &str, revision: u64) -> String {
        self.hash("revision", &[stem, &revision.to_string()], 2 * SHORT)
    }

    fn hash(&self, purpose: &str, fields: &[&str], bytes: usize) -> String {
        let mut hash = self.keyed.clone();
        hash.field(purpose);
        for field in fields {
            hash.field(field);
        }
        hex::encode(&hash.finish().0[..bytes])
    }
}

impl<'a> Entry<'a> {
    /// Returns `None` for a name that s3diode never writes.
    pub fn of(name: &'a str) -> Option<Self> {
        if let Some(hash) = name.strip_prefix(NOTES) {
            return is_hex(hash, LONG).then_some(Self::Note);
        }
        let parts: Vec<&str> = name.split('.').collect();
        let [stem, label, rest @ ..] = parts.as_slice() else {
            return None;
        };
        let (folders, object) = stem.strip_prefix(COPIES)?.rsplit_once('/')?;
        let has_own_folders = folders.split('/').all(|folder| is_hex(folder, SHORT));
        if !has_own_folders || !is_hex(object, LONG) {
            return None;
        }
        match rest {
            [] => Some(Self::Label {
                stem,
                label: Label::parse(label)?,
            }),
            [random, ..] if !is_hex(random, RANDOM_BYTES) => None,
            [_random] => Some(Self::Copy {
                stem,
                label: Label::parse(label),
            }),
            [_random, witness] if is_hex(witness, LONG) => Some(Self::Witness { stem }),
            _ => None,
        }
    }
}

impl Label {
    fn parse(text: &str) -> Option<Self> {
        let (revision, note) = text.split_once('-')?;
        if !is_hex(note, LONG) {
            return None;
        }
        Some(Self {
            revision: revision.to_owned(),
            note: note.to_owned(),
        })
    }
}

fn is_hex(text: &str, bytes: usize) -> bool {
    text.len() == 2 * bytes && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn random<const BYTES: usize>() -> Result<[u8; BYTES]> {
    let mut bytes = [0; BYTES];
    getrandom::fill(&mut bytes).map_err(Error::bug)?;
    Ok(bytes)
}
