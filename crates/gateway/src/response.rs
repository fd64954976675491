//! Responses, and the failures that become them.

use std::borrow::Cow;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::{HeaderName, HeaderValue, StatusCode, header};
use http_body::{Frame, SizeHint};
use s3diode_store::{ExtentReader, Object, Refusal};
use s3diode_types::Size;
use s3diode_wire::{Code, S3Error, Target, reply};

#[cfg(target_os = "linux")]
use crate::sendfile::{self, FileQueue};

/// How much of an object is in memory at a time, for each request.
pub(crate) const CHUNK_BYTES: usize = 256 << 10;
/// How much of an object is read before the response's head is sent.
const FIRST_CHUNK_BYTES: usize = 32 << 10;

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

/// An object's bytes, which stay on disk while this exists, even if the object is deleted.
#[derive(Debug)]
pub(crate) struct Contents {
    pub reader: ExtentReader,
    /// Keeps a written object's files from being removed.
    pub _object: Option<Arc<Object>>,
}

/// A response's body, read from disk as the client takes it.
#[derive(Debug, Default)]
pub struct Body {
    /// The bytes to send next.
    ready: Bytes,
    /// The bytes that have yet to be read from disk.
    rest: Option<Contents>,
    /// The number of bytes that the connection sends from their files by itself. Always 0 without
    /// `sendfile`.
    handed_over: u64,
}

impl From<Bytes> for Body {
    fn from(ready: Bytes) -> Self {
        Self {
            ready,
            ..Self::default()
        }
    }
}

impl Body {
    /// Reads the first chunk now, so that an unreadable file is an S3 error and not a cut body.
    pub(crate) fn of(mut contents: Contents) -> io::Result<Self> {
        Ok(Self {
            ready: contents.reader.next_chunk(FIRST_CHUNK_BYTES)?.into(),
            rest: Some(contents),
            handed_over: 0,
        })
    }

    /// Leaves the bytes that are still on disk to the connection that owns `files`.
    #[cfg(target_os = "linux")]
    pub(crate) fn hand_over(&mut self, files: &FileQueue) {
        if let Some(rest) = self.rest.take_if(|rest| rest.reader.left() > 0) {
            self.handed_over = rest.reader.left();
            files.queue().push_back(rest);
        }
    }

    /// The next bytes for hyper, which are empty at the end of the body.
    fn next_chunk(&mut self) -> io::Result<Bytes> {
        if !self.ready.is_empty() {
            return Ok(std::mem::take(&mut self.ready));
        }
        #[cfg(target_os = "linux")]
        if self.handed_over > 0 {
            let placeholder = sendfile::placeholder(self.handed_over);
            self.handed_over -= placeholder.len() as u64;
            return Ok(placeholder);
        }
        match &mut self.rest {
            Some(rest) => Ok(rest.reader.next_chunk(CHUNK_BYTES)?.into()),
            None => Ok(Bytes::new()),
        }
    }

    fn left(&self) -> u64 {
        self.ready.len() as u64
            + self.handed_over
            + self.rest.as_ref().map_or(0, |rest| rest.reader.left())
    }
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let chunk = self.next_chunk()?;
        if chunk.is_empty() {
            return Poll::Ready(None);
        }
        Poll::Ready(Some(Ok(Frame::data(chunk))))
    }

    fn is_end_stream(&self) -> bool {
        self.left() == 0
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.left())
    }
}
