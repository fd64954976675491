//! The `[[output.allow]]` and `[[update.allow]]` tables.

use std::slice;

use globset::GlobMatcher;
use s3diode_gateway::unsafe_name;
use s3diode_rules::advice::{COPY_OF_INPUT, CREDENTIAL, ENCODED_NAME};
use s3diode_rules::{Column, ColumnType, Content, MAX_PNG_SIDE, Rule, RuleSet};
use s3diode_types::{Context, Error, RUN_PLACEHOLDER, Result, Size};
use serde_json::Value;

use super::Config;
use super::table::{Item, Table};

pub const RULE: &[&str] = &[
    "name",
    "max_size",
    "max_count",
    "format",
    "hold_on",
    "schema",
    "columns",
    "max_rows",
    "max_width",
    "max_height",
];
pub const UPDATE_RULE: &[&str] = &[
    "name",
    "max_size",
    "max_count",
    "format",
    "hold_on",
    "schema",
    "columns",
    "max_rows",
    "max_width",
    "max_height",
    "replace",
    "delete",
];
pub const COLUMN: &[&str] = &[
    "name",
    "type",
    "nullable",
    "min",
    "max",
    "decimals",
    "max_length",
    "formulas",
    "values",
];
const MAX_RULES: usize = 1000;

/// `key` is the last part of an output that is one key.
pub fn read(
    output: &Table<'_>,
    rule_keys: &[&str],
    key: Option<&str>,
    config: &mut Config,
) -> Result<Vec<Rule>> {
    let (mut names, mut globs) = (Vec::new(), Vec::<(String, GlobMatcher)>::new());
    let rules = output.list("allow", |item| {
        let table = item.table(rule_keys)?;
        let name = table.required("name")?;
        let pattern = name.checked(pattern)?;
        if names.contains(&pattern) {
            return Err(name.error("has a rule already", "merge the two rules"));
        } else if names.len() == MAX_RULES {
            return Err(item.error(format_args!("has more than {MAX_RULES} rules"), "use globs"));
        }
        names.push(pattern.clone());
        let max_size = table
            .optional("max_size", Item::quantity)?
            .map(|Size(bytes)| bytes);
        let rule = Rule {
            max_size,
            max_count: table.optional("max_count", Item::integer)?,
            replace: table.optional("replace", Item::boolean)?,
            delete: table.optional("delete", Item::boolean)?,
            hold_on: warnings(&table)?,
            content: content(&table, &pattern, config)?,
            name: pattern,
        };
        RuleSet::new(slice::from_ref(&rule))
            .context(|| table.get("schema").unwrap_or(name).position())?;
        let glob = s3diode_rules::glob(&rule.name)?.compile_matcher();
        if key.is_some_and(|key| !key.contains(RUN_PLACEHOLDER) && !glob.is_match(key)) {
            return Err(name.error(
                "cannot match the output, which is one key",
                "end the output with a slash, or use the key's last part",
            ));
        } else if !rule.is_exact() {
            // A name that only this rule's own wildcards explain.
            let typical = rule
                .name
                .replace("**", "*/*")
                .replace('*', "\u{1}any name at all\u{1}");
            if let Some((earlier, _)) = globs.iter().find(|(_, earlier)| earlier.is_match(&typical))
            {
                return Err(name.error(
                    format_args!("would never apply, since {earlier} matches first"),
                    "put the narrower rule first",
                ));
            }
            globs.push((rule.name.clone(), glob));
        }
        Ok(rule)
    })?;
    match output.get("allow").filter(|_| rules.is_empty()) {
        Some(empty) => Err(empty.error("is empty", "add a rule; to allow any name, leave it out")),
        None => Ok(rules),
    }
}

fn warnings(table: &Table<'_>) -> Result<Vec<String>> {
    table.list("hold_on", |kind| {
        Ok(kind
            .choice(&[CREDENTIAL, COPY_OF_INPUT, ENCODED_NAME])?
            .to_owned())
    })
}

/// An output's own `hold_on` adds to that of each rule.
pub fn inherit_warnings(output: &Table<'_>, rules: &mut Vec<Rule>) -> Result<()> {
    let kinds = warnings(output)?;
    if rules.is_empty() && !kinds.is_empty() {
        rules.push(Rule::anything());
    }
    for rule in rules {
        rule.hold_on.extend_from_slice(&kinds);
        rule.hold_on.sort();
        rule.hold_on.dedup();
    }
    Ok(())
}

/// An update's own `replace` and `delete` hold for each rule that does not say otherwise.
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

fn pattern(text: &str) -> Result<String> {
    let name = text.trim_start_matches("./");
    if name.contains(RUN_PLACEHOLDER)
        || unsafe_name(name.strip_suffix('/').unwrap_or(name), false).is_some()
    {
        return Err(Error::new(format!("no object could be called \"{text}\""))
            .help("give the name below the output, like verdict.json or charts/*.png"));
    }
    Ok(if name.ends_with('/') {
        format!("{name}**")
    } else {
        name.to_owned()
    })
}

