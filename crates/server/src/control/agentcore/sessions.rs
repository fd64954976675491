//! Starting, describing, listing and stopping sessions.

use std::ops::RangeInclusive;
use std::time::Duration;

use axum::response::{IntoResponse, Response};
use http::header;
use http::request::Parts;
use jiff::Timestamp;
use s3diode_engine::{Hosting, Idempotency, Record, State};
use s3diode_types::text::inert_json;
use s3diode_types::{Digest, Error, ErrorKind, Result, RunId};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::fault::Fault;
use super::session_id;
use crate::control::api::Fronts;
use crate::control::fleet::Fleet;
use crate::control::hosted::NewConversation;
use crate::control::tenants::Tenant;

// These limits and defaults are AgentCore's own.
const NAME_CHARACTERS: RangeInclusive<u64> = 1..=100;
const CLIENT_TOKEN_CHARACTERS: RangeInclusive<u64> = 33..=256;
const TIMEOUT_SECONDS: RangeInclusive<u64> = 1..=28_800;
const DEFAULT_TIMEOUT_SECONDS: u64 = 900;
const PAGE_SIZES: RangeInclusive<u64> = 1..=100;
const DEFAULT_PAGE_SIZE: u64 = 10;

/// The sessions of one interpreter, as one tenant sees them.
pub struct Sessions<'a> {
    pub fleet: &'a Fleet,
    pub fronts: &'a Fronts,
    pub tenant: &'a Tenant,
    pub interpreter: &'a str,
}

