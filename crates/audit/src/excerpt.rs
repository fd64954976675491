//! Quotes the inputs: where a value is written, and its text.

use std::fmt;

use serde::Serialize;

use crate::{Origin, catalogue, hole};

const MAX_SNIPPET_LINES: usize = 30;
const MAX_SNIPPET_CHARACTERS: usize = 1200;

/// Where something is written in the inputs.
#[derive(Clone, Debug, Serialize)]
pub struct SourcePosition {
    pub file: String,
    pub line: usize,
    /// The enclosing resource's address in Terraform, or its logical id in CloudFormation.
    pub resource: Option<String>,
}

/// A passage of an input file.
#[derive(Debug, Serialize)]
pub struct Excerpt {
    #[serde(flatten)]
    pub position: SourcePosition,
    pub snippet: String,
    /// The number in the file of each line of the snippet.
    #[serde(skip)]
    pub numbers: Vec<usize>,
}

impl SourcePosition {
    pub(crate) fn of(origin: &Origin) -> Self {
        Self {
            file: origin.file().to_owned(),
            line: origin.line(),
            resource: origin.resource(),
        }
    }
}

impl fmt::Display for SourcePosition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)?;
        if let Some(name) = &self.resource {
            write!(f, " ({name})")?;
        }
        Ok(())
    }
}

impl Excerpt {
    /// Quotes the value at `origin`. A long value loses the lines that only name another service's
    /// action, and then its end.
    pub(crate) fn of(origin: &Origin) -> Self {
        let is_long = origin.lines().nth(MAX_SNIPPET_LINES).is_some();
        let mut lines = origin
            .lines()
            .filter(|(_, line)| !(is_long && is_action_of_other_service(line)));
        let (numbers, shown): (Vec<_>, Vec<_>) = lines.by_ref().take(MAX_SNIPPET_LINES).unzip();
        let whole = without_common_indent(&shown);
        let mut snippet: String = whole.chars().take(MAX_SNIPPET_CHARACTERS).collect();
        if snippet.len() < whole.len() || lines.next().is_some() {
            snippet += " …";
        }
        Self {
            position: SourcePosition::of(origin),
            snippet: hole::shown(&snippet),
            numbers,
        }
    }
}

/// Whether a line of JSON or YAML holds only an action such as `ec2:Describe*`.
fn is_action_of_other_service(line: &str) -> bool {
    let word = line.trim_matches([' ', '\t', '-', '"', '\'', ',']);
    let Some((service, name)) = word.split_once(':') else {
        return false;
    };
    let is_name_character =
        |character: char| character.is_alphanumeric() || "-*".contains(character);
    let is_name = |part: &str| !part.is_empty() && part.chars().all(is_name_character);
    is_name(service) && is_name(name) && !catalogue::may_matter(word)
}

/// Joins the lines, without the indentation that they all have.
fn without_common_indent(lines: &[String]) -> String {
    let indent = |line: &String| {
        line.bytes()
            .take_while(|byte| b" \t".contains(byte))
            .count()
    };
    let common = lines
        .iter()
        .filter(|line| !line.trim().is_empty())
        .map(indent)
        .min()
        .unwrap_or_default();
    let lines: Vec<_> = lines
        .iter()
        .map(|line| line.get(common..).unwrap_or_default())
        .collect();
    lines.join("\n")
}
