//! The form of every answer to a tool call: blocks of text for a model, and a JSON document for a program.

use rmcp::ErrorData;
use rmcp::model::{CallToolResult, ContentBlock};
use s3diode_types::text::inert;
use s3diode_types::{Error, ErrorKind};
use serde_json::{Value, json};
use tokio::task::JoinError;

/// The version of the documents in `structuredContent`.
const VERSION: u32 = 1;

pub type Answer = Result<CallToolResult, Failure>;

/// A call that the host could not carry out. Code that ran and failed is not a failure in this sense:
/// it gets a `reply` whose `ok` is false.
#[derive(Debug)]
pub struct Failure {
    /// What happened to the call: `bad-request`, `not-found`, `not-started`, `ended` or `failed`. The
    /// error's own kind says who is at fault, and is the document's `code`.
    kind: &'static str,
    error: Error,
}

impl Failure {
    pub fn new(kind: &'static str, error: Error) -> Self {
        Self { kind, error }
    }

    /// The failure that follows from the error's kind.
    pub fn of(error: Error) -> Self {
        let kind = match error.kind {
            ErrorKind::NotFound => "not-found",
            ErrorKind::Gone => "ended",
            ErrorKind::Invalid | ErrorKind::Limit | ErrorKind::Conflict => "bad-request",
            _ => "failed",
        };
        Self::new(kind, error)
    }

    /// The answer to every call of a conversation that could not start. Only an interrupted start has
    /// no `cause`.
    pub fn not_started(cause: Option<Error>) -> Self {
        let cause = cause.unwrap_or_else(|| Error::interrupted("it was interrupted"));
        Self::new("not-started", cause.within("the sandbox could not start"))
    }

    /// The failure as the control API reports it, which has only the error's kind to go by.
    pub fn into_error(self) -> Error {
        if self.kind == "ended" {
            return self.error.with_kind(ErrorKind::Gone);
        }
        self.error
    }

    pub fn into_result(self) -> CallToolResult {
        let document = json!({
            "failure": {
                "kind": self.kind,
                "code": self.error.kind,
                "message": self.error.message,
                "help": self.error.help,
            }
        });
        let blocks = vec![host_block(&self.error.to_string())];
        let mut result = tool_result(blocks, "failure", document);
        result.is_error = Some(true);
        result
    }
}

/// A block of s3diode's own words. They can quote names that the code chose, so they are escaped.
pub fn host_block(text: &str) -> ContentBlock {
    ContentBlock::text(format!("s3diode: {}", inert(text)))
}

/// A result that is no error. `document` must be a JSON object, and gains its `version` and `kind`.
pub fn tool_result(blocks: Vec<ContentBlock>, kind: &str, mut document: Value) -> CallToolResult {
    document["version"] = VERSION.into();
    document["kind"] = kind.into();
    let mut result = CallToolResult::success(blocks);
    result.structured_content = Some(document);
    result.is_error = Some(false);
    result
}

/// What the client gets for a call whose task has ended.
pub fn result_of(outcome: Result<Answer, JoinError>) -> Result<CallToolResult, ErrorData> {
    match outcome {
        Ok(Ok(result)) => Ok(result),
        Ok(Err(failure)) => Ok(failure.into_result()),
        Err(panic) => Err(ErrorData::internal_error(panic.to_string(), None)),
    }
}
