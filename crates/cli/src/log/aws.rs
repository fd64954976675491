//! The log of `S3DIODE_LOG=aws`: one line for each attempt at a request that the AWS SDK makes.
//!
//! No event of the SDK is ever printed. Its events hold whole requests and answers, lines of the
//! credentials file, and the output of credential programs, and what it redacts changes between
//! versions. This module picks a few values from the start of three events, and drops the rest. If
//! a new SDK words those events differently, the values go missing, and the tests fail.

use std::fmt::Debug;

use serde_json::{Map, json};
use tracing::field::{Field, Visit};
use tracing::span::{Attributes, Id};
use tracing::{Event, Metadata};
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::layer::Context;
use tracing_subscriber::registry::{Scope, SpanRef};
use tracing_subscriber::{Layer, Registry};

use super::line::{self, Format};

/// The SDK's module that signs, sends and retries the requests of every operation.
const ORCHESTRATOR: &str = "aws_smithy_runtime::client::orchestrator";
/// The span that starts with an attempt.
const ATTEMPT_STARTS: &str = "try_attempt";
/// The span that starts after an attempt, also after one that failed or timed out.
const ATTEMPT_ENDS: &str = "finally_attempt";

pub fn layer(format: Format) -> Box<dyn Layer<Registry> + Send + Sync> {
    AwsLog { format }.with_filter(filter_fn(is_used)).boxed()
}

/// Whether the log reads this span or event. The SDK does not even format the others.
fn is_used(metadata: &Metadata<'_>) -> bool {
    let target = metadata.target();
    let fields = metadata.fields();
    if metadata.is_span() {
        let is_operation = fields.field("rpc.method").is_some();
        let is_attempt = [ATTEMPT_STARTS, ATTEMPT_ENDS].contains(&metadata.name());
        return target.starts_with("aws_") && (is_operation || is_attempt);
    }
    match target.strip_prefix(ORCHESTRATOR) {
        Some("") => fields.field("request").is_some() || fields.field("response").is_some(),
        Some("::auth") => fields.field("identity").is_some(),
        _ => false,
    }
}

struct AwsLog {
    format: Format,
}

impl Layer<Registry> for AwsLog {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, Registry>) {
        let Some(span) = context.span(id) else {
            return;
        };
        match span.name() {
            ATTEMPT_STARTS => update_operation(span.scope(), |operation| {
                operation.attempt = Attempt::default();
                attributes.record(operation);
            }),
            ATTEMPT_ENDS => update_operation(span.scope(), |operation| {
                operation.write(self.format);
            }),
            _ => start_operation(&span, attributes),
        }
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, Registry>) {
        if let Some(scope) = context.event_scope(event) {
            update_operation(scope, |operation| event.record(operation));
        }
    }
}

fn start_operation(span: &SpanRef<'_, Registry>, attributes: &Attributes<'_>) {
    let mut operation = Operation::default();
    attributes.record(&mut operation);
    span.extensions_mut().insert(operation);
}

/// Calls `update` with the innermost operation. Operations nest when a request needs credentials
/// that take a request of their own, such as one to STS.
fn update_operation(scope: Scope<'_, Registry>, update: impl FnOnce(&mut Operation)) {
    for span in scope {
        if let Some(operation) = span.extensions_mut().get_mut::<Operation>() {
            return update(operation);
        }
    }
}

/// One call of the SDK, such as S3's GetObject.
#[derive(Debug, Default)]
struct Operation {
    service: String,
    name: String,
    /// The latest attempt.
    attempt: Attempt,
}

/// What is known of one attempt. A step that it did not reach leaves a `None`.
#[derive(Debug, Default)]
struct Attempt {
    number: u64,
    credential_provider: Option<String>,
    target: Option<Target>,
    status: Option<u16>,
}

/// A request's URL without its user, password and query.
#[derive(Debug, PartialEq)]
struct Target {
    /// The scheme, the host and the port.
    endpoint: String,
    /// The path as it was sent, which is percent-encoded.
    path: String,
}

impl Visit for Operation {
    fn record_str(&mut self, field: &Field, value: &str) {
        match field.name() {
            "rpc.service" => self.service = value.to_owned(),
            "rpc.method" => self.name = value.to_owned(),
            _ => {}
        }
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        if field.name() == "attempt" {
            self.attempt.number = value;
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        let attempt = &mut self.attempt;
        match field.name() {
            "identity" => attempt.credential_provider = provider_of(&format!("{value:?}")),
            "request" => attempt.target = target_of(&format!("{value:?}")),
            "response" => attempt.status = status_of(&format!("{value:?}")),
            _ => {}
        }
    }
}

impl Operation {
    fn write(&self, format: Format) {
        match format {
            Format::Json => self.write_json(),
            Format::Text => line::write_text(&self.text()),
        }
    }

    /// The path is left out, because in a release the code chose it.
    fn write_json(&self) {
        let attempt = &self.attempt;
        let endpoint = attempt.target.as_ref().map(|target| &target.endpoint);
        let mut fields = Map::new();
        fields.insert("service".into(), json!(self.service));
        fields.insert("operation".into(), json!(self.name));
        fields.insert("endpoint".into(), json!(endpoint));
        fields.insert("attempt".into(), json!(attempt.number));
        fields.insert("status".into(), json!(attempt.status));
        fields.insert("credentials".into(), json!(attempt.credential_provider));
        line::write_json("debug", "aws request", fields);
    }

    fn text(&self) -> String {
        let attempt = &self.attempt;
        let mut text = format!("aws: {}.{}", self.service, self.name);
        if let Some(target) = &attempt.target {
            text.push(' ');
            text += &target.endpoint;
            // With other services a path can be a secret, as that of a container's credentials is.
            if self.service == "S3" {
                text += &target.path;
            }
        }
        let status = match attempt.status {
            Some(status) => status.to_string(),
            None if attempt.target.is_some() => "no-answer".to_owned(),
            None => "not-sent".to_owned(),
        };
        let number = attempt.number;
        let provider = attempt.credential_provider.as_deref().unwrap_or("none");
        format!("{text} attempt={number} status={status} credentials={provider}")
    }
}

/// The name of the provider, from the `Debug` text of the SDK's `Identity`.
fn provider_of(identity: &str) -> Option<String> {
    let rest = identity.strip_prefix("Identity { data: Credentials { provider_name: \"")?;
    let (provider, _) = rest.split_once('"')?;
    Some(provider.to_owned())
}

/// The target, from the `Debug` text of the SDK's `Request`.
fn target_of(request: &str) -> Option<Target> {
    let rest = request.strip_prefix("Request { body: ** omitted **, uri: Uri { as_string: \"")?;
    let (url, _) = rest.split_once(['?', '#', '"'])?;
    let (scheme, mut rest) = url.split_once("://")?;
    // In a key, `@` is percent-encoded. So whatever comes before an `@` is a user and a password.
    if let Some((_, after_password)) = rest.rsplit_once('@') {
        rest = after_password;
    }
    let (host, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    Some(Target {
        endpoint: format!("{scheme}://{host}"),
        path: path.to_owned(),
    })
}

/// The status, from the `Debug` text of the SDK's `Response`.
fn status_of(response: &str) -> Option<u16> {
    let rest = response.strip_prefix("Response { status: StatusCode(")?;
    let (status, _) = rest.split_once(')')?;
    status.parse().ok()
}
