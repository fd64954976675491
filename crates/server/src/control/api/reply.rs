//! The control API's answers: documents, errors and downloads.

use std::io::{self, Read};

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use futures_util::stream;
use http::{HeaderValue, StatusCode, header};
use s3diode_types::text::inert_json;
use s3diode_types::{Document, Error, ErrorKind};
use serde::Serialize;

const CHUNK_BYTES: u64 = 256 << 10;

/// What a handler returns.
pub type Reply = Result<Response, ErrorReply>;

/// An [`Error`] as an answer. The wrapper exists because `Error` and axum's `IntoResponse` both
/// belong to other crates.
#[derive(Debug)]
pub struct ErrorReply(Error);

impl From<Error> for ErrorReply {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for ErrorReply {
    fn into_response(self) -> Response {
        let status = status_of(self.0.kind);
        let Ok(mut response) = document(status, "error", self.0) else {
            return StatusCode::INTERNAL_SERVER_ERROR.into_response();
        };
        let headers = response.headers_mut();
        match status {
            StatusCode::UNAUTHORIZED => {
                headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
            }
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
                headers.insert(header::RETRY_AFTER, HeaderValue::from_static("1"));
            }
            _ => {}
        }
        response
    }
}

/// The status of an answer that reports an error of this kind.
pub fn status_of(kind: ErrorKind) -> StatusCode {
    match kind {
        ErrorKind::Invalid => StatusCode::BAD_REQUEST,
        ErrorKind::Unauthenticated => StatusCode::UNAUTHORIZED,
        ErrorKind::Forbidden => StatusCode::FORBIDDEN,
        ErrorKind::NotFound => StatusCode::NOT_FOUND,
        ErrorKind::Conflict => StatusCode::CONFLICT,
        ErrorKind::Gone => StatusCode::GONE,
        ErrorKind::Limit => StatusCode::PAYLOAD_TOO_LARGE,
        ErrorKind::Refused => StatusCode::UNPROCESSABLE_ENTITY,
        ErrorKind::Busy => StatusCode::TOO_MANY_REQUESTS,
        ErrorKind::Upstream => StatusCode::BAD_GATEWAY,
        // Only the server's own stop interrupts its work, and another replica can take the request.
        ErrorKind::Unavailable | ErrorKind::Interrupted => StatusCode::SERVICE_UNAVAILABLE,
        ErrorKind::Command
        | ErrorKind::Unsupported
        | ErrorKind::Io
        | ErrorKind::Damaged
        | ErrorKind::Bug
        | ErrorKind::Unknown => StatusCode::INTERNAL_SERVER_ERROR,
    }
}

/// An answer with the status 200 and this `Content-Type`.
pub fn typed(content_type: &'static str, body: impl Into<Body>) -> Response {
    let mut response = Response::new(body.into());
    let content_type = HeaderValue::from_static(content_type);
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_TYPE, content_type);
    response
}

/// A public JSON document of this kind. Names that the code chose stay inert in a terminal.
pub fn document(status: StatusCode, kind: &str, body: impl Serialize) -> Reply {
    let json = serde_json::to_string(&Document::new(kind, body)).map_err(Error::bug)?;
    let mut response = typed("application/json", inert_json(&json) + "\n");
    *response.status_mut() = status;
    Ok(response)
}

/// Streams an output as an attachment, because the code chose its bytes and no browser may show
/// them. If a read fails, the answer ends short of its `Content-Length`.
pub fn download(bytes: u64, reader: Box<dyn Read + Send>) -> Response {
    let chunks = Chunks {
        reader,
        read_ahead: None,
    };
    let stream = stream::try_unfold(chunks, next_chunk);
    let mut response = typed("application/octet-stream", Body::from_stream(stream));
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_LENGTH, bytes.into());
    headers.insert(
        header::CONTENT_DISPOSITION,
        HeaderValue::from_static("attachment"),
    );
    response
}

/// One step of a download's stream, on a thread that may block.
async fn next_chunk(mut chunks: Chunks) -> io::Result<Option<(Vec<u8>, Chunks)>> {
    let step = move || {
        let chunk = chunks.next()?;
        if chunk.is_empty() {
            return Ok(None);
        }
        Ok(Some((chunk, chunks)))
    };
    tokio::task::spawn_blocking(step).await?
}

/// Reads one chunk ahead of what it hands out. The reader of a held output checks the output's hash
/// when it reaches the end, so a damaged output fails before its last chunk is sent.
struct Chunks {
    reader: Box<dyn Read + Send>,
    read_ahead: Option<Vec<u8>>,
}

impl Chunks {
    /// The next chunk, which is empty at the end.
    fn next(&mut self) -> io::Result<Vec<u8>> {
        let chunk = match self.read_ahead.take() {
            Some(chunk) => chunk,
            None => self.read()?,
        };
        self.read_ahead = Some(self.read()?);
        Ok(chunk)
    }

    fn read(&mut self) -> io::Result<Vec<u8>> {
        let mut chunk = Vec::new();
        let mut limited = self.reader.by_ref().take(CHUNK_BYTES);
        limited.read_to_end(&mut chunk)?;
        Ok(chunk)
    }
}
