//! Sending one request to the replica that has its run.

use axum::body::Body;
use axum::response::Response;
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Request, Uri};
use s3diode_types::{Error, ErrorKind, Result};
use tracing::warn;

use super::connection::{Peer, Permit};

/// A request with this header is never forwarded, so none travels more than one hop. The header
/// grants nothing, so a caller gains nothing by sending it.
const FORWARDED: &str = "s3diode-forwarded";
/// The headers that describe one connection. All others, `Host` among them, stay as they were signed.
const OF_ONE_CONNECTION: [&str; 8] = [
    "connection",
    "expect",
    "keep-alive",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

pub fn was_forwarded(head: &Parts) -> bool {
    head.headers.contains_key(FORWARDED)
}

/// The peer that has a request's run.
#[derive(Debug)]
pub struct Owner {
    pub(super) peer: Peer,
    pub(super) permit: Permit,
}

impl Owner {
    /// Sends the request at most once, and streams both bodies. An error of the kind `Unavailable`
    /// means that nothing was sent. With the kind `Upstream`, the request may have taken effect.
    pub async fn forward(self, head: Parts, body: Body) -> Result<Response> {
        let mut request = Request::new(body);
        *request.method_mut() = head.method;
        // A target can name a host, which must not be passed on.
        if let Some(target) = head.uri.path_and_query() {
            *request.uri_mut() = Uri::from(target.clone());
        }
        *request.headers_mut() = head.headers;
        let headers = request.headers_mut();
        remove_those_of_one_connection(headers);
        headers.insert(FORWARDED, HeaderValue::from_static("1"));

        let mut sender = match self.peer.connect(self.permit).await {
            Ok(sender) => sender,
            Err(cause) => return Err(unavailable(&self.peer, &cause)),
        };
        let Ok(mut response) = sender.send_request(request).await else {
            warn!(peer = %self.peer.url, "forwarding failed");
            let error = Error::upstream("the connection to the replica that has the run broke");
            return Err(
                error.help("the request may have taken effect, so check before you repeat it")
            );
        };
        remove_those_of_one_connection(response.headers_mut());
        Ok(response.map(Body::new))
    }
}

fn remove_those_of_one_connection(headers: &mut HeaderMap) {
    for name in OF_ONE_CONNECTION {
        headers.remove(name);
    }
}

/// Logs the cause, and gives the error for the caller. No cause holds any part of a request.
pub fn unavailable(peer: &Peer, cause: &Error) -> Error {
    warn!(peer = %peer.url, error = cause.message, "peer unavailable");
    let message = "a replica that may have the run cannot be reached";
    Error::of_kind(ErrorKind::Unavailable, message)
        .help("nothing was done, so send the request again")
}
