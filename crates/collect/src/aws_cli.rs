//! One call through the AWS CLI.

use std::io::ErrorKind;
use std::process::{Output, Stdio};
use std::time::Duration;

use s3diode_types::Span;
use serde_json::{Value, json};
use tokio::process::Command;
use tokio::sync::Semaphore;

/// The time limit for all the pages of a call. Tens of thousands of roles take some minutes.
const CALL_TIME: Duration = Duration::from_secs(3600);
const MAX_ERROR_CHARACTERS: usize = 600;
/// Only a command that starts with one of these is ever run.
const READING_VERBS: [&str; 4] = ["get-", "list-", "describe-", "batch-get-"];
/// The keys under which an output says that it has more pages.
const PAGE_TOKENS: [&str; 4] = ["NextToken", "nextToken", "NextMarker", "Marker"];

#[derive(Clone, Debug)]
pub struct Call {
    pub service: &'static str,
    pub command: &'static str,
    /// A JSON object that has the parameters under their names in the API.
    pub parameters: Value,
    /// `None` leaves the choice to the profile.
    pub region: Option<String>,
    pub page_size: Option<u32>,
}

impl Call {
    pub fn new(service: &'static str, command: &'static str) -> Self {
        Self {
            service,
            command,
            parameters: json!({}),
            region: None,
            page_size: None,
        }
    }

    pub fn with(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.parameters[name] = value.into();
        self
    }

    pub fn at(mut self, region: &str) -> Self {
        self.region = Some(region.to_owned());
        self
    }
}

#[derive(Clone, Debug)]
pub enum Failure {
    NotInstalled,
    /// What the CLI said, or what was wrong with its output.
    Other(String),
}

impl Failure {
    pub fn text(&self) -> &str {
        match self {
            Self::NotInstalled => "there is no `aws` on the PATH",
            Self::Other(text) => text,
        }
    }

    /// Whether AWS answered with this error code. Only the first mention counts, because the
    /// message after it may quote a resource's name.
    pub fn has_code(&self, code: &str) -> bool {
        let Some((_, rest)) = self.text().split_once("An error occurred (") else {
            return false;
        };
        rest.split_once(')').is_some_and(|(found, _)| found == code)
    }
}

/// Runs calls, a limited number at once.
pub struct AwsCli<'a> {
    permits: Semaphore,
    on_call: &'a dyn Fn(),
}

impl<'a> AwsCli<'a> {
    pub fn new(jobs: usize, on_call: &'a dyn Fn()) -> Self {
        Self {
            permits: Semaphore::new(jobs),
            on_call,
        }
    }

    /// The call's output, with all its pages joined.
    pub async fn run(&self, profile: Option<&str>, call: &Call) -> Result<Value, Failure> {
        let only_reads = READING_VERBS
            .iter()
            .any(|verb| call.command.starts_with(verb));
        if !only_reads {
            return Err(Failure::Other(format!(
                "{} is not a command that only reads",
                call.command
            )));
        }
        let _permit = self.permits.acquire().await;
        let ended = tokio::time::timeout(CALL_TIME, command(profile, call).output()).await;
        (self.on_call)();
        match ended {
            Ok(Ok(output)) => parse_output(&output),
            Ok(Err(cause)) if cause.kind() == ErrorKind::NotFound => Err(Failure::NotInstalled),
            Ok(Err(cause)) => Err(Failure::Other(format!("cannot start `aws`: {cause}"))),
            Err(_) => Err(Failure::Other(format!(
                "there was no whole answer within {}",
                Span(CALL_TIME)
            ))),
        }
    }
}

fn command(profile: Option<&str>, call: &Call) -> Command {
    let mut command = Command::new("aws");
    command.args([call.service, call.command, "--output=json"]);
    if let Some(profile) = profile {
        command.arg(format!("--profile={profile}"));
    }
    if let Some(region) = &call.region {
        command.arg(format!("--region={region}"));
    }
    if let Some(size) = call.page_size {
        command.arg(format!("--page-size={size}"));
    }
    // Inside JSON, a resource's name cannot be taken for a flag, or for a file:// URL to read.
    if call.parameters != json!({}) {
        // The CLI waives a command's required flags only if this flag is an argument by itself.
        command
            .arg("--cli-input-json")
            .arg(call.parameters.to_string());
    }
    command.env("AWS_PAGER", "");
    command.env("AWS_CLI_AUTO_PROMPT", "off");
    command.env("PYTHONUTF8", "1");
    // Parallel calls get throttled, and version 2 of the CLI would give up after three attempts.
    if std::env::var_os("AWS_MAX_ATTEMPTS").is_none() {
        command.env("AWS_MAX_ATTEMPTS", "6");
    }
    command.stdin(Stdio::null()).kill_on_drop(true);
    command
}

fn parse_output(output: &Output) -> Result<Value, Failure> {
    if !output.status.success() {
        return Err(Failure::Other(cause_of_failure(output)));
    }
    let value: Value = serde_json::from_slice(&output.stdout)
        .map_err(|cause| Failure::Other(format!("the AWS CLI did not print JSON ({cause})")))?;
    if !value.is_object() {
        return Err(Failure::Other(
            "the AWS CLI did not print a JSON object".to_owned(),
        ));
    }
    let has_token = PAGE_TOKENS
        .iter()
        .any(|key| value[key].as_str().is_some_and(|token| !token.is_empty()));
    if has_token || value["IsTruncated"] == true {
        return Err(Failure::Other(
            "the AWS CLI printed only the first page; upgrade it".to_owned(),
        ));
    }
    Ok(value)
}

fn cause_of_failure(output: &Output) -> String {
    let stderr = String::from_utf8_lossy(&output.stderr);
    // For a command that it does not know, the CLI lists the hundreds that it does.
    if stderr.contains("Invalid choice")
        || stderr.contains("invalid choice")
        || stderr.contains("Unknown options")
    {
        return "this AWS CLI is too old for the call; upgrade it".to_owned();
    }
    // The cause of a usage error follows a page of help.
    let cause = match stderr.rsplit_once("aws: error:") {
        Some((_, cause)) => cause,
        None => &stderr,
    };
    let words: Vec<&str> = cause.split_whitespace().collect();
    if words.is_empty() {
        return format!("the AWS CLI ended with {}", output.status);
    }
    words.join(" ").chars().take(MAX_ERROR_CHARACTERS).collect()
}
