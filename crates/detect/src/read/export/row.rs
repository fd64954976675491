//! One row of an export, with its cells sorted into the columns that the rules need.
//!
//! A field may be nested, or flattened into a dotted name, or inside a cell that holds JSON or a
//! printed structure.

use std::collections::BTreeMap;

use foldhash::HashMap;
use serde_json::Value as Json;

use super::braces;
use super::columns::{Column, Node, folded, node};
use crate::limits;

#[derive(Debug, Default)]
pub struct Row {
    /// A table has all of its columns in every row. JSON leaves out what is empty.
    pub is_of_table: bool,
    /// An empty cell shows that the export has the column.
    cells: HashMap<Column, Cell>,
    /// The request's parameters, by their names as written.
    parameters: BTreeMap<String, String>,
    /// Whether the parameters came as one structure, so that none was left out.
    pub has_all_parameters: bool,
    /// The parameters as a printed structure. They are parsed only if no cell has them as JSON.
    printed_parameters: Option<String>,
    /// The resources by their index in the record.
    resources: BTreeMap<usize, Resource>,
    /// This and `resource_accounts` come from columns that have the values of all resources
    /// together.
    resource_arns: Vec<String>,
    resource_accounts: Vec<String>,
    pub has_printed_resources: bool,
    /// Whether OCSF's `api` came as one structure, in which a request without an error may have no
    /// `response` at all.
    has_whole_api: bool,
    /// Whether a cell looks like a structure, but cannot be split into its fields for certain.
    pub is_ambiguous: bool,
}

#[derive(Debug, Default)]
struct Cell {
    /// The rank of the name that the text came under. A lower rank is more trusted.
    rank: usize,
    text: String,
}

#[derive(Clone, Debug, Default)]
pub struct Resource {
    pub arn: String,
    pub account: String,
}

/// A cell's text. Elastic puts even a single value into a list, and each tool has its own word for
/// no value.
fn text_of(value: &Json) -> String {
    match value {
        Json::String(text)
            if matches!(text.as_str(), "-" | "null" | "NULL" | "\\N" | "(empty)") =>
        {
            String::new()
        }
        Json::String(text) => text.clone(),
        Json::Number(number) => number.to_string(),
        Json::Array(items) => items.first().map(text_of).unwrap_or_default(),
        Json::Object(_) | Json::Bool(_) | Json::Null => String::new(),
    }
}

impl Row {
    pub fn of_table() -> Self {
        Self {
            is_of_table: true,
            ..Self::default()
        }
    }

    pub fn add(&mut self, name: &str, value: &Json) {
        self.add_below("", name, value, 0);
    }

    pub fn get(&self, column: Column) -> &str {
        self.cells.get(&column).map_or("", |cell| &cell.text)
    }

    pub fn has(&self, column: Column) -> bool {
        self.cells.contains_key(&column)
    }

    /// Whether a request that failed would show as a failure.
    pub fn shows_outcome(&self) -> bool {
        !self.is_of_table
            || self.has_whole_api
            || self.has(Column::Error)
            || self.has(Column::Status)
    }

    /// Follows the parts of a name, for as long as they may lead to a column.
    fn add_below(&mut self, parent: &str, name: &str, value: &Json, depth: usize) {
        let mut path = parent.to_owned();
        let mut rest = name.strip_suffix(".keyword").unwrap_or(name);
        loop {
            let (part, after) = rest.split_once(['.', '[']).unwrap_or((rest, ""));
            path += &folded(part);
            rest = after;
            let Some(found) = node(&path) else { return };
            match found {
                Node::Column(column, rank) => return self.add_column(column, rank, rest, value),
                Node::Top => path.clear(),
                Node::Group => {}
            }
            if rest.is_empty() {
                return self.add_group(&path, value, depth);
            }
        }
    }

    /// `field` is what follows the column in the cell's name, such as `key` in
    /// `requestParameters.key`.
    fn add_column(&mut self, column: Column, rank: usize, field: &str, value: &Json) {
        match column {
            Column::Parameters if field.is_empty() => self.add_parameters(value),
            Column::Parameters => self.add_parameter(field, text_of(value)),
            Column::Resources if field.is_empty() => self.add_resources(value),
            Column::Resources => self.add_resource_column(field, value),
            _ if field.is_empty() => self.add_cell(column, rank, value),
            _ => {}
        }
    }

    fn add_group(&mut self, path: &str, value: &Json, depth: usize) {
        self.has_whole_api |= path == "api" || path == "apiresponse";
        match value {
            _ if depth > limits::CELL_NESTING => self.is_ambiguous = true,
            Json::Object(fields) => {
                for (name, value) in fields {
                    self.add_below(path, name, value, depth + 1);
                }
            }
            Json::Array(items) if let [only] = &items[..] => self.add_group(path, only, depth + 1),
            Json::String(text) if text.trim_start().starts_with('{') => {
                let as_json = serde_json::from_str(text).ok();
                match as_json.or_else(|| braces::parse(text)) {
                    Some(structure) => self.add_group(path, &structure, depth + 1),
                    None => self.is_ambiguous = true,
                }
            }
            _ => {}
        }
    }

    fn add_cell(&mut self, column: Column, rank: usize, value: &Json) {
        let mut text = match (column, value) {
            (Column::Record, Json::Object(_)) => value.to_string(),
            _ => text_of(value),
        };
        if !matches!(column, Column::Key | Column::Prefix | Column::Record) {
            text = text.trim().to_owned();
        }
        let fits = match column {
            Column::Arn => text.starts_with("arn:"),
            Column::Endpoint => text.starts_with("vpce-"),
            _ => true,
        };
        if !fits {
            text.clear();
        }
        let kept = self.cells.entry(column).or_default();
        if !text.is_empty() && (kept.text.is_empty() || rank < kept.rank) {
            *kept = Cell { rank, text };
        }
    }

