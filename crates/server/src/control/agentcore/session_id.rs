//! A session's id is its run's id with an `X` for each dash, since AgentCore's ids have no dashes.
//!
//! A run's id has no capital letters, so each id leads back to the other.

use http::request::Parts;
use s3diode_types::{Error, Result, RunId};

/// The header in which an invocation names its session.
pub const HEADER: &str = "x-amzn-code-interpreter-session-id";
const MAX_CHARACTERS: usize = 40;

pub fn of(run: &RunId) -> String {
    run.as_str().replace('-', "X")
}

pub fn run_of(session: &str) -> Result<RunId> {
    let is_plain = session.bytes().all(|byte| byte.is_ascii_alphanumeric());
    if !is_plain || !(1..=MAX_CHARACTERS).contains(&session.len()) {
        let error = Error::invalid(format!("\"{session:.80}\" is not a session's id"));
        return Err(error.help("use the sessionId that came with the session"));
    }
    session.replace('X', "-").parse()
}

/// The run that the `sessionId` parameter names.
pub fn in_query(head: &Parts) -> Result<RunId> {
    let query = head.uri.query().unwrap_or_default();
    let mut parameters = form_urlencoded::parse(query.as_bytes());
    match parameters.find(|(name, _)| name == "sessionId") {
        Some((_, session)) => run_of(&session),
        None => Err(missing()),
    }
}

/// The run that [`HEADER`] names.
pub fn in_header(head: &Parts) -> Result<RunId> {
    match head.headers.get(HEADER) {
        Some(session) => run_of(&String::from_utf8_lossy(session.as_bytes())),
        None => Err(missing()),
    }
}

fn missing() -> Error {
    Error::invalid("s3diode does not offer this operation without a sessionId")
        .help("call StartCodeInterpreterSession first")
}
