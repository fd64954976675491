//! The file of `serve --tenants`. Whatever a tenant's table leaves out, the tenant may not do.

use std::path::Path;

use s3diode_types::{Error, Result, S3Url, Span};

use super::author::Author;
use super::document::{Entry, Value};
use super::file::{Operator, read_text};
use super::keys::{self, TableKind};
use super::table::{Item, Table};
use super::{budget, limits, rules, toml_text};
use crate::limits::Limits;
use crate::tenants::{
    DEFAULT_TENANT, Located, Quotas, Right, TenantOutput, TenantSpec, TenantsFile,
};

const MAX_TENANTS: usize = 1000;
const MAX_NAME_BYTES: usize = 64;

const TOP: TableKind = TableKind {
    name: "the tenants file",
    keys: &["tenant"],
};
const TENANT: TableKind = TableKind {
    name: "[[tenant]]",
    keys: &[
        "name",
        "token_file",
        "rights",
        "reviews",
        "interpreters",
        "inputs",
        "output",
        "hold",
        "overwrite",
        "add",
        "kms_keys",
        "budget",
        "limits",
    ],
};
const OUTPUT: TableKind = TableKind {
    name: "[[tenant.output]]",
    keys: &["to", "update", "replace", "delete", "hold_on", "allow"],
};
const LIMITS: TableKind = TableKind {
    name: "[tenant.limits]",
    keys: &[
        "max_runs",
        "max_conversations",
        "max_freezes",
        "max_held_runs",
        "ttl",
        "max_outbox_size",
        "max_outbox_objects",
        "max_connections",
    ],
};

impl TenantsFile {
    /// `most` has the server's own limits on a run. The token files are not opened here.
    pub fn load(path: &Path, most: Limits) -> Result<Self> {
        let text = read_text(path, "the tenants file")?;
        let node = toml_text::parse(path, &text)?;
        let document = Entry {
            key: TOP.name.to_owned(),
            key_position: node.position.clone(),
            order: 0,
            node,
        };
        let document = Item::of(&document);
        // A file that is being written is empty at first, and must not remove every tenant.
        let Some(list) = table_of(&document, &TOP)?.get("tenant") else {
            let help = "add a [[tenant]], or write tenant = [] if there is none";
            return Err(document.error("has no tenant", help));
        };
        let items = list.list();
        if items.len() > MAX_TENANTS {
            let problem = format!("is given more than {MAX_TENANTS} times");
            return Err(list.error(problem, "divide the tenants among several servers"));
        }

        let mut tables = Vec::new();
        let mut names = vec![DEFAULT_TENANT];
        for item in items {
            let table = table_of(&item, &TENANT)?;
            names.push(read_new_name(&table, &names)?);
            tables.push(table);
        }
        let mut operator = Operator {
            file: path,
            schema_files: Vec::new(),
        };
        let mut tenants = Vec::new();
        for table in &tables {
            tenants.push(read_tenant(table, &names, most, &mut operator)?);
        }
        Ok(Self {
            tenants,
            schema_files: operator.schema_files,
        })
    }
}

/// Like [`Item::table`], whose help for a misplaced key would name a table of the configuration.
fn table_of<'a>(item: &Item<'a>, kind: &'static TableKind) -> Result<Table<'a>> {
    let error = match item.table(kind) {
        Ok(table) => return Ok(table),
        Err(error) => error,
    };
    let Value::Table(entries) = item.value() else {
        return Err(error);
    };
    let first_unknown = entries
        .iter()
        .filter(|entry| !kind.keys.contains(&entry.key.as_str()))
        .min_by_key(|entry| entry.order);
    match first_unknown {
        Some(entry) => Err(error.help(help_for_key(&entry.key, kind))),
        None => Err(error),
    }
}

