//! The control API's answers.

use std::io::{self, Read};

use bytes::Bytes;
use futures_util::stream;
use http::{HeaderValue, StatusCode, header};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::Frame;
use s3diode_types::Document;
use s3diode_types::Error;
use s3diode_types::text::inert_json;
use serde::Serialize;

const CHUNK_BYTES: u64 = 256 << 10;

pub type Response = http::Response<UnsyncBoxBody<Bytes, io::Error>>;
pub type Outcome<T = Response> = Result<T, Failure>;

#[derive(Debug)]
pub struct Failure(pub StatusCode, pub Error);

/// Without a status of its own, an error is the server's.
impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self(StatusCode::INTERNAL_SERVER_ERROR, error)
    }
}

pub fn fail(status: StatusCode, message: impl Into<String>, help: impl Into<String>) -> Failure {
    Failure(status, Error::new(message).help(help))
}

pub fn bad_request(error: Error) -> Failure {
    Failure(StatusCode::BAD_REQUEST, error)
}

impl From<Failure> for Response {
    fn from(Failure(status, error): Failure) -> Self {
        let mut response = document(status, "error", error);
        let header = match status {
            StatusCode::UNAUTHORIZED => (header::WWW_AUTHENTICATE, "Bearer"),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
                (header::RETRY_AFTER, "1")
            }
            _ => return response,
        };
        response
            .headers_mut()
            .insert(header.0, HeaderValue::from_static(header.1));
        response
    }
}

fn typed(
    status: StatusCode,
    kind: &'static str,
    body: UnsyncBoxBody<Bytes, io::Error>,
) -> Response {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    let headers = [
        (header::CONTENT_TYPE, kind),
        (header::CACHE_CONTROL, "no-store"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    response
        .headers_mut()
        .extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

pub fn text(status: StatusCode, kind: &'static str, text: impl Into<Bytes>) -> Response {
    typed(
        status,
        kind,
        Full::new(text.into())
            .map_err(|never| match never {})
            .boxed_unsync(),
    )
}

pub fn document(status: StatusCode, kind: &str, body: impl Serialize) -> Response {
    match serde_json::to_string(&Document::new(kind, body)) {
        Ok(json) => text(status, "application/json", inert_json(&json) + "\n"),
        Err(cause) => Failure::from(Error::bug(cause)).into(),
    }
}

/// The code chose these bytes, so no browser may show them. A failed read cuts the response short.
pub fn download(size: u64, from: Box<dyn Read + Send>) -> Response {
    // A chunk is sent only once the next is read, so that a failed check at the end keeps the last one back.
    let chunks = stream::try_unfold(
        (from, None),
        |(mut from, ahead): (_, Option<Vec<u8>>)| async move {
            let step = move || {
                let mut read = || {
                    let mut chunk = Vec::new();
                    from.by_ref()
                        .take(CHUNK_BYTES)
                        .read_to_end(&mut chunk)
                        .map(|_| chunk)
                };
                let (chunk, next) = (ahead.map_or_else(&mut read, Ok)?, read()?);
                Ok((!chunk.is_empty()).then(|| (Frame::data(chunk.into()), (from, Some(next)))))
            };
            tokio::task::spawn_blocking(step).await?
        },
    );
    let mut response = typed(
        StatusCode::OK,
        "application/octet-stream",
        StreamBody::new(chunks).boxed_unsync(),
    );
    response
        .headers_mut()
        .insert(header::CONTENT_LENGTH, size.into());
    response.headers_mut().insert(
        header::CONTENT_DISPOSITION,
        HeaderValue::from_static("attachment"),
    );
    response
}
