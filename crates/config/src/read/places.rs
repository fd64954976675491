//! The `[[input]]`, `[[output]]` and `[[update]]` tables.

use s3diode_types::{Access, Location, Place, Result};

use super::author::Author;
use super::keys::{self, TableKind};
use super::rules;
use super::table::Table;
use crate::config::{InputSpec, OutputSpec};
use crate::table::TableVersion;

/// What inputs, outputs and updates all have.
struct TypedPlace {
    place: Place,
    label: String,
    access: Access,
}

pub fn read_inputs(top: &Table<'_>, author: &dyn Author) -> Result<Vec<InputSpec>> {
    let mut inputs = Vec::new();
    for item in top.list("input") {
        let table = item.table(&keys::INPUT)?;
        let typed = read_place(&table, "from", author)?;
        inputs.push(InputSpec {
            place: typed.place,
            label: typed.label,
            include: read_globs(&table, "include")?,
            exclude: read_globs(&table, "exclude")?,
            shared_exclude: Vec::new(),
            table: read_table_version(&table)?,
            access: typed.access,
        });
    }
    Ok(inputs)
}

pub fn read_outputs(top: &Table<'_>, author: &mut dyn Author) -> Result<Vec<OutputSpec>> {
    let mut outputs = Vec::new();
    for item in top.list("output") {
        let table = item.table(&keys::OUTPUT)?;
        outputs.push(read_output(&table, &keys::OUTPUT_RULE, author)?);
    }
    Ok(outputs)
}

pub fn read_updates(top: &Table<'_>, author: &mut dyn Author) -> Result<Vec<OutputSpec>> {
    let mut updates = Vec::new();
    for item in top.list("update") {
        let table = item.table(&keys::UPDATE)?;
        let mut update = read_output(&table, &keys::UPDATE_RULE, author)?;
        rules::inherit_rights(&table, &mut update.rules)?;
        updates.push(update);
    }
    Ok(updates)
}

/// `key` is `include` or `exclude`.
fn read_globs(input: &Table<'_>, key: &str) -> Result<Vec<String>> {
    let mut globs = Vec::new();
    let Some(list) = input.get(key) else {
        return Ok(globs);
    };
    if input.flag("table")? {
        return Err(list.error(
            "cannot narrow a table",
            "leave it out, since a table needs every file of its snapshot",
        ));
    }
    for item in list.list() {
        item.parsed(s3diode_rules::glob)?;
        globs.push(item.string()?.to_owned());
    }
    if globs.is_empty() {
        return Err(list.error(
            "is empty",
            "name a glob, or leave it out to take everything",
        ));
    }
    Ok(globs)
}

fn read_table_version(input: &Table<'_>) -> Result<Option<TableVersion>> {
    let is_table = input.flag("table")?;
    let Some(item) = input.get("table_version") else {
        return Ok(is_table.then_some(TableVersion::Current));
    };
    if !is_table {
        return Err(item.error("is only for a table", "add table = true"));
    }
    let name = match item.integer::<i64>() {
        Ok(number) => number.to_string(),
        Err(_) => item.string()?.to_owned(),
    };
    Ok(Some(TableVersion::Named(name)))
}

fn read_output(
    table: &Table<'_>,
    rule_kind: &'static TableKind,
    author: &mut dyn Author,
) -> Result<OutputSpec> {
    let typed = read_place(table, "to", author)?;
    let overwrite = table.flag("overwrite")?;
    let add = table.flag("add")?;
    let mut rules = rules::read(table, rule_kind, only_name(&typed.place), author)?;
    rules::inherit_warnings(table, &mut rules)?;
    Ok(OutputSpec {
        place: typed.place,
        label: typed.label,
        overwrite,
        add,
        rules,
        access: typed.access,
    })
}

/// For an output that is one key, the last part of that key as the code sees it.
fn only_name(place: &Place) -> Option<&str> {
    let Location::S3(real) = &place.location else {
        return None;
    };
    if real.is_prefix() {
        return None;
    }
    let seen = match &place.alias {
        Some(alias) if !alias.is_prefix() => alias,
        _ => real,
    };
    seen.key.rsplit('/').next()
}

/// `key` is `from` or `to`.
fn read_place(table: &Table<'_>, key: &str, author: &dyn Author) -> Result<TypedPlace> {
    let item = table.required(key)?;
    let mut place: Place = item.parsed(str::parse)?;
    if let Some(alias) = table.get("as") {
        let url = alias.parsed(str::parse)?;
        if place.alias.is_some() {
            return Err(alias.error(
                "is given twice",
                format!("take the ::s3:// part out of {key}"),
            ));
        }
        place.alias = Some(url);
    }
    let access = author.access(table, &place.location)?;
    if let Location::Folder(path) = &mut place.location {
        *path = author.path(path);
    }
    Ok(TypedPlace {
        place,
        label: format!("{} ({})", item.string()?, item.position()),
        access,
    })
}
