//! The closed set of things that a request can ask for.

use std::borrow::Cow;

use s3diode_types::Attributes;

use crate::{
    ByteRange, Checksum, ChecksumType, Payload, ReadConditions, Target, UploadChecksum,
    WriteConditions,
};

/// What a request asks of its [`Target`].
#[derive(Debug)]
pub enum Operation {
    ListBuckets(ListBuckets),
    HeadBucket,
    GetBucketLocation,
    GetBucketVersioning,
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
    /// A PUT with `x-amz-copy-source`.
    CopyObject {
        /// The headers of [`crate::SETTINGS`], which a copy takes from its request whatever the
        /// metadata directive says.
        settings: Attributes,
        source: CopySource,
        /// `None` if the copy keeps the attributes of its source.
        attributes: Option<Attributes>,
        conditions: WriteConditions,
    },
    DeleteObject(WriteConditions),
    DeleteObjects(Payload),
    CreateMultipartUpload {
        attributes: Attributes,
        checksum: Option<UploadChecksum>,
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
    /// S3's name for the operation, or the description of an unknown one.
    pub fn name(&self) -> Cow<'static, str> {
        Cow::Borrowed(match self {
            Self::ListBuckets(_) => "ListBuckets",
            Self::HeadBucket => "HeadBucket",
            Self::GetBucketLocation => "GetBucketLocation",
            Self::GetBucketVersioning => "GetBucketVersioning",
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

/// A ListBuckets request.
#[derive(Debug)]
pub struct ListBuckets {
    pub prefix: Option<String>,
    /// Only the buckets of this region are listed.
    pub region: Option<String>,
    /// Only the names that sort after this are listed.
    pub after: String,
    pub max: usize,
    /// S3 names each bucket's region only if the request has a parameter.
    pub shows_regions: bool,
}

/// A GetObject or HeadObject request.
#[derive(Debug, Default)]
pub struct Get {
    pub range: Option<ByteRange>,
    /// The number of the one part that is wanted.
    pub part: Option<u32>,
    pub conditions: ReadConditions,
    pub wants_checksum: bool,
    /// The response headers that the `response-*` parameters ask for.
    pub overrides: Attributes,
}

/// A ListObjects request, of either version.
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

/// The version of ListObjects, with the parameters that only its response needs.
#[derive(Debug)]
pub enum ListStyle {
    V1,
    V2 {
        token: Option<String>,
        start_after: Option<String>,
        fetch_owner: bool,
    },
}

/// A ListMultipartUploads request.
#[derive(Debug)]
pub struct ListUploads {
    pub prefix: String,
    pub delimiter: String,
    pub after_key: String,
    pub after_upload: Option<String>,
    pub max: usize,
    pub url_encoded: bool,
}

/// The object that a copy reads, and the conditions on that object.
#[derive(Debug)]
pub struct CopySource {
    pub target: Target,
    pub conditions: ReadConditions,
}

/// One part of a multipart upload.
#[derive(Debug)]
pub struct PartOf {
    pub upload: String,
    pub number: u32,
}

/// A CompleteMultipartUpload request.
#[derive(Debug)]
pub struct Complete {
    pub upload: String,
    /// The body, which lists the parts.
    pub payload: Payload,
    pub conditions: WriteConditions,
    /// The checksum that the client claims for the whole object.
    pub checksum: Option<Checksum>,
    /// The type of checksum that the client believes the upload to have.
    pub checksum_type: Option<ChecksumType>,
    /// The size that the client claims for the whole object.
    pub size: Option<u64>,
}
