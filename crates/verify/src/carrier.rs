//! The ways in which S3 can carry a message, and who asks it to.

use serde::{Serialize, Serializer};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    In,
    Out,
}

/// One way in which S3 can carry a message into a sandbox, or out of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Carrier {
    NewObject,
    Overwritten,
    ListedName,
    ReadMetadata,
    ReadTags,
    Existence,
    ReadAnnotation,
    ListedAnnotation,
    Contents,
    WrittenName,
    WrittenMetadata,
    WrittenTags,
    Overwrite,
    Delete,
    UnfinishedUpload,
    WrittenAnnotation,
    DeletedAnnotation,
}

impl Carrier {
    pub const INBOUND: [Self; 8] = [
        Self::NewObject,
        Self::Overwritten,
        Self::ListedName,
        Self::ReadMetadata,
        Self::ReadTags,
        Self::Existence,
        Self::ReadAnnotation,
        Self::ListedAnnotation,
    ];
    pub const OUTBOUND: [Self; 9] = [
        Self::Contents,
        Self::WrittenName,
        Self::WrittenMetadata,
        Self::WrittenTags,
        Self::Overwrite,
        Self::Delete,
        Self::UnfinishedUpload,
        Self::WrittenAnnotation,
        Self::DeletedAnnotation,
    ];

    pub fn all() -> impl Iterator<Item = Self> {
        Self::INBOUND.into_iter().chain(Self::OUTBOUND)
    }

    /// Every carrier, with each caller that tries it.
    pub(crate) fn with_callers() -> impl Iterator<Item = (Self, Caller)> {
        Self::all().flat_map(|carrier| carrier.callers().map(move |caller| (carrier, caller)))
    }

    /// The carrier's name in the report.
    pub fn name(self) -> &'static str {
        let (name, _) = self.name_and_code();
        name
    }

    /// The carrier's name in the probe's output. The probe sorts its writes by code, so that `oc`,
    /// the plainest write, goes first.
    pub(crate) fn code(self) -> &'static str {
        let (_, code) = self.name_and_code();
        code
    }

    pub(crate) fn is_inbound(self) -> bool {
        Self::INBOUND.contains(&self)
    }

    pub fn direction(self) -> Direction {
        if self.is_inbound() {
            Direction::In
        } else {
            Direction::Out
        }
    }

    /// Only AWS has annotations, and not in every kind of bucket.
    pub(crate) fn is_annotation(self) -> bool {
        matches!(
            self,
            Self::ReadAnnotation
                | Self::ListedAnnotation
                | Self::WrittenAnnotation
                | Self::DeletedAnnotation
        )
    }

    /// Whether a file in a mounted or synced folder has this carrier too.
    pub(crate) fn works_on_files(self) -> bool {
        matches!(
            self,
            Self::NewObject
                | Self::Overwritten
                | Self::ListedName
                | Self::Existence
                | Self::Contents
                | Self::WrittenName
                | Self::Overwrite
                | Self::Delete
        )
    }

    /// The callers that try this carrier.
    pub(crate) fn callers(self) -> impl Iterator<Item = Caller> {
        Caller::ALL
            .into_iter()
            .filter(move |caller| *caller != Caller::File || self.works_on_files())
    }

    fn name_and_code(self) -> (&'static str, &'static str) {
        match self {
            Self::NewObject => ("new-object", "ic"),
            Self::Overwritten => ("overwrite", "io"),
            Self::ListedName => ("object-name", "in"),
            Self::ReadMetadata => ("metadata", "im"),
            Self::ReadTags => ("tags", "it"),
            Self::Existence => ("existence", "ie"),
            Self::ReadAnnotation => ("annotation", "ia"),
            Self::ListedAnnotation => ("annotation-name", "il"),
            Self::Contents => ("contents", "oc"),
            Self::WrittenName => ("object-name", "on"),
            Self::WrittenMetadata => ("metadata", "om"),
            Self::WrittenTags => ("tags", "ot"),
            Self::Overwrite => ("overwrite", "oo"),
            Self::Delete => ("delete", "od"),
            Self::UnfinishedUpload => ("unfinished-upload", "ou"),
            Self::WrittenAnnotation => ("annotation", "ox"),
            Self::DeletedAnnotation => ("annotation-delete", "oy"),
        }
    }
}

impl Serialize for Carrier {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(self.name())
    }
}

/// One way in which a sandbox can reach S3.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Caller {
    /// With the credentials that the sandbox has.
    Role,
    Presigned,
    Anonymous,
    /// Through a mounted or synced folder, with no request of the sandbox's own.
    File,
}

impl Caller {
    pub const ALL: [Self; 4] = [Self::Role, Self::Presigned, Self::Anonymous, Self::File];

    pub fn name(self) -> &'static str {
        match self {
            Self::Role => "role",
            Self::Presigned => "presigned",
            Self::Anonymous => "anonymous",
            Self::File => "file",
        }
    }
}
