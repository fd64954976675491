//! One handler for each operation of the control API.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Extension;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use http::{HeaderValue, StatusCode, header};
use jiff::Timestamp;
use s3diode_engine::served::ReleaseRequest;
use s3diode_engine::{Receipt, State as RunState};
use s3diode_types::{Error, Result, S3Url};
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::extract::{IdempotencyKey, JsonObject, PathId, Query, Run, as_invalid};
use super::reply::{self, ErrorReply, Reply, document};
use super::state::Api;
use crate::control::address::LocalIp;
use crate::control::fleet::SharedFreeze;
use crate::control::metrics;
use crate::control::tenants::{Tenant, owner_of};

pub const OPENAPI: &str = include_str!("../../../openapi.json");

pub async fn health() -> Reply {
    document(StatusCode::OK, "health", json!({"status": "ok"}))
}

pub async fn readiness(api: State<Arc<Api>>) -> Reply {
    api.fleet.check_ready()?;
    document(StatusCode::OK, "health", json!({"status": "ready"}))
}

pub async fn metrics(api: State<Arc<Api>>) -> Reply {
    let gauges = api.fleet.gauges();
    let text = api.metrics.render(&gauges, &api.gateway.counts)?;
    Ok(reply::typed(metrics::CONTENT_TYPE, text))
}

pub async fn openapi() -> Response {
    reply::typed("application/json", OPENAPI)
}

/// The answer to `createRun`. `env` and `expires` are null if a repeated request finds the run
/// sealed.
#[derive(Serialize)]
struct RunDocument {
    env: Option<BTreeMap<&'static str, String>>,
    control: String,
    expires: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    handle: Option<String>,
    #[serde(flatten)]
    receipt: Receipt,
}

pub async fn create_run(
    api: State<Arc<Api>>,
    Extension(local_ip): Extension<LocalIp>,
    Extension(tenant): Extension<Arc<Tenant>>,
    IdempotencyKey(key): IdempotencyKey,
    JsonObject(body): JsonObject,
) -> Reply {
    let (created, handle) = if body.contains_key("interpreter") {
        api.fleet.create_hosted_run(&tenant, body, key).await?
    } else {
        let Some(data) = &api.data else {
            let error = Error::invalid("this server has no data port");
            return Err(error
                .help("name an interpreter, or start it with --listen")
                .into());
        };
        let endpoint = data.url(local_ip)?;
        (
            api.fleet.create_run(&tenant, body, key, endpoint).await?,
            None,
        )
    };
    let mut answer = RunDocument {
        env: None,
        control: api.control.url(local_ip)?,
        expires: None,
        handle: handle.map(|handle| handle.to_string()),
        receipt: api.fleet.runs.receipt(&created.run).await?,
    };
    if answer.receipt.record.state() == RunState::Running
        && let Some(open) = api.fleet.open_runs.get(&created.run)
    {
        answer.env = Some(open.credentials.0.clone());
        answer.expires = Some(open.expires);
    }
    if answer.receipt.record.state() == RunState::Running
        && let Some(hosting) = &answer.receipt.record.interpreter
    {
        answer.expires = Some(hosting.expires);
    }
    let headers = [
        ("location", format!("/v1/runs/{}", created.run)),
        ("idempotent-replayed", created.is_replay.to_string()),
    ];
    let response = document(StatusCode::CREATED, "run", answer)?;
    Ok((headers, response).into_response())
}

pub async fn list_runs(
    api: State<Arc<Api>>,
    Extension(tenant): Extension<Arc<Tenant>>,
    query: Query,
) -> Reply {
    let wanted = wanted_state(&query)?;
    let mut runs = Vec::new();
    for record in api.fleet.runs_of(&tenant).records().await? {
        if wanted.is_none_or(|state| record.state() == state) {
            runs.push(json!({
                "run": record.run,
                "tenant": owner_of(&record),
                "state": record.state(),
                "reason": record.reason(),
                "started": record.started,
                "outbox": record.outbox,
            }));
        }
    }
    document(StatusCode::OK, "runs", json!({"runs": runs}))
}

fn wanted_state(query: &Query) -> Result<Option<RunState>> {
    let Some(state) = query.get("state") else {
        return Ok(None);
    };
    serde_json::from_value(Value::String(state.to_lowercase())).map_err(|cause| {
        let cause = cause.to_string();
        Error::invalid(format!("state: {cause:.200}")).help("use one of those states")
    })
}

pub async fn get_run(
    api: State<Arc<Api>>,
    Extension(tenant): Extension<Arc<Tenant>>,
    Run(run): Run,
) -> Reply {
    let receipt = api.fleet.runs_of(&tenant).receipt(&run).await?;
    document(StatusCode::OK, "receipt", receipt)
}

pub async fn delete_run(
    api: State<Arc<Api>>,
    Extension(tenant): Extension<Arc<Tenant>>,
    Run(run): Run,
    query: Query,
) -> Reply {
    let expect = query.expected_digest()?;
    let receipt = api.fleet.runs_of(&tenant).discard(&run, expect).await?;
    document(StatusCode::OK, "receipt", receipt)
}

