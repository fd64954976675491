//! Extractors: the parts of a request, checked, as the arguments of a handler.
//!
//! axum's own `Json` and `Query` are not used. They refuse with plain text and not with an error
//! document, and `Json` takes a repeated key but no byte order mark.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::{FromRequest, FromRequestParts, Path, Request};
use http::request::Parts;
use http_body_util::LengthLimitError;
use s3diode_types::{Digest, Error, ErrorKind, LabelledDigest, Result, RunId, Size};
use serde_json::{Map, Value};

use super::reply::ErrorReply;
use super::unique::UniqueKeys;
use crate::control::fleet::no_such_run;

const MAX_BODY_BYTES: usize = 1 << 20;
pub const BODY_TIME: Duration = Duration::from_secs(30);
const MAX_IDEMPOTENCY_KEY_BYTES: usize = 255;

/// The `{id}` of the path.
pub struct PathId(pub String);

impl<S: Send + Sync> FromRequestParts<S> for PathId {
    type Rejection = ErrorReply;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ErrorReply> {
        let Ok(Path(id)) = Path::from_request_parts(parts, state).await else {
            let error = Error::not_found("the id in the path is not UTF-8")
                .help("use the id that came with the run or the freeze");
            return Err(error.into());
        };
        Ok(Self(id))
    }
}

/// The run that the path names. A malformed id gets the same answer as an unknown run.
pub struct Run(pub RunId);

impl<S: Send + Sync> FromRequestParts<S> for Run {
    type Rejection = ErrorReply;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ErrorReply> {
        let PathId(id) = PathId::from_request_parts(parts, state).await?;
        let run = id.parse().map_err(|_| no_such_run(&id))?;
        Ok(Self(run))
    }
}

/// The query string.
pub struct Query(String);

impl<S: Send + Sync> FromRequestParts<S> for Query {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        Ok(Self(parts.uri.query().unwrap_or_default().to_owned()))
    }
}

impl Query {
    /// The decoded value of the first parameter with this name.
    pub fn get(&self, name: &str) -> Option<String> {
        let mut parameters = form_urlencoded::parse(self.0.as_bytes());
        let (_, value) = parameters.find(|(found, _)| found == name)?;
        Some(value.into_owned())
    }

    /// The `expect` parameter. An empty value is an error, and never stands for no expectation.
    pub fn expected_digest(&self) -> Result<Option<LabelledDigest>> {
        let Some(text) = self.get("expect") else {
            return Ok(None);
        };
        match text.parse() {
            Ok(digest) => Ok(Some(digest)),
            Err(error) => Err(as_invalid(error).within("expect")),
        }
    }
}

/// The hash of the `Idempotency-Key` header, if the request has one.
pub struct IdempotencyKey(pub Option<Digest>);

impl<S: Send + Sync> FromRequestParts<S> for IdempotencyKey {
    type Rejection = ErrorReply;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ErrorReply> {
        let Some(key) = parts.headers.get("idempotency-key") else {
            return Ok(Self(None));
        };
        if key.is_empty() || key.len() > MAX_IDEMPOTENCY_KEY_BYTES {
            let message = format!("an Idempotency-Key has 1 to {MAX_IDEMPOTENCY_KEY_BYTES} bytes");
            return Err(Error::invalid(message).help("use a UUID").into());
        }
        Ok(Self(Some(Digest::of(key.as_bytes()))))
    }
}

/// A body that is one JSON object, whatever its `Content-Type`. An empty body stands for `{}`.
pub struct JsonObject(pub Map<String, Value>);

impl<S: Send + Sync> FromRequest<S> for JsonObject {
    type Rejection = ErrorReply;

    async fn from_request(request: Request, _: &S) -> Result<Self, ErrorReply> {
        let bytes = read_body(request.into_body(), MAX_BODY_BYTES).await?;
        let text = s3diode_types::text::decode(bytes.into()).map_err(as_invalid)?;
        if text.trim().is_empty() {
            return Ok(Self(Map::new()));
        }
        let object = parse_object(&text).map_err(|cause| {
            let cause = cause.to_string();
            Error::invalid(format!("the body is not a JSON object: {cause:.200}"))
                .help("see /openapi.json")
        })?;
        Ok(Self(object))
    }
}

async fn read_body(body: Body, max_bytes: usize) -> Result<Bytes> {
    let incomplete = Error::invalid("the body did not arrive whole").help("send it again");
    let reading = axum::body::to_bytes(body, max_bytes);
    let cause = match tokio::time::timeout(BODY_TIME, reading).await {
        Ok(Ok(bytes)) => return Ok(bytes),
        Ok(Err(cause)) => cause.into_inner(),
        Err(_elapsed) => return Err(incomplete),
    };
    if cause.is::<LengthLimitError>() {
        let message = format!("the body is over {}", Size(max_bytes as u64));
        return Err(Error::limit(message).help("use globs, and smaller schemas"));
    }
    Err(incomplete)
}

fn parse_object(text: &str) -> serde_json::Result<Map<String, Value>> {
    serde_json::from_str::<UniqueKeys>(text)?;
    serde_json::from_str(text)
}

/// Whatever is wrong with a part of a request, the caller is at fault.
pub fn as_invalid(error: Error) -> Error {
    error.with_kind(ErrorKind::Invalid)
}
