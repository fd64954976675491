//! The objects that the code has written, as an open outbox keeps them in memory.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use s3diode_types::Attributes;
use serde::{Deserialize, Serialize};

use super::blob::Blob;
use super::quota::Charge;

/// Objects by `bucket/key`.
pub type Objects = BTreeMap<String, Arc<Object>>;

/// How the code's view differs from the freeze. No path is in both fields.
#[derive(Debug, Default)]
pub struct Changes {
    pub objects: Objects,
    /// The frozen objects that the code has deleted.
    pub deleted: BTreeSet<String>,
}

/// How an object came into the outbox.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Origin {
    /// Version 1 of the outbox does not say.
    #[default]
    Unknown,
    /// An S3 request.
    Request,
    File {
        /// The file's path in the sandbox.
        path: String,
        /// Its folder began with the frozen objects of an updated place, so the code could see them there.
        saw_frozen: bool,
        /// Its writer was killed, or ran out of space.
        is_cut_short: bool,
    },
}

/// One object. Its ETag, time and checksum are for the code's own reads, and never reach the disk.
#[derive(Debug)]
pub struct Object {
    pub parts: Vec<Arc<Blob>>,
    pub etag: String,
    pub modified: i64,
    pub attributes: Attributes,
    /// The headers that report its checksum.
    pub checksum: Attributes,
    pub origin: Origin,
    /// The memory of the object's name and attributes, from `Outbox::charge`.
    pub charge: Charge,
}

impl Object {
    pub fn size(&self) -> u64 {
        self.parts.iter().map(|part| part.size()).sum()
    }
}

/// A directory marker that the code makes is for its own listings, and is never logged, sealed or released.
pub(super) fn is_marker(path: &str) -> bool {
    path.ends_with('/')
}
