//! `POST /v1/runs/ID/exec`: running one command, and streaming what it prints.
//!
//! When a caller hangs up, hyper drops the handler or the answer's body, and that interrupts the
//! command.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use futures_util::stream;
use http::{HeaderMap, HeaderValue, StatusCode};
use s3diode_runner::conversation::{Command, Feed, Language};
use s3diode_types::text::inert_json;
use s3diode_types::{Document, Error, Result, RunId};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::body::{drain_unread, read_message};
use super::caller::Caller;
use super::turn::start_in_turn;
use crate::control::api::extract::{Run, as_invalid};
use crate::control::api::reply::{Reply, document, typed};
use crate::control::hosted::{Busy, Hosted};
use crate::mcp::{Answer, command_timeout, next_printed, reply_document, run_command};

/// A stream is never silent for longer, because proxies close connections that seem idle.
const MAX_SILENCE: Duration = Duration::from_secs(15);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ExecRequest {
    language: LanguageName,
    code: String,
    /// In seconds.
    timeout: Option<f64>,
    #[serde(default)]
    stream: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum LanguageName {
    Python,
    Shell,
}

pub async fn exec(caller: Caller, Run(run): Run, headers: HeaderMap, body: Body) -> Reply {
    let (hosted, arriving) = match admit(&caller, &run).await {
        Ok(admitted) => admitted,
        Err(error) => {
            drain_unread(body.into_data_stream(), &headers).await;
            return Err(error.into());
        }
    };
    let mut charge = caller.fronts.bodies.for_tenant(&caller.tenant.name);
    charge.add_conversation(&run)?;
    let request = parse(read_message(body, &headers, &mut charge).await?)?;
    // The wait for the turn counts the request anew.
    drop(arriving);
    let language = match request.language {
        LanguageName::Python => Language::Python,
        LanguageName::Shell => Language::Shell,
    };
    let command = Command {
        language,
        code: request.code,
        timeout: command_timeout(request.timeout, hosted.interpreter.command_timeout),
    };
    // A stream's status is sent before the command has its turn, so the code is checked now.
    command.check()?;

    let feed = request.stream.then(Feed::default);
    let copy = feed.clone();
    let running = start_in_turn(hosted, move |conversation, cancel| {
        let _charged_until_the_end = charge;
        run_command(conversation, &command, copy.as_ref(), cancel)
    });
    let Some(feed) = feed else {
        let reply = reply_document(running.await)?;
        return document(StatusCode::OK, "reply", reply);
    };
    let lines = stream::try_unfold(Some(Streaming { feed, running }), next_lines);
    let mut response = typed("application/x-ndjson", Body::from_stream(lines));
    // Without this header, nginx would collect the lines before it passes them on.
    let headers = response.headers_mut();
    headers.insert("x-accel-buffering", HeaderValue::from_static("no"));
    Ok(response)
}

/// Checks the right, the owner and the limit on requests, before any of the body is kept.
async fn admit(caller: &Caller, run: &RunId) -> Result<(Arc<Hosted>, Busy)> {
    let hosted = caller.conversation(run).await?;
    let arriving = hosted.keep_busy()?;
    Ok((hosted, arriving))
}

fn parse(body: Vec<u8>) -> Result<ExecRequest> {
    let text = s3diode_types::text::decode(body).map_err(as_invalid)?;
    let request: ExecRequest = serde_json::from_str(&text).map_err(|cause| {
        let cause = cause.to_string();
        Error::invalid(format!("the body is not a command: {cause:.200}")).help("see /openapi.json")
    })?;
    if request.timeout.is_some_and(|seconds| seconds <= 0.0) {
        let error = Error::invalid("a timeout has to be above zero");
        return Err(error.help("leave it out for the interpreter's own"));
    }
    Ok(request)
}

/// A command whose stream has not had its last line yet.
struct Streaming {
    feed: Feed,
    running: AbortOnDropHandle<Answer>,
}

/// Waits until there is something to send. The state is `None` after the last line.
async fn next_lines(state: Option<Streaming>) -> Result<Option<(String, Option<Streaming>)>> {
    let Some(mut streaming) = state else {
        return Ok(None);
    };
    let began = Instant::now();
    let mut lines = String::new();
    while lines.is_empty() {
        let (pieces, outcome) = next_printed(&streaming.feed, &mut streaming.running).await;
        for printed in pieces {
            push_line(&mut lines, "printed", printed)?;
        }
        if let Some(outcome) = outcome {
            match reply_document(outcome) {
                Ok(reply) => push_line(&mut lines, "reply", reply)?,
                Err(error) => push_line(&mut lines, "error", error)?,
            }
            return Ok(Some((lines, None)));
        }
        if began.elapsed() >= MAX_SILENCE {
            push_line(&mut lines, "waiting", json!({}))?;
        }
    }
    Ok(Some((lines, Some(streaming))))
}

fn push_line(lines: &mut String, kind: &str, body: impl Serialize) -> Result<()> {
    let json = serde_json::to_string(&Document::new(kind, body)).map_err(Error::bug)?;
    lines.push_str(&inert_json(&json));
    lines.push('\n');
    Ok(())
}
