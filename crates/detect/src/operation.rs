//! What a request does, and how it ended.

/// The part of an object that a request touches. A scanner that tags an object has not changed its
/// contents.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Slot {
    Contents,
    /// An object's tags, ACL, retention and legal hold, and a bucket's tags.
    Labels,
    /// Named payloads beside an object's contents. Writing one leaves the others in place.
    Annotations,
    /// An upload that is not complete.
    Parts,
}

impl Slot {
    /// Whether a read of this slot shows a write to the `written` slot. `PutObject` sets labels
    /// along with the contents.
    pub fn shows(self, written: Self) -> bool {
        self == written || (self == Self::Labels && written == Self::Contents)
    }
}

/// What a request does, as far as the rules care.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operation {
    Read(Slot),
    Write(Slot),
    List(Slot),
    Delete,
    /// Any other change.
    Change,
    Other,
}

/// The names in S3's API that the rules tell apart, the most common first.
const NAMES: [(&str, Operation); 38] = {
    use Operation::{Delete, List, Other, Read, Write};
    use Slot::{Annotations, Contents, Labels, Parts};
    [
        ("GetObject", Read(Contents)),
        ("PutObject", Write(Contents)),
        ("HeadObject", Read(Contents)),
        ("ListObjects", List(Contents)),
        ("ListObjectsV2", List(Contents)),
        ("ListObjectVersions", List(Contents)),
        ("GetObjectAttributes", Read(Contents)),
        ("SelectObjectContent", Read(Contents)),
        ("GetObjectTorrent", Read(Contents)),
        ("PostObject", Write(Contents)),
        ("CopyObject", Write(Contents)),
        ("CompleteMultipartUpload", Write(Contents)),
        ("RenameObject", Write(Contents)),
        ("DeleteObject", Delete),
        ("DeleteObjects", Delete),
        ("GetObjectTagging", Read(Labels)),
        ("GetObjectAcl", Read(Labels)),
        ("GetObjectRetention", Read(Labels)),
        ("GetObjectLegalHold", Read(Labels)),
        ("GetObjectLockRetention", Read(Labels)),
        ("GetObjectLockLegalHold", Read(Labels)),
        ("GetBucketTagging", Read(Labels)),
        ("PutObjectTagging", Write(Labels)),
        ("PutObjectAcl", Write(Labels)),
        ("PutObjectRetention", Write(Labels)),
        ("PutObjectLegalHold", Write(Labels)),
        ("PutObjectLockRetention", Write(Labels)),
        ("PutObjectLockLegalHold", Write(Labels)),
        ("PutBucketTagging", Write(Labels)),
        ("GetObjectAnnotation", Read(Annotations)),
        ("ListObjectAnnotations", Read(Annotations)),
        ("PutObjectAnnotation", Write(Annotations)),
        ("CreateMultipartUpload", Write(Parts)),
        ("UploadPart", Write(Parts)),
        ("UploadPartCopy", Write(Parts)),
        ("ListParts", Read(Parts)),
        ("ListMultipartUploads", List(Parts)),
        // This is no change in spite of its name: a directory bucket's readers call it too.
        ("CreateSession", Other),
    ]
};

/// How the names of other changes start, in S3's API and in an access log.
const STARTS_OF_CHANGES: [&str; 9] = [
    "Put",
    "Create",
    "Delete",
    "Abort",
    "Restore",
    "Update",
    "REST.PUT.",
    "REST.POST.",
    "REST.DELETE.",
];

/// The entry of [`NAMES`] for a name in any letter case.
fn known(name: &str) -> Option<(&'static str, Operation)> {
    NAMES
        .iter()
        .find(|(known, _)| known.eq_ignore_ascii_case(name))
        .copied()
}

fn starts_in_any_case(text: &str, start: &str) -> bool {
    text.get(..start.len())
        .is_some_and(|part| part.eq_ignore_ascii_case(start))
}

/// The name as S3's API spells it, for a log whose letter case was changed.
pub fn spelling(name: &str) -> &str {
    known(name).map_or(name, |(name, _)| name)
}

impl Operation {
    /// The operation that has this name in S3's API or in an access log.
    pub fn named(name: &str) -> Self {
        if let Some((_, operation)) = known(name) {
            operation
        } else if STARTS_OF_CHANGES
            .iter()
            .any(|start| starts_in_any_case(name, start))
        {
            Self::Change
        } else {
            Self::Other
        }
    }

    /// Whether it can be one end of a message: a write, a read or a listing.
    pub fn carries_messages(self) -> bool {
        matches!(self, Self::Read(_) | Self::Write(_) | Self::List(_))
    }

    /// Whether it changes anything in the bucket.
    pub fn changes(self) -> bool {
        matches!(self, Self::Write(_) | Self::Delete | Self::Change)
    }
}

/// How a request ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Done,
    /// The key is missing, or the object has not changed. "Access denied" counts too, since S3
    /// answers that for a missing key to a caller who may not list.
    Miss,
    /// A VPC endpoint refused it, so it never reached the bucket.
    Blocked,
    Failed,
}

impl Outcome {
    /// `error` is an error code or an HTTP status, and is empty for a success.
    pub fn of(error: &str) -> Self {
        let misses = [
            "NoSuchKey",
            "NotFound",
            "AccessDenied",
            "Forbidden",
            "NotModified",
            "304",
            "403",
            "404",
        ];
        if error.is_empty() {
            Self::Done
        } else if misses.iter().any(|miss| miss.eq_ignore_ascii_case(error)) {
            Self::Miss
        } else if error.eq_ignore_ascii_case("VpceAccessDenied") {
            Self::Blocked
        } else {
            Self::Failed
        }
    }
}