    fn add_parameters(&mut self, value: &Json) {
        match value {
            Json::Object(fields) => {
                self.has_all_parameters = true;
                for (name, value) in fields {
                    // Inside a structure, the text "null" is a real key and not a word for no
                    // value.
                    let text = match value {
                        Json::String(text) => text.clone(),
                        other => text_of(other),
                    };
                    self.add_parameter(name, text);
                }
            }
            Json::Array(items) if let [only] = &items[..] => self.add_parameters(only),
            Json::String(text) if text.trim_start().starts_with('{') => {
                match serde_json::from_str(text) {
                    Ok(fields) => self.add_parameters(&Json::Object(fields)),
                    Err(_) => self.printed_parameters = Some(text.clone()),
                }
            }
            _ => {}
        }
    }

    fn add_parameter(&mut self, name: &str, text: String) {
        let kept = self.parameters.entry(name.to_owned()).or_default();
        if kept.is_empty() {
            *kept = text;
        }
    }

    /// Parses the printed parameters if they are needed. Call this after the last cell.
    pub fn finish(&mut self) {
        let Some(printed) = self.printed_parameters.take() else {
            return;
        };
        if self.has_all_parameters {
            return;
        }
        match braces::parameters(&printed) {
            Some(fields) => self.add_parameters(&Json::Object(fields)),
            None => self.is_ambiguous = true,
        }
        // The end of a key can pass for a real parameter, but the resources have the whole key.
        for resource in self.resources() {
            if braces::could_forge(&resource.arn) {
                self.is_ambiguous = true;
            }
        }
    }

    /// A caller can add parameters to a request, such as `Prefix` beside `prefix`. So another
    /// spelling counts only if the export changed the spelling of `bucketName` too, or for a key,
    /// without which the request means nothing.
    pub fn parameter(&self, name: &str) -> Option<&str> {
        if let Some(text) = self.parameters.get(name) {
            return Some(text);
        }
        if self.parameters.contains_key("bucketName") && name != "key" {
            return None;
        }
        let wanted = folded(name);
        for (written, text) in &self.parameters {
            if folded(written) == wanted {
                return Some(text);
            }
        }
        None
    }

    fn add_resources(&mut self, value: &Json) {
        match value {
            Json::Array(items) => {
                for (index, item) in items.iter().enumerate() {
                    self.add_resource_field(index, "", item);
                }
            }
            Json::Object(_) => self.add_resource_field(0, "", value),
            Json::String(text) if text.trim_start().starts_with(['[', '{']) => {
                let mut parsed = serde_json::from_str(text).ok();
                if parsed.is_none() {
                    self.has_printed_resources = true;
                    parsed = braces::parse(text);
                }
                match parsed {
                    Some(resources @ (Json::Array(_) | Json::Object(_))) => {
                        self.add_resources(&resources)
                    }
                    _ => self.is_ambiguous = true,
                }
            }
            _ => {}
        }
    }

    fn add_resource_field(&mut self, index: usize, path: &str, value: &Json) {
        if let Json::Object(fields) = value {
            for (name, value) in fields {
                // No resource has a field named like a parameter, so a field with that name is the
                // end of a key.
                self.is_ambiguous |= self.has_printed_resources && braces::is_parameter(name);
                self.add_resource_field(index, &format!("{path}{}", folded(name)), value);
            }
            return;
        }
        let text = text_of(value);
        if text.is_empty() {
            return;
        }
        if is_resource_arn(path) {
            self.resources.entry(index).or_default().arn = text;
        } else if is_resource_account(path) {
            self.resources.entry(index).or_default().account = text;
        }
    }

    /// A column named `0.ARN` belongs to one resource. A column named `ARN` has the values of all
    /// resources, as a list or joined into one text.
    fn add_resource_column(&mut self, name: &str, value: &Json) {
        if let Some((index, field)) = name.split_once('.')
            && let Ok(index) = index.trim_end_matches(']').parse()
        {
            return self.add_resource_field(index, &folded(field), value);
        }
        let cells = match value {
            Json::Array(items) => items.as_slice(),
            single => std::slice::from_ref(single),
        };
        for text in cells.iter().map(text_of) {
            if is_resource_arn(&folded(name)) {
                let lines = text.replace(", arn:", "\narn:");
                self.resource_arns.extend(lines.lines().map(str::to_owned));
            } else if is_resource_account(&folded(name)) {
                let accounts = text
                    .split([',', ' ', '\r', '\n'])
                    .filter(|account| !account.is_empty());
                self.resource_accounts.extend(accounts.map(str::to_owned));
            }
        }
    }

    pub fn resources(&self) -> Vec<Resource> {
        let mut all: Vec<Resource> = self.resources.values().cloned().collect();
        // Only buckets have an account, so the accounts are in the order of the buckets. If the two
        // counts differ, no account can be matched with its bucket.
        let is_bucket = |arn: &str| !arn.contains('/');
        let buckets = self
            .resource_arns
            .iter()
            .filter(|arn| is_bucket(arn))
            .count();
        let can_match = buckets == self.resource_accounts.len();
        let mut accounts = self.resource_accounts.iter();
        for arn in &self.resource_arns {
            let mut account = String::new();
            if can_match
                && is_bucket(arn)
                && let Some(next) = accounts.next()
            {
                account.clone_from(next);
            }
            all.push(Resource {
                arn: arn.clone(),
                account,
            });
        }
        all
    }
}

fn is_resource_arn(folded_name: &str) -> bool {
    matches!(folded_name, "arn" | "arnprefix" | "uid")
}

fn is_resource_account(folded_name: &str) -> bool {
    matches!(folded_name, "accountid" | "accountuid" | "owneraccountuid")
}