/// A field that a later AgentCore adds is refused, because its caller may rely on its effect.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct StartRequest {
    name: Option<String>,
    session_timeout_seconds: Option<u64>,
    client_token: Option<String>,
    certificates: Option<Vec<IgnoredAny>>,
    filesystem_configurations: Option<Vec<IgnoredAny>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ListRequest {
    max_results: Option<u64>,
    next_token: Option<String>,
    status: Option<Status>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct StopRequest {
    client_token: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum Status {
    Ready,
    Terminated,
}

/// The record of a hosted conversation.
pub struct Session {
    record: Record,
    hosting: Hosting,
}

impl Sessions<'_> {
    pub async fn start(&self, request: StartRequest) -> Result<Response, Fault> {
        request.check()?;
        let seconds = request
            .session_timeout_seconds
            .unwrap_or(DEFAULT_TIMEOUT_SECONDS);
        let mut idempotency = None;
        if let Some(token) = &request.client_token {
            let key = json!(["clientToken", token]);
            let body = json!([self.interpreter, request.name, seconds]);
            idempotency = Some(Idempotency {
                key: Digest::of(key.to_string().as_bytes()),
                body: Digest::of(body.to_string().as_bytes()),
            });
        }
        let new = NewConversation {
            interpreter: self.interpreter.to_owned(),
            lifetime: Some(Duration::from_secs(seconds)),
            label: request.name,
            idempotency,
            ..NewConversation::default()
        };
        let created = self.fleet.create_conversation(self.tenant, new).await?;
        let session = self.find(&created.run).await?;
        Ok(respond(&session.summary()))
    }

    pub async fn get(&self, head: &Parts) -> Result<Response, Fault> {
        let session = self.find(&session_id::in_query(head)?).await?;
        Ok(respond(&session.summary()))
    }

    /// A page's token is the id of its last session. Ids start with their time, so the newest session
    /// comes first, and sessions that begin or end meanwhile move no other to a different page.
    pub async fn list(&self, request: ListRequest) -> Result<Response, Fault> {
        let page_size = request.max_results.unwrap_or(DEFAULT_PAGE_SIZE);
        check_range("maxResults", page_size, PAGE_SIZES)?;
        let mut last_listed = None;
        if let Some(token) = &request.next_token {
            let run = session_id::run_of(token).map_err(|_| {
                Error::invalid("the nextToken is wrong").help("use the one from the previous page")
            })?;
            last_listed = Some(run);
        }

        let mut sessions = Vec::new();
        for record in self.fleet.runs_of(self.tenant).records().await? {
            if last_listed.as_ref().is_none_or(|last| record.run < *last)
                && let Some(session) = self.session_of(record)
                && request
                    .status
                    .is_none_or(|status| status == session.status())
            {
                sessions.push(session);
            }
        }
        sessions.sort_by(|first, second| second.record.run.cmp(&first.record.run));
        let has_more = sessions.len() > page_size as usize;
        sessions.truncate(page_size as usize);

        let items: Vec<Value> = sessions.iter().map(Session::summary).collect();
        let mut page = json!({"items": items});
        if has_more && let Some(last) = sessions.last() {
            page["nextToken"] = session_id::of(&last.record.run).into();
        }
        Ok(respond(&page))
    }

    /// Seals and holds the run. A second stop changes nothing, so the token need not be remembered.
    pub async fn stop(&self, head: &Parts, request: StopRequest) -> Result<Response, Fault> {
        check_length(
            "clientToken",
            &request.client_token,
            CLIENT_TOKEN_CHARACTERS,
        )?;
        let run = session_id::in_query(head)?;
        self.find(&run).await?;
        self.fronts
            .endings
            .seal(self.fleet, self.tenant, &run)
            .await?;
        Ok(respond(&self.find(&run).await?.summary()))
    }

    /// Another tenant's run, or another interpreter's, gets the same answer as a run that does not exist.
    pub async fn find(&self, run: &RunId) -> Result<Session> {
        let found = match self.current_session(run).await {
            Ok(found) => found,
            Err(error) if error.kind == ErrorKind::NotFound => None,
            Err(error) => return Err(error),
        };
        found.ok_or_else(|| {
            let session = session_id::of(run);
            Error::not_found(format!("{} has no session {session}", self.interpreter))
                .help("start another session")
        })
    }

    /// Reading a receipt can wait for the run's seal, or fail, so the run's owner is checked first.
    async fn current_session(&self, run: &RunId) -> Result<Option<Session>> {
        let record = self.fleet.runs_of(self.tenant).record(run).await?;
        if self.session_of(record).is_none() {
            return Ok(None);
        }
        let receipt = self.fleet.runs.receipt(run).await?;
        Ok(self.session_of(receipt.record))
    }

    fn session_of(&self, record: Record) -> Option<Session> {
        let hosting = record.interpreter.clone()?;
        if hosting.name != self.interpreter || !self.tenant.sees(&record) {
            return None;
        }
        Some(Session { record, hosting })
    }
}

impl StartRequest {
    fn check(&self) -> Result<()> {
        if has_items(&self.filesystem_configurations) {
            let error = Error::invalid("s3diode does not offer filesystemConfigurations");
            return Err(
                error.help("the operator's file names all that a session can read and write")
            );
        }
        if has_items(&self.certificates) {
            let error = Error::invalid("s3diode does not offer certificates");
            return Err(error.help("leave them out, since a session has no network"));
        }
        if let Some(seconds) = self.session_timeout_seconds {
            check_range("sessionTimeoutSeconds", seconds, TIMEOUT_SECONDS)?;
        }
        check_length("name", &self.name, NAME_CHARACTERS)?;
        check_length("clientToken", &self.client_token, CLIENT_TOKEN_CHARACTERS)
    }
}

impl Session {
    /// Whether the session's time is over, even if its seal is not done yet.
    pub fn has_expired(&self) -> bool {
        // The stored time is rounded down to a second.
        Timestamp::now().as_second() > self.hosting.expires.as_second()
    }

    fn status(&self) -> Status {
        if self.record.state() == State::Running && !self.has_expired() {
            Status::Ready
        } else {
            Status::Terminated
        }
    }

    /// The fields of all of AgentCore's descriptions of a session. A client ignores those that its
    /// operation does not have.
    fn summary(&self) -> Value {
        let mut summary = json!({
            "codeInterpreterIdentifier": self.hosting.name,
            "sessionId": session_id::of(&self.record.run),
            "status": self.status(),
            "createdAt": self.record.started,
            "lastUpdatedAt": self.record.updated,
            "sessionTimeoutSeconds": self.hosting.lifetime_seconds,
        });
        if let Some(name) = &self.hosting.label {
            summary["name"] = name.as_str().into();
        }
        summary
    }
}

fn has_items(list: &Option<Vec<IgnoredAny>>) -> bool {
    list.as_ref().is_some_and(|items| !items.is_empty())
}

fn check_length(field: &str, text: &Option<String>, allowed: RangeInclusive<u64>) -> Result<()> {
    let Some(text) = text else {
        return Ok(());
    };
    let length = text.chars().count() as u64;
    check_range(&format!("the length of {field}"), length, allowed)
}

fn check_range(what: &str, number: u64, allowed: RangeInclusive<u64>) -> Result<()> {
    if allowed.contains(&number) {
        return Ok(());
    }
    let error = Error::invalid(format!("{what} cannot be {number}"));
    Err(error.help(format!("use {} to {}", allowed.start(), allowed.end())))
}

fn respond(document: &Value) -> Response {
    let headers = [(header::CONTENT_TYPE, "application/json")];
    (headers, inert_json(&document.to_string())).into_response()
}