fn help_for_key(key: &str, kind: &TableKind) -> String {
    let typed = keys::normalized(key);
    if !kind.keys.contains(&typed.as_str()) {
        for other in [&TENANT, &OUTPUT, &LIMITS] {
            if other.keys.contains(&typed.as_str()) {
                return format!("it belongs in {}", other.name);
            }
        }
    }
    keys::suggest(&typed, kind.keys)
}

/// A name is also an access key id for AgentCore's clients, and a field of the log.
fn read_new_name<'a>(tenant: &Table<'a>, taken: &[&str]) -> Result<&'a str> {
    let item = tenant.required("name")?;
    let name = item.string()?;
    let is_allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_');
    if name.is_empty() || name.len() > MAX_NAME_BYTES || !name.bytes().all(is_allowed) {
        let help = format!("use up to {MAX_NAME_BYTES} lower-case letters, digits, - and _");
        return Err(item.error("is not valid", help));
    }
    if name == DEFAULT_TENANT {
        let problem = format!("cannot be {DEFAULT_TENANT}, which is the tenant of --token-file");
        return Err(item.error(problem, "choose another name"));
    }
    if taken.contains(&name) {
        return Err(item.error("is that of an earlier tenant", "merge the two tenants"));
    }
    Ok(name)
}

/// `names` has the name of every tenant.
fn read_tenant(
    table: &Table<'_>,
    names: &[&str],
    most: Limits,
    operator: &mut Operator<'_>,
) -> Result<TenantSpec> {
    let token_file = table.required("token_file")?;
    let token_path = operator.path(Path::new(token_file.string()?));
    let rights = read_rights(table)?;
    let name = table.required("name")?.string()?;
    let mut tenant = TenantSpec {
        name: name.to_owned(),
        token_file: located(&token_file, "token_file", token_path),
        reviews: read_reviews(table, &rights, names)?,
        rights,
        interpreters: Vec::new(),
        inputs: Vec::new(),
        outputs: Vec::new(),
        hold: table.flag("hold")?,
        overwrite: table.flag("overwrite")?,
        add: table.flag("add")?,
        kms_keys: Vec::new(),
        budget: budget::read(table, Some(&format!("tenant.{name}")))?,
        quotas: Quotas::default(),
        limits: most,
        ttl: None,
    };
    for item in table.list("interpreters") {
        let name = item.string()?.to_owned();
        tenant
            .interpreters
            .push(located(&item, "interpreters", name));
    }
    for item in table.list("inputs") {
        let prefix = item.parsed(parse_prefix)?;
        tenant.inputs.push(located(&item, "inputs", prefix));
    }
    for item in table.list("output") {
        let output = read_output(&table_of(&item, &OUTPUT)?, &tenant.inputs, operator)?;
        tenant.outputs.push(output);
    }
    for item in table.list("kms_keys") {
        tenant.kms_keys.push(item.string()?.to_owned());
    }
    if let Some(item) = table.get("limits") {
        let limits = table_of(&item, &LIMITS)?;
        read_quotas(&limits, &mut tenant.quotas)?;
        read_run_limits(&limits, &mut tenant)?;
    }
    Ok(tenant)
}

fn located<T>(item: &Item<'_>, key: &str, value: T) -> Located<T> {
    let position = format!("{}: {key}", item.position());
    Located { value, position }
}

fn read_rights(tenant: &Table<'_>) -> Result<Vec<Right>> {
    let Some(list) = tenant.get("rights") else {
        return Ok(vec![Right::Run]);
    };
    let all = [Right::Run, Right::Review, Right::Release];
    let mut rights = Vec::new();
    for item in list.list() {
        let name = item.choice(&all.map(Right::name))?;
        rights.extend(all.iter().filter(|right| right.name() == name));
    }
    if rights.is_empty() {
        return Err(list.error("is empty", "give a right, or remove the tenant"));
    }
    Ok(rights)
}

