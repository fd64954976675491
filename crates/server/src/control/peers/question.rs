//! The question whether a replica has a run, and its answer.
//!
//! The question is `HEAD /v1/runs/ID` with [`HEADER`] and a tenant's token. The answer is in a header
//! of its own, so that the 404 of something that is not a replica is never taken for a no.

use std::time::Duration;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use http::request::Parts;
use http::{Method, Request, StatusCode, header};
use s3diode_types::{Error, Result, RunId};
use tokio::time::timeout;

use super::connection::{Peer, Permit};
use crate::control::tenants::Tenant;

const HEADER: &str = "s3diode-has-run";
const ANSWER_TIME: Duration = Duration::from_secs(5);

pub fn is_asked_by(head: &Parts) -> bool {
    head.method == Method::HEAD && head.headers.contains_key(HEADER)
}

pub fn answer(has_run: bool) -> Response {
    let word = if has_run { "yes" } else { "no" };
    (StatusCode::NO_CONTENT, [(HEADER, word)]).into_response()
}

/// Whether the peer has the run, and the tenant sees it there.
pub async fn ask(peer: &Peer, tenant: &Tenant, run: &RunId, permit: Permit) -> Result<bool> {
    // During a rotation, the peer may know only one of the tenant's tokens.
    for token in tenant.secrets() {
        let question = Request::head(format!("/v1/runs/{run}"))
            .header(header::HOST, peer.url.authority())
            .header(header::AUTHORIZATION, format!("Bearer {token}"))
            .header(HEADER, "?")
            .body(Body::empty())
            .map_err(Error::bug)?;
        let mut sender = peer.connect(permit.clone()).await?;
        let Ok(Ok(response)) = timeout(ANSWER_TIME, sender.send_request(question)).await else {
            return Err(Error::upstream("the peer did not answer"));
        };
        if response.status() == StatusCode::UNAUTHORIZED {
            continue;
        }
        return match response.headers().get(HEADER) {
            Some(word) if word == "yes" => Ok(true),
            Some(word) if word == "no" => Ok(false),
            _ => Err(Error::upstream("the peer's answer is not a replica's")),
        };
    }
    Err(Error::upstream("the peer does not know the tenant's token"))
}
