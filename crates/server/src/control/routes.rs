//! From a request on the control port to its answer. openapi.json describes each route.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::request::Parts;
use http::{HeaderValue, StatusCode, header};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Incoming;
use percent_encoding::percent_decode_str;
use s3diode_engine::{Receipt, State};
use s3diode_types::{Digest, Error, LabelledDigest, RunId, S3Url, Size};
use serde::Serialize;
use serde_json::{Value, json};

use super::create::Body;
use super::fleet::{Fleet, Shared, no_run};
use super::listen::Origin;
use super::reply::{self, Failure, Outcome, Response, bad_request, document, fail};
use super::unique::Unique;
use super::{log, metrics};

const OPENAPI: &str = include_str!("../../openapi.json");
const MAX_BODY_BYTES: usize = 1 << 20;
const BODY_TIME: Duration = Duration::from_secs(30);
const MAX_KEY_BYTES: usize = 255;

#[derive(Debug)]
pub struct Api {
    pub fleet: Arc<Fleet>,
    pub token: Digest,
    pub data: Origin,
    pub control: Origin,
}

/// A route's name is its `operationId`.
const ROUTES: [(&str, &str, &str); 15] = [
    ("GET", "/healthz", "health"),
    ("GET", "/readyz", "readiness"),
    ("GET", "/metrics", "metrics"),
    ("GET", "/openapi.json", "openapi"),
    ("POST", "/v1/runs", "createRun"),
    ("GET", "/v1/runs", "listRuns"),
    ("GET", "/v1/runs/ID", "getRun"),
    ("DELETE", "/v1/runs/ID", "deleteRun"),
    ("POST", "/v1/runs/ID/seal", "sealRun"),
    ("POST", "/v1/runs/ID/release", "releaseRun"),
    ("GET", "/v1/runs/ID/outputs", "listOutputs"),
    ("GET", "/v1/runs/ID/output", "readOutput"),
    ("POST", "/v1/freezes", "createFreeze"),
    ("GET", "/v1/freezes/ID", "getFreeze"),
    ("DELETE", "/v1/freezes/ID", "deleteFreeze"),
];

impl Api {
    pub async fn answer(
        self: &Arc<Self>,
        request: Parts,
        body: Incoming,
        seen: IpAddr,
    ) -> Response {
        let (began, api) = (Instant::now(), self.clone());
        let mut parts = Vec::from_iter(request.uri.path().trim_end_matches('/').split('/'));
        let id = parts
            .get_mut(3)
            .map(|id| std::mem::replace(id, "ID").to_owned())
            .unwrap_or_default();
        let path = parts.join("/");
        let here = Vec::from_iter(ROUTES.iter().filter(|route| route.1 == path));
        let route = here
            .iter()
            .find(|route| request.method == route.0)
            .map(|route| route.2);
        let mut response = match route {
            Some("health") => document(StatusCode::OK, "health", json!({"status": "ok"})),
            Some("readiness") => self.fleet.readiness().map_or_else(Into::into, |()| {
                document(StatusCode::OK, "health", json!({"status": "ready"}))
            }),
            Some("metrics") => reply::text(
                StatusCode::OK,
                "text/plain; version=0.0.4",
                metrics::render(&self.fleet),
            ),
            Some("openapi") => reply::text(StatusCode::OK, "application/json", OPENAPI),
            _ if !self.is_authorised(&request) => fail(
                StatusCode::UNAUTHORIZED,
                "the token is missing or wrong",
                "send Authorization: Bearer, with the contents of --token-file",
            )
            .into(),
            // A task of its own, so that a caller who hangs up leaves nothing half done.
            Some(route) => match self
                .fleet
                .tasks
                .spawn(async move { api.perform(route, &id, &request, body, seen).await })
                .await
            {
                Ok(outcome) => outcome.unwrap_or_else(Into::into),
                Err(cause) => Failure::from(Error::bug(cause)).into(),
            },
            None if here.is_empty() => fail(
                StatusCode::NOT_FOUND,
                "there is no such route",
                "see /openapi.json",
            )
            .into(),
            None => fail(
                StatusCode::METHOD_NOT_ALLOWED,
                "the route does not take this method",
                "see /openapi.json",
            )
            .into(),
        };
        let status = response.status();
        if let (StatusCode::METHOD_NOT_ALLOWED, Ok(methods)) = (
            status,
            Vec::from_iter(here.iter().map(|route| route.0))
                .join(", ")
                .parse(),
        ) {
            response.headers_mut().insert(header::ALLOW, methods);
        }
        if path.starts_with("/v1/") {
            self.fleet.metrics.request(
                route.unwrap_or("none"),
                status.as_u16(),
                began.elapsed().as_secs_f64(),
            );
            if !status.is_success() {
                log::warn(
                    "request failed",
                    json!({"route": route, "status": status.as_u16()}),
                );
            }
        }
        response
    }

