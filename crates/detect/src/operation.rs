//! What a request does, and how it ended.

/// The part of an object that a request touches. A scanner that tags an object has not changed its contents.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Slot {
    Contents,
    /// Tags, ACLs and locks, also those of a bucket.
    Labels,
    /// Named payloads beside an object's contents. Writing one leaves the others in place.
    Annotations,
    /// An upload that is not complete.
    Parts,
}

impl Slot {
    /// A Put sets labels along with the contents.
    pub fn shows(self, written: Self) -> bool {
        self == written || (self, written) == (Self::Labels, Self::Contents)
    }
}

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
        // A directory bucket's readers call it too.
        ("CreateSession", Other),
    ]
};

fn known(name: &str) -> Option<(&'static str, Operation)> {
    NAMES
        .iter()
        .find(|(known, _)| known.eq_ignore_ascii_case(name))
        .copied()
}

/// The name as S3's API spells it, for a log whose letter case was changed.
pub fn spelling(name: &str) -> &str {
    known(name).map_or(name, |(name, _)| name)
}

impl Operation {
    /// From the name in S3's API, or else an access log's.
    pub fn named(name: &str) -> Self {
        match known(name) {
            Some((_, operation)) => operation,
            None => {
                let verbs = ["Put", "Create", "Delete", "Abort", "Restore", "Update"];
                let methods = ["REST.PUT.", "REST.POST.", "REST.DELETE."];
                let starts_with = |start: &&str| {
                    name.get(..start.len())
                        .is_some_and(|part| part.eq_ignore_ascii_case(start))
                };
                let changes = verbs.iter().chain(&methods).any(starts_with);
                if changes { Self::Change } else { Self::Other }
            }
        }
    }

    pub fn carries_messages(self) -> bool {
        matches!(self, Self::Read(_) | Self::Write(_) | Self::List(_))
    }

    pub fn changes(self) -> bool {
        matches!(self, Self::Write(_) | Self::Delete | Self::Change)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Done,
    /// No such key, or no such change. A caller who cannot list is told "access denied" instead.
    Miss,
    /// A VPC endpoint refused it, so it never reached the bucket.
    Blocked,
    Failed,
}

impl Outcome {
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
