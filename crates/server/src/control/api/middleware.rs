//! What happens to a request before and after its handler.

use std::sync::Arc;
use std::time::Instant;

use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::Response;
use http::{HeaderValue, header};
use s3diode_types::{Error, ErrorKind};
use serde_json::json;
use tokio_util::task::TaskTracker;
use tracing::warn;

use super::reply::Reply;
use crate::control::metrics::Metrics;
use crate::control::tenants::Tenants;

/// Makes `/v1/runs/` the same as `/v1/runs`. A file's path keeps its slash, since `a/` is no file.
pub async fn trim_trailing_slashes(mut request: Request) -> Request {
    let uri = request.uri();
    let path = uri.path().trim_end_matches('/');
    if path.is_empty() || path == uri.path() || path.contains("/files/") {
        return request;
    }
    let trimmed = match uri.query() {
        Some(query) => format!("{path}?{query}"),
        None => path.to_owned(),
    };
    // If this failed, the path would keep its slash and match no route.
    if let Ok(trimmed) = trimmed.parse() {
        *request.uri_mut() = trimmed;
    }
    request
}

/// Answers hold keys, and bytes that the code chose. No cache may keep an answer, and no browser
/// may guess its type.
pub async fn add_common_headers(mut response: Response) -> Response {
    let headers = response.headers_mut();
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    headers.insert(
        header::X_CONTENT_TYPE_OPTIONS,
        HeaderValue::from_static("nosniff"),
    );
    response
}

/// The state of [`measure`] for one endpoint.
#[derive(Clone)]
pub struct Measured {
    pub metrics: Arc<Metrics>,
    /// The name of the operation, or `None` for requests that match no operation.
    pub route: Option<&'static str>,
}

/// Times each request under `/v1/`, and logs those that fail.
pub async fn measure(State(measured): State<Measured>, request: Request, next: Next) -> Response {
    if !request.uri().path().starts_with("/v1/") {
        return next.run(request).await;
    }
    let Measured { metrics, route } = measured;
    let started = Instant::now();
    let response = next.run(request).await;
    let status = response.status().as_u16();
    metrics.observe_request(route.unwrap_or("none"), status, started.elapsed());
    if !response.status().is_success() {
        // The error's message is left out, because it can quote a name that the code chose.
        warn!(route.json = %json!(route), status, "request failed");
    }
    response
}

/// Answers 401 unless the request has a tenant's token, and gives the request that tenant.
pub async fn require_token(
    State(tenants): State<Arc<Tenants>>,
    mut request: Request,
    next: Next,
) -> Reply {
    let Some(tenant) = tenants.of_request(request.headers()) else {
        let error = Error::of_kind(ErrorKind::Unauthenticated, "the token is missing or wrong")
            .help("send Authorization: Bearer, with the token of --token-file or of a tenant");
        return Err(error.into());
    };
    request.extensions_mut().insert(tenant);
    Ok(next.run(request).await)
}

/// Runs the handler as a task of its own. When a caller hangs up, hyper drops the future of its
/// request, which would otherwise leave a seal or a release half done.
pub async fn outlive_the_caller(
    State(tasks): State<TaskTracker>,
    request: Request,
    next: Next,
) -> Reply {
    let response = tasks.spawn(next.run(request)).await.map_err(Error::bug)?;
    Ok(response)
}