    pub fn is_authorised(&self, request: &Parts) -> bool {
        let header = request
            .headers
            .get(header::AUTHORIZATION)
            .and_then(|value| value.to_str().ok()?.split_once(' '));
        header.is_some_and(|(scheme, token)| {
            let is_same = aws_lc_rs::constant_time::verify_slices_are_equal(
                &Digest::of(token.trim().as_bytes()).0,
                &self.token.0,
            );
            scheme.eq_ignore_ascii_case("bearer") && is_same.is_ok()
        })
    }

    async fn perform(
        &self,
        route: &str,
        id: &str,
        request: &Parts,
        body: Incoming,
        seen: IpAddr,
    ) -> Outcome {
        let (fleet, run, control) = (
            &self.fleet,
            || id.parse::<RunId>().map_err(|_| no_run(id)),
            self.control.url(seen),
        );
        let receipt = |status, receipt: Receipt| document(status, "receipt", receipt);
        let freeze = |status,
                      id: &str,
                      Shared {
                          freeze, expires, ..
                      }| {
            document(
                status,
                "freeze",
                json!({"freeze": id, "control": control, "expires": expires, "inputs": freeze.summary}),
            )
        };
        Ok(match route {
            "createRun" => self.create(request, object(body).await?, seen).await?,
            "listRuns" => {
                let state = parameter(request, "state")
                    .map(|state| serde_json::from_value::<State>(state.to_lowercase().into()));
                let state = state.transpose().map_err(|cause| {
                    fail(
                        StatusCode::BAD_REQUEST,
                        format!("state: {cause:.200}"),
                        "use one of those",
                    )
                })?;
                let records = fleet
                    .records()
                    .await?
                    .into_iter()
                    .filter(|record| state.is_none_or(|state| record.state == state));
                let runs = records.map(|one| json!({"run": one.run, "state": one.state, "reason": one.reason, "started": one.started, "outbox": one.outbox}));
                document(
                    StatusCode::OK,
                    "runs",
                    json!({"runs": Vec::from_iter(runs)}),
                )
            }
            "getRun" => receipt(StatusCode::OK, fleet.receipt(&run()?).await?),
            "deleteRun" => receipt(
                StatusCode::OK,
                fleet.discard(&run()?, expected(request)?).await?,
            ),
            "sealRun" => receipt(StatusCode::OK, fleet.seal(&run()?).await?),
            "releaseRun" => {
                let body = object(body).await?;
                // That is the digest of an open run, and must not pass for a release without a review.
                if body.get("expect").is_some_and(Value::is_null) {
                    return Err(fail(
                        StatusCode::BAD_REQUEST,
                        "expect is null",
                        "seal the run, and give its outbox.digest",
                    ));
                }
                let choices = serde_json::from_value(body.into());
                // Ignoring it here would release what nobody has reviewed.
                if parameter(request, "expect").is_some() {
                    return Err(fail(
                        StatusCode::BAD_REQUEST,
                        "a release has no parameters",
                        "put expect in the body",
                    ));
                }
                let choices = choices.map_err(|cause| {
                    fail(
                        StatusCode::BAD_REQUEST,
                        format!("{cause:.200}"),
                        "see /openapi.json",
                    )
                })?;
                let (status, released) = fleet.release(&run()?, choices).await?;
                receipt(status, released)
            }
            "listOutputs" => document(StatusCode::OK, "outputs", fleet.changes(&run()?).await?),
            "readOutput" => {
                let url = parameter(request, "url").ok_or_else(|| {
                    fail(
                        StatusCode::BAD_REQUEST,
                        "there is no url",
                        "add ?url=s3://…",
                    )
                })?;
                let url = url.parse::<S3Url>().map_err(bad_request)?;
                let (size, bytes) = fleet.read(&run()?, url, expected(request)?).await?;
                reply::download(size, bytes)
            }
            "createFreeze" => fleet
                .share(object(body).await?)
                .await
                .map(|(id, shared)| freeze(StatusCode::CREATED, &id, shared))?,
            "getFreeze" => freeze(StatusCode::OK, id, fleet.shared(id)?),
            "deleteFreeze" => freeze(StatusCode::OK, id, fleet.unshare(id)?),
            _ => return Err(Error::bug("a route without a handler").into()),
        })
    }

