//! The closed set of things that a request can ask for.

use std::borrow::Cow;

use s3diode_types::Attributes;

use crate::{Algorithm, ByteRange, Checksum, Payload, ReadConditions, Target, WriteConditions};

/// What a request asks of its [`Target`].
#[derive(Debug)]
pub enum Operation {
    ListBuckets,
    HeadBucket,
    GetBucketLocation,
    CreateBucket,
    ListObjects(List),
    GetObject(Get),
    HeadObject(Get),
    GetObjectTagging,
    PutObject {
        payload: Payload,
        attributes: Attributes,
        conditions: WriteConditions,
    },
    /// Without `attributes` the copy keeps those of its source.
    CopyObject {
        /// Those of [`crate::SETTINGS`], which a copy takes from its request whatever the directive.
        settings: Attributes,
        source: CopySource,
        attributes: Option<Attributes>,
        conditions: WriteConditions,
    },
    DeleteObject(WriteConditions),
    DeleteObjects(Payload),
    CreateMultipartUpload {
        attributes: Attributes,
        algorithm: Option<Algorithm>,
    },
    UploadPart {
        part: PartOf,
        payload: Payload,
    },
    UploadPartCopy {
        part: PartOf,
        source: CopySource,
        range: Option<ByteRange>,
    },
    CompleteMultipartUpload(Complete),
    AbortMultipartUpload {
        upload: String,
    },
    ListParts {
        upload: String,
        after: u32,
        max: usize,
    },
    ListMultipartUploads(ListUploads),
    /// Anything else, with a short description such as `PUT ?acl`.
    Other(String),
}

impl Operation {
    pub fn name(&self) -> Cow<'static, str> {
        Cow::Borrowed(match self {
            Self::ListBuckets => "ListBuckets",
            Self::HeadBucket => "HeadBucket",
            Self::GetBucketLocation => "GetBucketLocation",
            Self::CreateBucket => "CreateBucket",
            Self::ListObjects(_) => "ListObjects",
            Self::GetObject(_) => "GetObject",
            Self::HeadObject(_) => "HeadObject",
            Self::GetObjectTagging => "GetObjectTagging",
            Self::PutObject { .. } => "PutObject",
            Self::CopyObject { .. } => "CopyObject",
            Self::DeleteObject(_) => "DeleteObject",
            Self::DeleteObjects(_) => "DeleteObjects",
            Self::CreateMultipartUpload { .. } => "CreateMultipartUpload",
            Self::UploadPart { .. } => "UploadPart",
            Self::UploadPartCopy { .. } => "UploadPartCopy",
            Self::CompleteMultipartUpload(_) => "CompleteMultipartUpload",
            Self::AbortMultipartUpload { .. } => "AbortMultipartUpload",
            Self::ListParts { .. } => "ListParts",
            Self::ListMultipartUploads(_) => "ListMultipartUploads",
            Self::Other(description) => return description.clone().into(),
        })
    }
}

#[derive(Debug, Default)]
pub struct Get {
    pub range: Option<ByteRange>,
    pub part: Option<u32>,
    pub conditions: ReadConditions,
    pub wants_checksum: bool,
    /// From the `response-*` parameters.
    pub overrides: Attributes,
}

#[derive(Debug)]
pub struct List {
    pub prefix: String,
    /// Empty for none.
    pub delimiter: String,
    /// Only what sorts after this is listed.
    pub after: String,
    pub max: usize,
    pub url_encoded: bool,
    pub style: ListStyle,
}

#[derive(Debug)]
pub enum ListStyle {
    V1,
    V2 {
        token: Option<String>,
        start_after: Option<String>,
        fetch_owner: bool,
    },
}

#[derive(Debug)]
pub struct ListUploads {
    pub prefix: String,
    pub delimiter: String,
    pub after_key: String,
    pub after_upload: Option<String>,
    pub max: usize,
    pub url_encoded: bool,
}

#[derive(Debug)]
pub struct CopySource {
    pub target: Target,
    pub conditions: ReadConditions,
}

#[derive(Debug)]
pub struct PartOf {
    pub upload: String,
    pub number: u32,
}

#[derive(Debug)]
pub struct Complete {
    pub upload: String,
    /// The list of parts.
    pub payload: Payload,
    pub conditions: WriteConditions,
    /// What the client says of the whole object.
    pub checksum: Option<Checksum>,
    pub size: Option<u64>,
}
