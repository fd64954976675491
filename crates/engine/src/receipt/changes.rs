//! The entries of a receipt's lists: what the code wrote, deleted and left in its work folder.

use s3diode_store::{Origin, SealedObject};
use s3diode_types::{Digest, S3Url};
use serde::{Deserialize, Serialize};

/// An object that the code wrote. The code chose the end of `url` and of `destination`, so both are
/// hostile text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Output {
    /// The URL at which the code wrote the object.
    pub url: S3Url,
    /// The URL or path that a release gives the object.
    pub destination: Option<String>,
    /// The size of the bytes that leave, which a rule with a format may have rewritten.
    pub bytes: u64,
    /// The hash of the bytes that leave.
    pub sha256: Digest,
    pub released: bool,
    /// Set if the object has been validated and written again in that format's canonical form.
    pub format: Option<String>,
    /// The type of file that its first bytes show.
    #[serde(rename = "type")]
    pub kind: Option<String>,
    /// Why the object may not leave, whatever else does.
    pub violation: Option<String>,
    pub warnings: Vec<Warning>,
    /// Set in an updated place.
    #[serde(skip_serializing_if = "is_default")]
    pub change: Option<Change>,
    #[serde(skip_serializing_if = "is_default")]
    pub content_encoding: Option<String>,
    /// The names of the headers that the code set, and that the release leaves out.
    #[serde(skip_serializing_if = "is_default")]
    pub dropped: Vec<String>,
    /// The file was changing when its writer was killed or ran out of space.
    #[serde(skip_serializing_if = "is_default")]
    pub cut_short: bool,
    /// The object was on its way when a release ended.
    #[serde(skip_serializing_if = "is_default")]
    pub maybe_released: bool,
    /// A release of a part of the run chose the object, so the destination may have seen its name.
    #[serde(skip_serializing_if = "is_default")]
    pub attempted: bool,
}

/// How an object differs from the frozen one of its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Change {
    Added,
    Replaced,
    Unchanged,
}

/// A frozen object of an updated place that the code deleted. The fields mean what they do in an
/// [`Output`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Delete {
    pub url: S3Url,
    pub destination: String,
    pub bytes: u64,
    pub released: bool,
    pub violation: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub maybe_released: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub attempted: bool,
}

/// A file that the code made or changed in the work folder. No release sends it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WorkFile {
    /// Relative to the work folder. It is hostile text.
    pub path: String,
    pub bytes: u64,
    /// Whether the file can still be read.
    pub kept: bool,
}

/// Something about an output that a reviewer should know.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Warning {
    pub kind: String,
    pub message: String,
}

/// An output or a delete that the rules refuse, and why.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Violation {
    pub url: S3Url,
    pub message: String,
}

/// How far the release of one output or delete has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    Waiting,
    /// The request was sent, or was about to be, and there has been no answer.
    Maybe,
    Released,
}

impl Output {
    /// An object as the code wrote it, before any check.
    pub(crate) fn new(object: &SealedObject, destination: Option<String>) -> Self {
        let cut_short = match object.origin {
            Origin::File { is_cut_short, .. } => is_cut_short,
            _ => false,
        };
        Self {
            url: object.url.clone(),
            destination,
            bytes: object.size,
            sha256: object.sha256,
            released: false,
            format: None,
            kind: None,
            violation: None,
            warnings: Vec::new(),
            change: None,
            content_encoding: None,
            dropped: Vec::new(),
            cut_short,
            maybe_released: false,
            attempted: false,
        }
    }

    pub(crate) fn warn(&mut self, kind: &str, message: String) {
        self.warnings.push(Warning {
            kind: kind.to_owned(),
            message,
        });
    }

    pub fn has_warning(&self, kind: &str) -> bool {
        self.warnings.iter().any(|warning| warning.kind == kind)
    }
}

impl Change {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Added => "added",
            Self::Replaced => "replaced",
            Self::Unchanged => "unchanged",
        }
    }
}

impl Progress {
    /// From the two flags that a receipt has for it.
    pub(super) fn of(released: bool, maybe_released: bool) -> Self {
        if released {
            Self::Released
        } else if maybe_released {
            Self::Maybe
        } else {
            Self::Waiting
        }
    }
}

pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