    async fn create(&self, request: &Parts, body: Body, seen: IpAddr) -> Outcome {
        #[derive(Serialize)]
        struct Created {
            /// Null once the run is sealed.
            env: Value,
            control: String,
            expires: Value,
            #[serde(flatten)]
            receipt: Receipt,
        }
        let key = request
            .headers
            .get("idempotency-key")
            .map(HeaderValue::as_bytes);
        if key.is_some_and(|key| !(1..=MAX_KEY_BYTES).contains(&key.len())) {
            return Err(fail(
                StatusCode::BAD_REQUEST,
                format!("an Idempotency-Key has 1 to {MAX_KEY_BYTES} bytes"),
                "use a UUID",
            ));
        }
        let (run, is_replay) = self
            .fleet
            .create(body, key.map(Digest::of), self.data.url(seen))
            .await?;
        let receipt = self.fleet.receipt(&run).await?;
        let entry = self
            .fleet
            .entry(&run)
            .filter(|_| receipt.record.state == State::Running);
        let (env, expires) = (
            json!(entry.as_ref().map(|entry| &entry.credentials.0)),
            json!(entry.as_ref().map(|entry| entry.expires)),
        );
        let mut response = document(
            StatusCode::CREATED,
            "run",
            Created {
                env,
                control: self.control.url(seen),
                expires,
                receipt,
            },
        );
        response.headers_mut().extend(
            format!("/v1/runs/{run}")
                .parse()
                .map(|path| (header::LOCATION, path)),
        );
        response.headers_mut().insert(
            "idempotent-replayed",
            HeaderValue::from_static(if is_replay { "true" } else { "false" }),
        );
        Ok(response)
    }
}

fn parameter(request: &Parts, name: &str) -> Option<String> {
    let value = request
        .uri
        .query()?
        .split('&')
        .find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))?;
    Some(
        percent_decode_str(&value.replace('+', " "))
            .decode_utf8_lossy()
            .into_owned(),
    )
}

fn expected(request: &Parts) -> Outcome<Option<LabelledDigest>> {
    let digest = parameter(request, "expect")
        .map(|text| text.parse())
        .transpose();
    digest.map_err(|error: Error| bad_request(error.within("expect")))
}

/// No body stands for an empty object.
async fn object(body: Incoming) -> Outcome<Body> {
    let bytes =
        match tokio::time::timeout(BODY_TIME, Limited::new(body, MAX_BODY_BYTES).collect()).await {
            Ok(Ok(bytes)) => bytes.to_bytes(),
            Ok(Err(cause)) if cause.is::<LengthLimitError>() => {
                return Err(fail(
                    StatusCode::PAYLOAD_TOO_LARGE,
                    format!("the body is over {}", Size(MAX_BODY_BYTES as u64)),
                    "use globs, and smaller schemas",
                ));
            }
            _ => {
                return Err(fail(
                    StatusCode::BAD_REQUEST,
                    "the body did not arrive whole",
                    "send it again",
                ));
            }
        };
    let text = s3diode_types::text::decode(bytes.into()).map_err(bad_request)?;
    let text = if text.trim().is_empty() { "{}" } else { &text };
    serde_json::from_str(text)
        .and_then(|Unique| serde_json::from_str(text))
        .map_err(|cause| {
            fail(
                StatusCode::BAD_REQUEST,
                format!("the body is not a JSON object: {:.200}", cause.to_string()),
                "see /openapi.json",
            )
        })
}
