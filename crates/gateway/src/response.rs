//! Responses, and the failures that become them.

use std::borrow::Cow;
use std::io;

use bytes::Bytes;
use http::{HeaderName, HeaderValue, StatusCode, header};
use s3diode_store::Refusal;
use s3diode_types::Size;
use s3diode_wire::{Code, S3Error, Target, reply};

use crate::body::Body;
use crate::reader::Unreadable;

/// The gateway's answer to a request.
pub type Response = http::Response<Body>;
pub(crate) type Outcome<T = Response> = Result<T, Failure>;

/// Why an operation did not succeed.
#[derive(Debug)]
pub(crate) struct Failure {
    pub error: S3Error,
    /// Whether s3diode refuses something that S3 might have done. The journal records those
    /// failures.
    pub denied: bool,
}

impl Failure {
    pub fn denied(reason: impl Into<Cow<'static, str>>) -> Self {
        Self {
            error: Code::AccessDenied.because(reason),
            denied: true,
        }
    }

    /// The message alone, for a caller that is not an HTTP client.
    pub fn into_reason(self) -> String {
        self.error.message.into_owned()
    }
}

impl From<S3Error> for Failure {
    fn from(error: S3Error) -> Self {
        Self {
            error,
            denied: false,
        }
    }
}

impl From<io::Error> for Failure {
    fn from(cause: io::Error) -> Self {
        // Only the kind is passed on, because the full error could name a path of the host.
        Self {
            error: Code::InternalError
                .because(format!("The host's disk failed: {}.", cause.kind())),
            denied: true,
        }
    }
}

impl From<Unreadable> for Failure {
    fn from(unreadable: Unreadable) -> Self {
        match unreadable {
            Unreadable::Disk(cause) => cause.into(),
            // The cause is on the receipt. The code learns nothing of the stage.
            Unreadable::Stage => Self {
                error: Code::InternalError.because("The host cannot read its copy of this input."),
                denied: true,
            },
        }
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        let reason = match refusal {
            Refusal::Io(cause) => return cause.into(),
            Refusal::Closed => return Self::denied("The run has ended."),
            Refusal::Bytes(limit) => {
                format!(
                    "The outbox is limited to {} by --max-outbox-size.",
                    Size(limit)
                )
            }
            Refusal::Objects(limit) => {
                format!("The outbox is limited to {limit} objects by --max-outbox-objects.")
            }
            Refusal::Memory(limit) => {
                format!(
                    "Names, metadata and open uploads are limited to {}.",
                    Size(limit)
                )
            }
        };
        Self {
            error: Code::QuotaExceeded.because(reason),
            denied: true,
        }
    }
}

pub(crate) fn empty(status: StatusCode) -> Response {
    let mut response = Response::default();
    *response.status_mut() = status;
    response
}

pub(crate) fn xml(document: String) -> Response {
    let mut response = Response::new(Bytes::from(document).into());
    response.headers_mut().insert(
        header::CONTENT_TYPE,
        HeaderValue::from_static("application/xml"),
    );
    response
}

pub(crate) fn error(error: &S3Error, target: &Target) -> Response {
    let mut response = xml(reply::error(error, target));
    *response.status_mut() = error.code.status();
    // botocore reads the id only from a header, and knows this name as well as `x-amz-request-id`.
    // The gateway never sends that one, which `s3diode verify` takes as a sign that S3 answered.
    response.headers_mut().insert(
        "x-amzn-requestid",
        HeaderValue::from_static(reply::REQUEST_ID),
    );
    response
}

/// Sets headers, leaving out any that HTTP cannot carry, such as a value with a line break. Text
/// beyond ASCII is sent as UTF-8.
pub(crate) fn with(
    mut response: Response,
    headers: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
) -> Response {
    for (name, value) in headers {
        if let Ok(name) = name.as_ref().parse::<HeaderName>()
            && let Ok(value) = HeaderValue::from_bytes(value.as_ref().as_bytes())
        {
            let _ = response.headers_mut().try_insert(name, value);
        }
    }
    response
}

pub(crate) fn quoted(etag: &str) -> String {
    ["\"", etag, "\""].concat()
}
