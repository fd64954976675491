//! The answers of one account. A call made through here cannot fail without leaving its error.

use std::cell::RefCell;

use serde::Serialize;
use serde_json::Value;

use crate::aws_cli::{AwsCli, Call, Failure};
use crate::redact::redact;

/// These services answer the same from every region.
const GLOBAL_SERVICES: [&str; 4] = ["sts", "iam", "s3api", "organizations"];

/// One call, with its output or its error.
#[derive(Debug, Serialize)]
pub struct Answer {
    pub account: String,
    /// Null for a global service.
    pub region: Option<String>,
    pub service: &'static str,
    pub command: &'static str,
    pub parameters: Value,
    #[serde(flatten)]
    pub outcome: Outcome,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Output(Value),
    Error(String),
}

/// Makes calls with one profile, and keeps their answers for one account.
#[derive(Clone, Copy)]
pub struct Recorder<'a> {
    pub cli: &'a AwsCli<'a>,
    pub profile: Option<&'a str>,
    pub account: &'a str,
    pub answers: &'a RefCell<Vec<Answer>>,
}

impl Recorder<'_> {
    /// Keeps nothing, so the caller has to deal with a failure.
    pub async fn attempt(&self, call: &Call) -> Result<Value, Failure> {
        self.cli.run(self.profile, call).await
    }

    /// Keeps only a failure. This is for a call that just leads to others.
    pub async fn look_up(&self, call: &Call) -> Option<Value> {
        match self.attempt(call).await {
            Ok(output) => Some(output),
            Err(failure) => {
                self.gap(call, failure.text());
                None
            }
        }
    }

    /// Keeps the output or the failure.
    pub async fn record(&self, call: Call) -> Option<Value> {
        let output = self.look_up(&call).await?;
        self.keep(&call, output.clone());
        Some(output)
    }

    /// The items under `key` in the output of a listing.
    pub async fn list(&self, call: &Call, key: &str) -> Vec<Value> {
        match self.look_up(call).await {
            Some(output) => self.items(call, &output, key).to_vec(),
            None => Vec::new(),
        }
    }

    /// An output without its list is a gap, and not an empty list.
    pub fn items<'v>(&self, call: &Call, output: &'v Value, key: &str) -> &'v [Value] {
        let Some(items) = output[key].as_array() else {
            self.gap(call, &format!("the output has no list {key}"));
            return &[];
        };
        items
    }

    /// The `field` of each item, or with `None` the item itself.
    pub fn names(&self, call: &Call, items: &[Value], field: Option<&str>) -> Vec<String> {
        let mut names = Vec::new();
        for item in items {
            let name = match field {
                Some(field) => &item[field],
                None => item,
            };
            if let Some(name) = name.as_str() {
                names.push(name.to_owned());
            } else {
                let lacking = field.unwrap_or("name");
                self.gap(call, &format!("an item of the output has no {lacking}"));
            }
        }
        names
    }

    pub async fn list_names(&self, call: &Call, key: &str, field: Option<&str>) -> Vec<String> {
        let items = self.list(call, key).await;
        self.names(call, &items, field)
    }

    /// Keeps an output, without the fields that may hold secrets.
    pub fn keep(&self, call: &Call, mut output: Value) {
        redact(call.service, &mut output);
        self.push(call, Outcome::Output(output));
    }

    /// Keeps an error, which `audit` and `detect` will report as a doubt.
    pub fn gap(&self, call: &Call, error: &str) {
        self.push(call, Outcome::Error(error.to_owned()));
    }

    fn push(&self, call: &Call, outcome: Outcome) {
        let is_global =
            GLOBAL_SERVICES.contains(&call.service) || call.command == "describe-regions";
        self.answers.borrow_mut().push(Answer {
            account: self.account.to_owned(),
            region: if is_global { None } else { call.region.clone() },
            service: call.service,
            command: call.command,
            parameters: call.parameters.clone(),
            outcome,
        });
    }
}
