//! The file that `s3diode collect` writes, and how to find values in the outputs that it holds.

use std::path::Path;

use s3diode_types::text::read_file;
use s3diode_types::{Error, Result, expand_tilde};
use serde::Deserialize;
use serde_json::Value as Json;

use crate::limits;

const HELP: &str = "make one with `s3diode collect`";

#[derive(Debug, Deserialize)]
struct Document {
    version: Option<u64>,
    kind: Option<String>,
    answers: Option<Vec<Answer>>,
}

/// One call of the AWS CLI, with its output or its error.
#[derive(Debug, Deserialize)]
pub struct Answer {
    account: Option<String>,
    pub region: Option<String>,
    pub service: String,
    pub command: String,
    #[serde(default)]
    pub parameters: Json,
    #[serde(default)]
    pub output: Json,
    pub error: Option<String>,
}

impl Answer {
    /// The account that was asked, or empty text if the file does not say.
    pub fn account(&self) -> &str {
        self.account.as_deref().unwrap_or_default()
    }
}

pub fn read_answers(path: &Path) -> Result<Vec<Answer>> {
    let text = read_file(&expand_tilde(path), limits::COLLECTION_BYTES)?;
    let document: Document = serde_json::from_str(&text)
        .map_err(|cause| Error::invalid(cause.to_string()).help(HELP))?;
    let answers = match document.answers {
        Some(answers) if document.kind.as_deref() == Some("collection") => answers,
        _ => return Err(Error::invalid("it is not a collection").help(HELP)),
    };
    if document.version != Some(1) {
        return Err(Error::invalid("its version is not 1").help("use the s3diode that made it"));
    }
    Ok(answers)
}

/// The values at a dotted path, in which `*` is every item of a list.
pub fn values_at<'a>(root: &'a Json, path: &str) -> Vec<&'a Json> {
    let mut found = vec![root];
    for step in path.split('.') {
        let mut next = Vec::new();
        for value in found {
            match value {
                Json::Array(items) if step == "*" => next.extend(items),
                _ => next.extend(value.get(step)),
            }
        }
        found = next;
    }
    found
}

/// The strings at a dotted path, without the empty ones.
pub fn texts_at<'a>(root: &'a Json, path: &str) -> Vec<&'a str> {
    values_at(root, path)
        .into_iter()
        .filter_map(Json::as_str)
        .filter(|text| !text.is_empty())
        .collect()
}
