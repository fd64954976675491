//! What a receipt says of the sandbox, and of the files that were put into it.

use s3diode_types::{Backend, Digest, LabelledDigest};
use serde::{Deserialize, Serialize};

/// What kept the code from the network.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Isolation {
    Bubblewrap,
    Gvisor,
    /// A platform such as Kubernetes, which s3diode cannot vouch for.
    External,
}

impl From<Backend> for Isolation {
    fn from(backend: Backend) -> Self {
        match backend {
            Backend::Bubblewrap => Self::Bubblewrap,
            Backend::Gvisor => Self::Gvisor,
        }
    }
}

/// The image that the code ran in.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Image {
    /// As the operator typed it.
    pub reference: String,
    /// The digest of the image's manifest.
    pub digest: LabelledDigest,
}

/// The folder of which the work folder began as a copy.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Project {
    pub path: String,
    pub files: u64,
    pub bytes: u64,
    /// A hash of the names and contents that were copied.
    pub digest: LabelledDigest,
}

/// A file that the caller of a conversation has put into the work folder.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Upload {
    pub path: String,
    pub bytes: u64,
    pub sha256: Digest,
}