fn content(table: &Table<'_>, name: &str, config: &mut Config) -> Result<Content> {
    let is_lines = [".jsonl", ".ndjson"]
        .iter()
        .any(|extension| name.to_ascii_lowercase().ends_with(extension));
    let implied = match (
        table.get("schema"),
        table.get("columns"),
        table.get("max_width").or(table.get("max_height")),
    ) {
        (Some(_), ..) if is_lines => "jsonl",
        (Some(_), ..) => "json",
        (_, Some(_), _) => "csv",
        (.., Some(_)) => "png",
        _ => "bytes",
    };
    let format = table
        .optional("format", |item| {
            item.choice(&["bytes", "json", "jsonl", "csv", "png"])
        })?
        .unwrap_or(implied);
    let mut schema = || {
        Ok::<_, Error>(
            table
                .optional("schema", |item| schema(item, table, config))?
                .unwrap_or(Value::Bool(true)),
        )
    };
    let max_rows = table.optional("max_rows", Item::integer)?;
    let side = |key| Ok::<_, Error>(table.optional(key, Item::integer)?.unwrap_or(MAX_PNG_SIDE));
    let (keys, content): (&[&str], _) = match format {
        "json" => (&["schema"], Content::Json { schema: schema()? }),
        "jsonl" => (
            &["schema", "max_rows"],
            Content::Jsonl {
                schema: schema()?,
                max_rows,
            },
        ),
        "csv" => (
            &["columns", "max_rows"],
            Content::Csv {
                columns: columns(&table.required("columns")?)?,
                max_rows,
            },
        ),
        "png" => (
            &["max_width", "max_height"],
            Content::Png {
                max_width: side("max_width")?,
                max_height: side("max_height")?,
            },
        ),
        _ => (&[], Content::Bytes),
    };
    let rights = Vec::from_iter(
        ["replace", "delete"]
            .into_iter()
            .filter(|key| table.get(key).is_some()),
    );
    table
        .refuse_all_but(
            &[&RULE[..5], &rights, keys],
            &format!("the format {format}"),
        )
        .map(|()| content)
}

fn schema(item: &Item<'_>, table: &Table<'_>, config: &mut Config) -> Result<Value> {
    item.checked(|path| {
        if table.source.request.is_some() {
            let inline = serde_json::from_str(path)
                .ok()
                .filter(|schema: &Value| schema.is_object() || schema.is_boolean());
            return inline.ok_or_else(|| {
                Error::new("it is no schema, and a request cannot name a file")
                    .help("give the schema itself, as an object")
            });
        }
        let path = table.source.beside(path.as_ref());
        serde_json::from_str(&config.read(&path, "the schema")?).map_err(|cause| {
            Error::new(format!("{} is not JSON: {cause}", path.display()))
                .help("correct it; JSON has no comments or trailing commas")
        })
    })
}

fn columns(list: &Item<'_>) -> Result<Vec<Column>> {
    let mut names = std::collections::HashSet::new();
    let columns = list.each(|item| {
        let table = item.table(COLUMN)?;
        let name = table.required("name")?;
        if name.string()?.trim().is_empty()
            || !names.insert(name.string()?.trim().to_ascii_lowercase())
        {
            return Err(name.error("is empty or repeated", "give each column a name of its own"));
        }
        let nullable = table.optional("nullable", Item::boolean)?.unwrap_or(false);
        Ok(Column {
            name: name.string()?.trim().to_owned(),
            nullable,
            kind: column_type(&table)?,
        })
    })?;
    if columns.is_empty() {
        Err(list.error("is empty", "declare each column"))
    } else {
        Ok(columns)
    }
}

fn column_type(table: &Table<'_>) -> Result<ColumnType> {
    let kind = table
        .required("type")?
        .choice(&["boolean", "integer", "number", "date", "string"])?;
    let (keys, column): (&[&str], _) = match (kind, table.get("values")) {
        ("boolean", _) => (&[], ColumnType::Boolean),
        ("date", _) => (&[], ColumnType::Date),
        ("integer", _) => {
            let (min, max) = bounds(table, Item::integer, (i64::MIN, i64::MAX))?;
            (&["min", "max"], ColumnType::Integer { min, max })
        }
        ("number", _) => {
            let (min, max) = bounds(table, Item::number, (f64::MIN, f64::MAX))?;
            (
                &["min", "max", "decimals"],
                ColumnType::Number {
                    min,
                    max,
                    decimals: table.optional("decimals", Item::integer)?,
                },
            )
        }
        (_, Some(values)) => (
            &["values"],
            ColumnType::Enum {
                values: values.each(|value| Ok(value.string()?.trim().to_owned()))?,
            },
        ),
        (_, None) => {
            let (max_length, formulas) = (
                table.optional("max_length", Item::integer)?,
                table.optional("formulas", Item::boolean)?,
            );
            (
                &["max_length", "formulas"],
                ColumnType::String {
                    max_length,
                    formulas: formulas.unwrap_or(false),
                },
            )
        }
    };
    if matches!(&column, ColumnType::Enum { values } if values.is_empty()) {
        return Err(table
            .required("values")?
            .error("is empty", "list the strings that are allowed"));
    }
    table
        .refuse_all_but(&[&COLUMN[..3], keys], &format!("this {kind} column"))
        .map(|()| column)
}

fn bounds<'a, T: PartialOrd>(
    table: &Table<'a>,
    read: fn(&Item<'a>) -> Result<T>,
    widest: (T, T),
) -> Result<(T, T)> {
    match (
        table.optional("min", read)?.unwrap_or(widest.0),
        table.optional("max", read)?.unwrap_or(widest.1),
    ) {
        (min, max) if min > max => Err(table.required("min")?.error("is above max", "swap them")),
        bounds => Ok(bounds),
    }
}
