//! The `[[output.allow]]` and `[[update.allow]]` tables.

use std::slice;

use globset::GlobMatcher;
use s3diode_gateway::unsafe_name;
use s3diode_rules::advice::{COPY_OF_INPUT, CREDENTIAL, ENCODED_NAME};
use s3diode_rules::{Content, MAX_PNG_SIDE, Rule, RuleSet};
use s3diode_types::{Context, Error, RUN_PLACEHOLDER, Result, Size};
use serde_json::Value;

use super::author::Author;
use super::columns;
use super::keys::TableKind;
use super::table::{Item, Table};

const MAX_RULES: usize = 1000;
const FORMATS: [&str; 5] = ["bytes", "json", "jsonl", "csv", "png"];
/// The keys that a rule takes whatever its format.
const COMMON_KEYS: [&str; 5] = ["name", "max_size", "max_count", "format", "hold_on"];

/// Reads the rules of one output. If the output is one key, `only_name` is the last part of that key.
pub fn read(
    output: &Table<'_>,
    rule_kind: &'static TableKind,
    only_name: Option<&str>,
    author: &mut dyn Author,
) -> Result<Vec<Rule>> {
    let mut rules: Vec<Rule> = Vec::new();
    let Some(allow) = output.get("allow") else {
        return Ok(rules);
    };
    let mut wildcard_rules = WildcardRules::default();
    for item in allow.list() {
        let table = item.table(rule_kind)?;
        let name = table.required("name")?;
        let pattern = name.parsed(parse_pattern)?;
        if rules.iter().any(|earlier| earlier.name == pattern) {
            return Err(name.error("has a rule already", "merge the two rules"));
        }
        if rules.len() == MAX_RULES {
            return Err(item.error(format_args!("has more than {MAX_RULES} rules"), "use globs"));
        }
        let rule = read_rule(&table, pattern, author)?;
        // Compiling the rule now finds a wrong glob or schema while its position is known.
        let suspect = table.get("schema").unwrap_or(name);
        RuleSet::new(slice::from_ref(&rule)).context(|| suspect.position())?;

        let glob = s3diode_rules::glob(&rule.name)?.compile_matcher();
        if let Some(only_name) = only_name
            && !only_name.contains(RUN_PLACEHOLDER)
            && !glob.is_match(only_name)
        {
            return Err(name.error(
                "cannot match the output, which is one key",
                "end the output with a slash, or use the key's last part",
            ));
        }
        if !rule.is_exact() {
            wildcard_rules.add(&name, &rule.name, glob)?;
        }
        rules.push(rule);
    }
    if rules.is_empty() {
        return Err(allow.error("is empty", "add a rule; to allow any name, leave it out"));
    }
    Ok(rules)
}

/// The patterns of an output's rules that have wildcards. The first pattern that matches a name wins.
#[derive(Default)]
struct WildcardRules(Vec<(String, GlobMatcher)>);

impl WildcardRules {
    /// Refuses a pattern that an earlier pattern hides. `name` is where the pattern was written.
    fn add(&mut self, name: &Item<'_>, pattern: &str, glob: GlobMatcher) -> Result<()> {
        // Only a wildcard can match the text that replaces each `*`. So an earlier glob that matches
        // this sample is at least as wide as the new one.
        let sample = pattern
            .replace("**", "*/*")
            .replace('*', "\u{1}any name at all\u{1}");
        for (earlier_pattern, earlier_glob) in &self.0 {
            if earlier_glob.is_match(&sample) {
                return Err(name.error(
                    format_args!("would never apply, since {earlier_pattern} matches first"),
                    "put the narrower rule first",
                ));
            }
        }
        self.0.push((pattern.to_owned(), glob));
        Ok(())
    }
}

fn read_rule(table: &Table<'_>, pattern: String, author: &mut dyn Author) -> Result<Rule> {
    let max_size = table.optional("max_size", Item::quantity)?;
    Ok(Rule {
        max_size: max_size.map(|Size(bytes)| bytes),
        max_count: table.optional("max_count", Item::integer)?,
        replace: table.optional("replace", Item::boolean)?,
        delete: table.optional("delete", Item::boolean)?,
        hold_on: read_hold_on(table)?,
        content: read_content(table, &pattern, author)?,
        name: pattern,
    })
}

