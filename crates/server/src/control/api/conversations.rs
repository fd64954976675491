//! The operations of the control API that only a hosted conversation has.

use std::sync::Arc;

use axum::Extension;
use axum::extract::State;
use http::StatusCode;
use s3diode_runner::conversation::{Command, Language};
use s3diode_types::Error;
use serde::Deserialize;
use serde_json::Value;

use super::extract::{JsonObject, Run};
use super::reply::{Reply, document};
use super::state::Api;
use crate::control::tenants::Tenant;

#[derive(Deserialize)]
#[serde(rename_all = "snake_case", tag = "language", content = "code")]
enum Code {
    Python(String),
    Shell(String),
}

pub async fn exec(
    api: State<Arc<Api>>,
    Extension(tenant): Extension<Arc<Tenant>>,
    Run(run): Run,
    JsonObject(body): JsonObject,
) -> Reply {
    let hosted = api.fleet.conversations.get(&tenant, &run).await?;
    let code = serde_json::from_value(Value::Object(body))
        .map_err(|cause| Error::invalid(cause.to_string()).help("see /openapi.json"))?;
    let (language, code) = match code {
        Code::Python(code) => (Language::Python, code),
        Code::Shell(code) => (Language::Shell, code),
    };
    let command = Command {
        language,
        code,
        timeout: hosted.interpreter.command_timeout,
    };
    let running =
        hosted.in_turn(move |conversation, cancel| conversation.run(&command, None, cancel));
    document(StatusCode::OK, "reply", running.await?)
}
