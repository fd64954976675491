//! A request to the control API, whose caller is not trusted with anything of the host's.
//!
//! Two things keep a request from setting what only the operator may. `allow_list` refuses every
//! key that it does not name, and nothing that this file calls reads such a setting or opens a file.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use s3diode_types::{Access, Error, Location, Result, Size, Span, is_region_name};
use serde_json::{Map, Value as Json};

use super::author::Author;
use super::document::Value;
use super::table::{Item, Table};
use super::{access, allow_list, keys, limits, places};
use crate::config::Config;
use crate::conversations::ConversationSettings;
use crate::limits::Limits;
use crate::sandbox::SandboxSettings;

const MAX_PLACES: usize = 1000;

impl Config {
    /// Reads a request's body, which may lower the server's limits `most` and may not raise them.
    ///
    /// The caller still has to check that the server allows each place.
    pub fn of_request(body: &Map<String, Json>, most: Limits) -> Result<Self> {
        let document = allow_list::document_of(body)?;
        let top = Table::top(&document)?;
        check_place_count(&top)?;
        // Every field is named, so that a new field of `Config` needs a decision here.
        let config = Self {
            hold: top.flag("hold")?,
            limits: read_limits(&top, most)?,
            inputs: places::read_inputs(&top, &Caller)?,
            outputs: places::read_outputs(&top, &mut Caller)?,
            updates: places::read_updates(&top, &mut Caller)?,
            release_on_close: false,
            sandbox: SandboxSettings::default(),
            conversations: ConversationSettings::default(),
            mounts: Vec::new(),
            variables: Vec::new(),
            stage: None,
            budgets: Vec::new(),
            named_secrets: Vec::new(),
            own_files: Vec::new(),
        };
        check_within(&config.limits, &most)?;
        Ok(config)
    }
}

struct Caller;

impl Author for Caller {
    fn access(&self, table: &Table<'_>, location: &Location) -> Result<Access> {
        access::read_shared(table, location, is_region_name)
    }

    /// The path stays as it was typed. The server refuses every local path when it checks the places.
    fn path(&self, typed: &Path) -> PathBuf {
        typed.to_owned()
    }

    fn schema(&mut self, item: &Item<'_>) -> Result<Json> {
        if let Value::Schema(schema @ (Json::Object(_) | Json::Bool(_))) = item.value() {
            return Ok(schema.clone());
        }
        let error = Error::invalid("it is no schema, and a request cannot name a file")
            .help("give the schema itself, as an object");
        Err(item.locate(error))
    }
}

fn check_place_count(top: &Table<'_>) -> Result<()> {
    for key in ["input", "output", "update"] {
        if top.list(key).len() > MAX_PLACES {
            let message = format!(
                "a request has at most {MAX_PLACES} inputs, and as many outputs and updates"
            );
            return Err(Error::limit(message).help("name prefixes, and narrow them with include"));
        }
    }
    Ok(())
}

fn read_limits(top: &Table<'_>, most: Limits) -> Result<Limits> {
    let mut limits = most;
    if let Some(item) = top.get("limits") {
        limits::read_run_limits(&item.table(&keys::LIMITS)?, &mut limits)?;
    }
    Ok(limits)
}

/// Checks each limit that `read_run_limits` can set.
fn check_within(asked: &Limits, most: &Limits) -> Result<()> {
    if asked.timeout > most.timeout {
        return Err(above_limit("ttl", Span(most.timeout)));
    }
    if asked.outbox_bytes > most.outbox_bytes {
        return Err(above_limit("max_outbox_size", Size(most.outbox_bytes)));
    }
    if asked.outbox_objects > most.outbox_objects {
        return Err(above_limit("max_outbox_objects", most.outbox_objects));
    }
    if asked.connections > most.connections {
        return Err(above_limit("max_connections", most.connections));
    }
    Ok(())
}

/// The kind is not `Limit`, because no data is too large: the request has a value that is not allowed.
fn above_limit(key: &str, most: impl Display) -> Error {
    let flag = key.replace('_', "-");
    Error::invalid(format!("{key} is above this server's limit of {most}")).help(format!(
        "ask for less, or start the server with a larger --{flag}"
    ))
}
