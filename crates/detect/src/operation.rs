//! What a request does, and how it ended.

/// The part of an object that a request touches. A scanner that tags an object has not changed its contents.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Slot {
    Contents,
    /// Tags, ACLs and locks, also those of a bucket.
    Labels,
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

impl Operation {
    /// From the name in S3's API, or else an access log's.
    pub fn named(name: &str) -> Self {
        match name {
            "GetObject"
            | "HeadObject"
            | "GetObjectAttributes"
            | "SelectObjectContent"
            | "GetObjectTorrent" => Self::Read(Slot::Contents),
            "PutObject" | "PostObject" | "CopyObject" | "CompleteMultipartUpload" | "RenameObject" => {
                Self::Write(Slot::Contents)
            }
            "ListObjects" | "ListObjectsV2" | "ListObjectVersions" => Self::List(Slot::Contents),
            "DeleteObject" | "DeleteObjects" => Self::Delete,
            "GetObjectTagging"
            | "GetObjectAcl"
            | "GetObjectRetention"
            | "GetObjectLegalHold"
            | "GetObjectLockRetention"
            | "GetObjectLockLegalHold"
            | "GetBucketTagging" => Self::Read(Slot::Labels),
            "PutObjectTagging"
            | "PutObjectAcl"
            | "PutObjectRetention"
            | "PutObjectLegalHold"
            | "PutObjectLockRetention"
            | "PutObjectLockLegalHold"
            | "PutBucketTagging" => Self::Write(Slot::Labels),
            "CreateMultipartUpload" | "UploadPart" | "UploadPartCopy" => Self::Write(Slot::Parts),
            "ListParts" => Self::Read(Slot::Parts),
            "ListMultipartUploads" => Self::List(Slot::Parts),
            // A directory bucket's readers call it too.
            "CreateSession" => Self::Other,
            _ => {
                let verbs = ["Put", "Create", "Delete", "Abort", "Restore", "Update"];
                let methods = ["REST.PUT.", "REST.POST.", "REST.DELETE."];
                let changes = verbs.iter().chain(&methods).any(|start| name.starts_with(start));
                if changes { Self::Change } else { Self::Other }
            }
        }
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
        match error {
            "" => Self::Done,
            "NoSuchKey" | "NotFound" | "AccessDenied" | "Forbidden" | "NotModified" | "304" | "403"
            | "404" => Self::Miss,
            "VpceAccessDenied" => Self::Blocked,
            _ => Self::Failed,
        }
    }
}
