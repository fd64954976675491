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

use crate::line::{self, Files};

/// How much of an object is in memory at a time, for each request.
pub(crate) const CHUNK_BYTES: usize = 256 << 10;
const FIRST_CHUNK_BYTES: usize = 32 << 10;

pub type Response = http::Response<Body>;
pub(crate) type Outcome<T = Response> = Result<T, Failure>;

#[derive(Debug)]
pub(crate) struct Failure {
    pub error: S3Error,
    /// Whether s3diode refuses something that S3 might have done. Those are journalled.
    pub denied: bool,
}

impl Failure {
    pub fn denied(reason: impl Into<Cow<'static, str>>) -> Self {
        Self {
            error: Code::AccessDenied.because(reason),
            denied: true,
        }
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
        // The kind alone: the full error could name a path of the host.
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
    response
}

/// Sets headers, leaving out any that HTTP cannot carry.
pub(crate) fn with(
    mut response: Response,
    headers: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
) -> Response {
    for (name, value) in headers {
        if let (Ok(name), Ok(value)) = (
            name.as_ref().parse::<HeaderName>(),
            value.as_ref().parse::<HeaderValue>(),
        ) {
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
    pub _object: Option<Arc<Object>>,
}

/// A response's body, read from disk as the client takes it.
#[derive(Debug, Default)]
pub struct Body {
    ready: Bytes,
    rest: Option<Contents>,
    /// What the connection sends by itself, in the place of `rest`.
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

    pub(crate) fn hand_over(&mut self, files: &Files) {
        if let Some(rest) = self.rest.take_if(|rest| rest.reader.left() > 0) {
            self.handed_over = rest.reader.left();
            files.queue().push_back(rest);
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
        let Self {
            ready,
            rest,
            handed_over,
        } = &mut *self;
        if ready.is_empty() && *handed_over > 0 {
            *ready = line::stand_in(*handed_over);
            *handed_over -= ready.len() as u64;
        }
        if let Some(rest) = rest.as_mut().filter(|_| ready.is_empty()) {
            *ready = rest.reader.next_chunk(CHUNK_BYTES)?.into();
        }
        Poll::Ready((!ready.is_empty()).then(|| Ok(Frame::data(std::mem::take(ready)))))
    }

    fn is_end_stream(&self) -> bool {
        self.left() == 0
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.left())
    }
}
