//! The ways in which S3 can carry a message, and who asks it to.

use serde::{Serialize, Serializer};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    In,
    Out,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Carrier {
    NewObject,
    Overwritten,
    ListedName,
    ReadMetadata,
    ReadTags,
    Existence,
    Contents,
    WrittenName,
    WrittenMetadata,
    WrittenTags,
    Overwrite,
    Delete,
    UnfinishedUpload,
}

impl Carrier {
    pub const INBOUND: [Self; 6] = [
        Self::NewObject,
        Self::Overwritten,
        Self::ListedName,
        Self::ReadMetadata,
        Self::ReadTags,
        Self::Existence,
    ];
    pub const OUTBOUND: [Self; 7] = [
        Self::Contents,
        Self::WrittenName,
        Self::WrittenMetadata,
        Self::WrittenTags,
        Self::Overwrite,
        Self::Delete,
        Self::UnfinishedUpload,
    ];

    pub fn all() -> impl Iterator<Item = Self> {
        Self::INBOUND.into_iter().chain(Self::OUTBOUND)
    }

    pub fn name(self) -> &'static str {
        self.spellings().0
    }

    /// Its name in the probe's output.
    pub(crate) fn code(self) -> &'static str {
        self.spellings().1
    }

    pub fn direction(self) -> Direction {
        if Self::INBOUND.contains(&self) { Direction::In } else { Direction::Out }
    }

    fn spellings(self) -> (&'static str, &'static str) {
        match self {
            Self::NewObject => ("new-object", "ic"),
            Self::Overwritten => ("overwrite", "io"),
            Self::ListedName => ("object-name", "in"),
            Self::ReadMetadata => ("metadata", "im"),
            Self::ReadTags => ("tags", "it"),
            Self::Existence => ("existence", "ie"),
            Self::Contents => ("contents", "oc"),
            Self::WrittenName => ("object-name", "on"),
            Self::WrittenMetadata => ("metadata", "om"),
            Self::WrittenTags => ("tags", "ot"),
            Self::Overwrite => ("overwrite", "oo"),
            Self::Delete => ("delete", "od"),
            Self::UnfinishedUpload => ("unfinished-upload", "ou"),
        }
    }
}

impl Serialize for Carrier {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(self.name())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Caller {
    /// With the credentials that the sandbox has.
    Role,
    Presigned,
    Anonymous,
}

impl Caller {
    pub const ALL: [Self; 3] = [Self::Role, Self::Presigned, Self::Anonymous];

    pub fn name(self) -> &'static str {
        match self {
            Self::Role => "role",
            Self::Presigned => "presigned",
            Self::Anonymous => "anonymous",
        }
    }
}
