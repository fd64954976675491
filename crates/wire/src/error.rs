//! S3's error codes, each with the status that S3 gives it.

use std::borrow::Cow;

use http::StatusCode;

macro_rules! codes {
    ($($name:ident = $status:ident,)*) => {
        /// The `Code` of an S3 error response.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Code { $($name,)* }

        impl Code {
            pub fn as_str(self) -> &'static str {
                match self { $(Self::$name => stringify!($name),)* }
            }

            pub fn status(self) -> StatusCode {
                match self { $(Self::$name => StatusCode::$status,)* }
            }
        }
    };
}

codes! {
    AccessDenied = FORBIDDEN,
    AuthorizationHeaderMalformed = BAD_REQUEST,
    AuthorizationQueryParametersError = BAD_REQUEST,
    BadDigest = BAD_REQUEST,
    BucketAlreadyOwnedByYou = CONFLICT,
    EntityTooLarge = BAD_REQUEST,
    EntityTooSmall = BAD_REQUEST,
    IncompleteBody = BAD_REQUEST,
    InternalError = INTERNAL_SERVER_ERROR,
    InvalidArgument = BAD_REQUEST,
    InvalidDigest = BAD_REQUEST,
    InvalidPart = BAD_REQUEST,
    InvalidPartNumber = RANGE_NOT_SATISFIABLE,
    InvalidPartOrder = BAD_REQUEST,
    InvalidRange = RANGE_NOT_SATISFIABLE,
    InvalidRequest = BAD_REQUEST,
    InvalidURI = BAD_REQUEST,
    KeyTooLongError = BAD_REQUEST,
    MalformedTrailerError = BAD_REQUEST,
    MalformedXML = BAD_REQUEST,
    MaxMessageLengthExceeded = BAD_REQUEST,
    MetadataTooLarge = BAD_REQUEST,
    MissingContentLength = LENGTH_REQUIRED,
    NoSuchBucket = NOT_FOUND,
    NoSuchKey = NOT_FOUND,
    NoSuchUpload = NOT_FOUND,
    NoSuchVersion = NOT_FOUND,
    NotImplemented = NOT_IMPLEMENTED,
    NotModified = NOT_MODIFIED,
    PreconditionFailed = PRECONDITION_FAILED,
    QuotaExceeded = FORBIDDEN,
    RequestTimeTooSkewed = FORBIDDEN,
    SignatureDoesNotMatch = FORBIDDEN,
    SlowDown = SERVICE_UNAVAILABLE,
    XAmzContentSHA256Mismatch = BAD_REQUEST,
}

/// An error as a client receives it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct S3Error {
    pub code: Code,
    pub message: Cow<'static, str>,
    /// For a failed precondition, the header that did not hold. s3fs reads it to tell that a file
    /// exists.
    pub condition: Option<&'static str>,
}

/// The error for a header or a parameter whose value is not what is `wanted`.
pub(crate) fn invalid(name: &str, wanted: &str) -> S3Error {
    Code::InvalidArgument.because(format!("The value of {name} must be {wanted}."))
}

impl Code {
    /// An error with this code and this message.
    pub fn because(self, message: impl Into<Cow<'static, str>>) -> S3Error {
        S3Error {
            code: self,
            message: message.into(),
            condition: None,
        }
    }
}