pub async fn seal_run(
    api: State<Arc<Api>>,
    Extension(tenant): Extension<Arc<Tenant>>,
    Run(run): Run,
) -> Reply {
    let receipt = api.fleet.runs_of(&tenant).seal(&run).await?;
    document(StatusCode::OK, "receipt", receipt)
}

/// A release that leaves the run held answers with the receipt too, under its error's status.
pub async fn release_run(
    api: State<Arc<Api>>,
    Extension(tenant): Extension<Arc<Tenant>>,
    Run(run): Run,
    query: Query,
    JsonObject(body): JsonObject,
) -> Reply {
    let options = release_options(&query, body)?;
    match api.fleet.runs_of(&tenant).release(&run, options).await? {
        Ok(released) => document(StatusCode::OK, "receipt", released.receipt),
        Err(failed) => {
            let status = reply::status_of(failed.error.kind);
            document(status, "receipt", failed.receipt.with_error(failed.error))
        }
    }
}

/// A misplaced `expect` is refused, because ignoring it would release what nobody has reviewed.
fn release_options(query: &Query, body: Map<String, Value>) -> Result<ReleaseRequest> {
    // A caller who copies the digest from the receipt of an open run sends null.
    if body.get("expect").is_some_and(Value::is_null) {
        return Err(
            Error::invalid("expect is null").help("seal the run, and give its outbox.digest")
        );
    }
    if query.get("expect").is_some() {
        return Err(Error::invalid("a release has no parameters").help("put expect in the body"));
    }
    serde_json::from_value(Value::Object(body)).map_err(|cause| {
        let cause = cause.to_string();
        Error::invalid(format!("{cause:.200}")).help("see /openapi.json")
    })
}

pub async fn list_outputs(
    api: State<Arc<Api>>,
    Extension(tenant): Extension<Arc<Tenant>>,
    Run(run): Run,
) -> Reply {
    let changes = api.fleet.runs_of(&tenant).changes(&run).await?;
    document(StatusCode::OK, "outputs", changes)
}

pub async fn read_output(
    api: State<Arc<Api>>,
    Extension(tenant): Extension<Arc<Tenant>>,
    Run(run): Run,
    query: Query,
) -> Reply {
    let Some(url) = query.get("url") else {
        let error = Error::invalid("there is no url").help("add ?url=s3://…");
        return Err(error.into());
    };
    let url: S3Url = url.parse().map_err(as_invalid)?;
    let expect = query.expected_digest()?;
    let output = api.fleet.runs_of(&tenant).read(&run, url, expect).await?;
    Ok(reply::download(output.bytes, output.reader))
}

pub async fn create_freeze(
    api: State<Arc<Api>>,
    Extension(tenant): Extension<Arc<Tenant>>,
    Extension(local_ip): Extension<LocalIp>,
    JsonObject(body): JsonObject,
) -> Reply {
    let shared = api.fleet.create_freeze(&tenant, body).await?;
    freeze_document(StatusCode::CREATED, &shared, api.control.url(local_ip)?)
}

pub async fn get_freeze(
    api: State<Arc<Api>>,
    Extension(tenant): Extension<Arc<Tenant>>,
    Extension(local_ip): Extension<LocalIp>,
    PathId(id): PathId,
) -> Reply {
    let shared = api.fleet.freezes.get(&tenant, &id)?;
    freeze_document(StatusCode::OK, &shared, api.control.url(local_ip)?)
}

pub async fn delete_freeze(
    api: State<Arc<Api>>,
    Extension(tenant): Extension<Arc<Tenant>>,
    Extension(local_ip): Extension<LocalIp>,
    PathId(id): PathId,
) -> Reply {
    let shared = api.fleet.freezes.delete(&tenant, &id)?;
    freeze_document(StatusCode::OK, &shared, api.control.url(local_ip)?)
}

fn freeze_document(status: StatusCode, shared: &SharedFreeze, control_url: String) -> Reply {
    let body = json!({
        "freeze": shared.id,
        "control": control_url,
        "expires": shared.expires,
        "inputs": shared.freeze.summary(),
    });
    document(status, "freeze", body)
}

pub async fn no_route() -> ErrorReply {
    let error = Error::not_found("there is no such route").help("see /openapi.json");
    error.into()
}

/// This is the only error whose status does not come from its kind, since only HTTP has methods.
pub fn wrong_method(allowed_methods: &str) -> Reply {
    let error = Error::invalid("the route does not take this method").help("see /openapi.json");
    let allow = HeaderValue::from_str(allowed_methods).map_err(Error::bug)?;
    let mut response = document(StatusCode::METHOD_NOT_ALLOWED, "error", error)?;
    response.headers_mut().insert(header::ALLOW, allow);
    Ok(response)
}