/// A tenant that sees the runs of others cannot have the right to run. So no front can ever run code
/// in another tenant's conversation, and one check of what a tenant sees is enough for all of them.
fn read_reviews(tenant: &Table<'_>, rights: &[Right], names: &[&str]) -> Result<Vec<String>> {
    let mut reviews = Vec::new();
    for item in tenant.list("reviews") {
        if !rights.contains(&Right::Review) || rights.contains(&Right::Run) {
            return Err(item.error(
                "needs the right review, and cannot go with the right run",
                r#"give the reviewer a tenant of its own, with rights = ["review", "release"]"#,
            ));
        }
        let name = item.string()?;
        if !names.contains(&name) {
            let problem = format!("names {name:.80}, which is not a tenant");
            return Err(item.error(problem, keys::suggest(name, names)));
        }
        reviews.push(name.to_owned());
    }
    Ok(reviews)
}

/// A single key is refused, because a request could show it to the rules under any other name.
fn parse_prefix(text: &str) -> Result<S3Url> {
    if text.to_ascii_lowercase().contains("::s3://") {
        let error = Error::invalid("a tenant's place cannot be given another URL");
        return Err(error.help("give the URL by which a request names the place"));
    }
    let url = text.parse::<S3Url>().map_err(|error| {
        error.help("write s3://bucket/prefix/; the allowed folder ./data is s3://data/")
    })?;
    if !url.is_prefix() {
        let error = Error::invalid(format!("{url} is not a prefix"));
        return Err(error.help("end it with a slash"));
    }
    Ok(url)
}

fn read_output(
    table: &Table<'_>,
    inputs: &[Located<S3Url>],
    operator: &mut Operator<'_>,
) -> Result<TenantOutput> {
    let to = table.required("to")?;
    let prefix = to.parsed(parse_prefix)?;
    let update = table.flag("update")?;
    if update && !inputs.iter().any(|input| input.value.contains(&prefix)) {
        return Err(to.error(
            "is updated, but is not under the tenant's inputs",
            "add it to inputs, since the code reads what it updates",
        ));
    }
    let rule_kind = if update {
        &keys::UPDATE_RULE
    } else {
        let allowed = ["to", "update", "hold_on", "allow"];
        table.refuse_all_but(&allowed, "an output without update = true")?;
        &keys::OUTPUT_RULE
    };
    let mut rules = rules::read(table, rule_kind, None, operator)?;
    rules::inherit_warnings(table, &mut rules)?;
    rules::inherit_rights(table, &mut rules)?;
    Ok(TenantOutput {
        to: located(&to, "to", prefix),
        update,
        rules,
    })
}

fn read_quotas(table: &Table<'_>, quotas: &mut Quotas) -> Result<()> {
    for (key, quota) in [
        ("max_runs", &mut quotas.runs),
        ("max_conversations", &mut quotas.conversations),
        ("max_freezes", &mut quotas.freezes),
        ("max_held_runs", &mut quotas.held_runs),
    ] {
        if let Some(item) = table.get(key) {
            *quota = item.integer()?;
        }
    }
    Ok(())
}

/// Lowers the tenant's limits, which are the server's until now.
fn read_run_limits(table: &Table<'_>, tenant: &mut TenantSpec) -> Result<()> {
    let mut own = tenant.limits;
    limits::read_run_limits(table, &mut own)?;
    if let Some(item) = table.get("ttl") {
        let Span(ttl) = item.quantity()?;
        if ttl.is_zero() {
            return Err(item.error("cannot be zero", "leave it out to use the server's --ttl"));
        }
        own.timeout = ttl;
        tenant.ttl = Some(ttl);
    }
    let limits = &mut tenant.limits;
    limits.timeout = limits.timeout.min(own.timeout);
    limits.outbox_bytes = limits.outbox_bytes.min(own.outbox_bytes);
    limits.outbox_objects = limits.outbox_objects.min(own.outbox_objects);
    limits.connections = limits.connections.min(own.connections);
    Ok(())
}
