//! The middleware that answers peers' questions, and forwards the requests of the control API.
//!
//! The fronts for MCP and AgentCore have to read a request's body first, so they call
//! [`Peers::owner`] themselves.

use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use http::{HeaderValue, header};
use s3diode_types::Result;

use super::owners::Peers;
use super::{question, run_id};
use crate::control::api::ErrorReply;
use crate::control::tenants::{Tenant, Tenants};

#[derive(Clone)]
struct Shared {
    peers: Arc<Peers>,
    tenants: Arc<Tenants>,
}

pub fn in_front_of(router: Router, peers: Arc<Peers>, tenants: Arc<Tenants>) -> Router {
    router.layer(from_fn_with_state(Shared { peers, tenants }, divert))
}

async fn divert(State(shared): State<Shared>, request: Request, next: Next) -> Response {
    // A caller without a token causes no request to a peer, and is refused further in.
    let Some(tenant) = shared.tenants.of_request(request.headers()) else {
        return next.run(request).await;
    };
    match route(&shared.peers, &tenant, request, next).await {
        Ok(response) => response,
        Err(error) => {
            let mut response = ErrorReply::from(error).into_response();
            let headers = response.headers_mut();
            headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
            response
        }
    }
}

async fn route(peers: &Peers, tenant: &Tenant, request: Request, next: Next) -> Result<Response> {
    let (head, body) = request.into_parts();
    if let Some(run) = run_id::in_path(head.uri.path()) {
        if question::is_asked_by(&head) {
            return Ok(question::answer(peers.is_here(tenant, &run).await));
        }
        if let Some(owner) = peers.owner(tenant, &head, &run).await? {
            return owner.forward(head, body).await;
        }
    }
    Ok(next.run(Request::from_parts(head, body)).await)
}