fn read_hold_on(table: &Table<'_>) -> Result<Vec<String>> {
    let mut warnings = Vec::new();
    for item in table.list("hold_on") {
        let warning = item.choice(&[CREDENTIAL, COPY_OF_INPUT, ENCODED_NAME])?;
        warnings.push(warning.to_owned());
    }
    Ok(warnings)
}

/// Adds an output's own `hold_on` to that of each of its rules.
pub fn inherit_warnings(output: &Table<'_>, rules: &mut Vec<Rule>) -> Result<()> {
    let warnings = read_hold_on(output)?;
    if rules.is_empty() && !warnings.is_empty() {
        rules.push(Rule::anything());
    }
    for rule in rules {
        rule.hold_on.extend_from_slice(&warnings);
        rule.hold_on.sort();
        rule.hold_on.dedup();
    }
    Ok(())
}

/// Gives an update's own `replace` and `delete` to each of its rules that does not say otherwise.
pub fn inherit_rights(update: &Table<'_>, rules: &mut Vec<Rule>) -> Result<()> {
    let replace = update.optional("replace", Item::boolean)?;
    let delete = update.optional("delete", Item::boolean)?;
    if rules.is_empty() && (replace == Some(false) || delete == Some(false)) {
        rules.push(Rule::anything());
    }
    for rule in rules {
        rule.replace = rule.replace.or(replace);
        rule.delete = rule.delete.or(delete);
    }
    Ok(())
}

/// Turns a rule's `name` into a glob. A folder stands for everything below it.
fn parse_pattern(text: &str) -> Result<String> {
    let name = text.trim_start_matches("./");
    let without_slash = name.strip_suffix('/').unwrap_or(name);
    if name.contains(RUN_PLACEHOLDER) || unsafe_name(without_slash, false).is_some() {
        return Err(
            Error::invalid(format!("no object could be called \"{text}\""))
                .help("give the name below the output, like verdict.json or charts/*.png"),
        );
    }
    if name.ends_with('/') {
        Ok(format!("{name}**"))
    } else {
        Ok(name.to_owned())
    }
}

fn read_content(rule: &Table<'_>, pattern: &str, author: &mut dyn Author) -> Result<Content> {
    let format = match rule.get("format") {
        Some(item) => item.choice(&FORMATS)?,
        None => implied_format(rule, pattern),
    };
    let max_rows = rule.optional("max_rows", Item::integer)?;
    let mut allowed_keys = COMMON_KEYS.to_vec();
    // Only a rule of an update gets this far with either of these keys.
    for key in ["replace", "delete"] {
        if rule.has(key) {
            allowed_keys.push(key);
        }
    }
    let content = match format {
        "json" => {
            allowed_keys.push("schema");
            let schema = read_schema(rule, author)?;
            Content::Json { schema }
        }
        "jsonl" => {
            allowed_keys.extend(["schema", "max_rows"]);
            let schema = read_schema(rule, author)?;
            Content::Jsonl { schema, max_rows }
        }
        "csv" => {
            allowed_keys.extend(["columns", "max_rows"]);
            let columns = columns::read(&rule.required("columns")?)?;
            Content::Csv { columns, max_rows }
        }
        "png" => {
            allowed_keys.extend(["max_width", "max_height"]);
            let max_width = rule.optional("max_width", Item::integer)?;
            let max_height = rule.optional("max_height", Item::integer)?;
            Content::Png {
                max_width: max_width.unwrap_or(MAX_PNG_SIDE),
                max_height: max_height.unwrap_or(MAX_PNG_SIDE),
            }
        }
        _ => Content::Bytes,
    };
    rule.refuse_all_but(&allowed_keys, &format!("the format {format}"))?;
    Ok(content)
}

/// The format of a rule that has no `format` key.
fn implied_format(rule: &Table<'_>, pattern: &str) -> &'static str {
    let pattern = pattern.to_ascii_lowercase();
    let is_lines = pattern.ends_with(".jsonl") || pattern.ends_with(".ndjson");
    if rule.has("schema") {
        if is_lines { "jsonl" } else { "json" }
    } else if rule.has("columns") {
        "csv"
    } else if rule.has("max_width") || rule.has("max_height") {
        "png"
    } else {
        "bytes"
    }
}

fn read_schema(rule: &Table<'_>, author: &mut dyn Author) -> Result<Value> {
    match rule.get("schema") {
        Some(item) => author.schema(&item),
        // This schema allows every JSON value.
        None => Ok(Value::Bool(true)),
    }
}
