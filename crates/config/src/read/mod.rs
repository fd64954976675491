//! What the operator asks of a run, from a file and from flags.

mod json;
mod request;
mod rules;
mod table;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use s3diode_rules::Rule;
use s3diode_types::secret::may_be_secret;
use s3diode_types::{
    Access, Context, Error, Location, Place, Result, Size, Span, is_account_id, resolve_path, text,
};
use serde_json::{Map, Value};

use self::table::{Item, Source, Table};
use crate::Limits;

const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_REQUEST_PLACES: usize = 1000;

const TOP: &[&str] = &[
    "version",
    "hold",
    "release_on_close",
    "mounts",
    "env",
    "limits",
    "input",
    "output",
    "update",
];
const LIMITS: &[&str] = &[
    "timeout",
    "max_outbox_size",
    "max_outbox_objects",
    "max_work_size",
    "max_connections",
    "max_processes",
    "max_memory",
    "max_in_files",
];
const INPUT: &[&str] = &[
    "from",
    "as",
    "include",
    "profile",
    "region",
    "endpoint",
    "expected_owner",
];
const OUTPUT: &[&str] = &[
    "to",
    "as",
    "overwrite",
    "add",
    "hold_on",
    "allow",
    "profile",
    "region",
    "endpoint",
    "expected_owner",
    "kms_key",
];
const UPDATE: &[&str] = &[
    "to",
    "as",
    "overwrite",
    "add",
    "replace",
    "delete",
    "hold_on",
    "allow",
    "profile",
    "region",
    "endpoint",
    "expected_owner",
    "kms_key",
];
/// Each kind of table, as it is written, with its keys.
const TABLES: [(&str, &[&str]); 8] = [
    ("the top of the file", TOP),
    ("[limits]", LIMITS),
    ("[[input]]", INPUT),
    ("[[output]]", OUTPUT),
    ("[[output.allow]]", rules::RULE),
    ("a column", rules::COLUMN),
    ("[[update]]", UPDATE),
    ("[[update.allow]]", rules::UPDATE_RULE),
];

#[derive(Clone, Debug, Default)]
pub struct Config {
    pub inputs: Vec<InputSpec>,
    pub outputs: Vec<OutputSpec>,
    pub updates: Vec<OutputSpec>,
    /// The globs of `--include`. An update is frozen whole, and takes from them only the files of secrets that they name.
    pub named_secrets: Vec<String>,
    pub mounts: Vec<PathBuf>,
    /// Each is `NAME` or `NAME=VALUE`, and a later one wins.
    pub variables: Vec<OsString>,
    pub limits: Limits,
    pub hold: bool,
    /// The end of a conversation's connection releases to S3 too.
    pub release_on_close: bool,
    pub own_files: Vec<OwnFile>,
}

#[derive(Clone, Debug)]
pub struct InputSpec {
    pub place: Place,
    /// How an error names it.
    pub label: String,
    pub include: Vec<String>,
    pub access: Access,
}

#[derive(Clone, Debug)]
pub struct OutputSpec {
    pub place: Place,
    pub label: String,
    pub overwrite: bool,
    /// Release beside other objects although the code was misled about them.
    pub add: bool,
    pub rules: Vec<Rule>,
    pub access: Access,
}

/// A file of the operator's that no release may be able to replace.
#[derive(Clone, Debug)]
pub struct OwnFile {
    /// Absolute and without links.
    pub path: PathBuf,
    pub what: &'static str,
    /// If s3diode writes it, it is left out of the inputs, which it would otherwise keep changing.
    pub is_written: bool,
}

impl Config {
    pub fn load(path: &Path) -> Result<Self> {
        let mut config = Self::default();
        let text = config.read(path, "the configuration")?;
        config.fill(&Source {
            path,
            text: &text,
            request: None,
        })
    }

    /// The same as JSON, without anything of the host's, and within these limits.
    pub fn of_request(body: &Map<String, Value>, most: Limits) -> Result<Self> {
        request::check_keys(body)?;
        let json::Translated { text, lines } = json::Translated::of(body);
        if ["input", "output", "update"].iter().any(|key| {
            body.get(*key)
                .and_then(Value::as_array)
                .is_some_and(|all| all.len() > MAX_REQUEST_PLACES)
        }) {
            return Err(Error::new(format!(
                "a request has at most {MAX_REQUEST_PLACES} inputs, and as many outputs and updates"
            ))
            .help("name prefixes, and narrow them with include"));
        }
        let source = Source {
            path: Path::new(""),
            text: &text,
            request: Some(&lines),
        };
        let config = Self {
            limits: most,
            ..Self::default()
        }
        .fill(&source)?;
        let Limits {
            timeout,
            outbox_bytes,
            outbox_objects,
            connections,
            ..
        } = config.limits;
        let above = [
            (
                timeout > most.timeout,
                "ttl",
                Span(most.timeout).to_string(),
            ),
            (
                outbox_bytes > most.outbox_bytes,
                "max_outbox_size",
                Size(most.outbox_bytes).to_string(),
            ),
            (
                outbox_objects > most.outbox_objects,
                "max_outbox_objects",
                most.outbox_objects.to_string(),
            ),
            (
                connections > most.connections,
                "max_connections",
                most.connections.to_string(),
            ),
        ];
        match above.into_iter().find(|(is_above, ..)| *is_above) {
            Some((_, name, most)) => Err(Error::new(format!(
                "{name} is above this server's limit of {most}"
            ))
            .help(format!(
                "ask for less, or start the server with a larger --{}",
                name.replace('_', "-")
            ))),
            None => Ok(config),
        }
    }

    fn fill(self, source: &Source<'_>) -> Result<Self> {
        let (mut config, document) = (self, source.parse()?);
        let top = Table::top(source, &document)?;

        if let Some(version) = top
            .get("version")
            .filter(|version| version.integer::<u32>() != Ok(1))
        {
            return Err(version.error(
                "is not 1",
                "a newer s3diode may read this file; upgrade this one",
            ));
        }
        config.hold = top.optional("hold", Item::boolean)?.unwrap_or(false);
        config.release_on_close = top
            .optional("release_on_close", Item::boolean)?
            .unwrap_or(false);
        config.mounts = top.list(
            "mounts",
            |mount| Ok(source.beside(mount.string()?.as_ref())),
        )?;
        config.variables = top.optional("env", variables)?.unwrap_or_default();
        config.limits = top
            .optional("limits", |item| limits(&item.table(LIMITS)?, config.limits))?
            .unwrap_or(config.limits);
        config.inputs = top.list("input", |item| {
            let table = item.table(INPUT)?;
            let (place, label, access) = place(&table, "from", source)?;
            let include = table.list("include", |glob| {
                glob.checked(|text| s3diode_rules::glob(text).map(|_| text.to_owned()))
            })?;
            if let Some(empty) = table.get("include").filter(|_| include.is_empty()) {
                return Err(empty.error(
                    "is empty",
                    "name a glob, or leave it out to take everything",
                ));
            }
            Ok(InputSpec {
                place,
                label,
                include,
                access,
            })
        })?;
        config.outputs = top.list("output", |item| {
            config.output(&item.table(OUTPUT)?, rules::RULE)
        })?;
        config.updates = top.list("update", |item| {
            let table = item.table(UPDATE)?;
            let mut update = config.output(&table, rules::UPDATE_RULE)?;
            rules::inherit_rights(&table, &mut update.rules)?;
            Ok(update)
        })?;
        Ok(config)
    }

    fn output(&mut self, table: &Table<'_>, rule_keys: &[&str]) -> Result<OutputSpec> {
        let (place, label, access) = place(table, "to", table.source)?;
        let overwrite = table.optional("overwrite", Item::boolean)?.unwrap_or(false);
        let add = table.optional("add", Item::boolean)?.unwrap_or(false);
        let key = match &place.location {
            Location::S3(real) if !real.is_prefix() => Some(
                place
                    .alias
                    .as_ref()
                    .filter(|alias| !alias.is_prefix())
                    .unwrap_or(real),
            ),
            _ => None,
        };
        let mut rules = rules::read(
            table,
            rule_keys,
            key.and_then(|url| url.key.rsplit('/').next()),
            self,
        )?;
        rules::inherit_warnings(table, &mut rules)?;
        Ok(OutputSpec {
            place,
            label,
            overwrite,
            add,
            rules,
            access,
        })
    }

    pub fn add_input(&mut self, text: &str) -> Result<()> {
        let place = text
            .parse::<Place>()
            .context(|| format!("cannot use the input {text}"))?;
        self.inputs.push(InputSpec {
            place,
            label: text.to_owned(),
            include: Vec::new(),
            access: Access::default(),
        });
        Ok(())
    }

    pub fn add_output(&mut self, text: &str) -> Result<()> {
        self.outputs
            .push(OutputSpec::of_flag(text).context(|| format!("cannot use the output {text}"))?);
        Ok(())
    }

    pub fn add_update(&mut self, text: &str) -> Result<()> {
        self.updates
            .push(OutputSpec::of_flag(text).context(|| format!("cannot update {text}"))?);
        Ok(())
    }

    /// Narrows every input that has no globs of its own.
    pub fn include(&mut self, globs: &[String]) -> Result<()> {
        let open = Vec::from_iter(
            self.inputs
                .iter_mut()
                .filter(|input| input.include.is_empty()),
        );
        let names_secrets = globs.iter().any(|glob| glob.split('/').any(may_be_secret));
        let is_for_an_update = names_secrets && !self.updates.is_empty();
        if open.is_empty() && !globs.is_empty() && !is_for_an_update {
            return Err(Error::new("--include has no input to choose from")
                .help("it applies to each --in, and to each [[input]] that has no include"));
        }
        open.into_iter()
            .for_each(|input| input.include = globs.to_vec());
        self.named_secrets = globs.to_vec();
        Ok(())
    }

    pub fn protect(&mut self, path: &Path, what: &'static str, is_written: bool) {
        self.own_files
            .extend(resolve_path(path).ok().map(|path| OwnFile {
                path,
                what,
                is_written,
            }));
    }

    fn read(&mut self, path: &Path, what: &'static str) -> Result<String> {
        self.protect(path, what, false);
        text::read_file(path, MAX_FILE_BYTES)
            .context(|| format!("cannot read {what} {}", path.display()))
    }
}

impl OutputSpec {
    fn of_flag(text: &str) -> Result<Self> {
        Ok(Self {
            place: text.parse()?,
            label: text.to_owned(),
            overwrite: false,
            add: false,
            rules: Vec::new(),
            access: Access::default(),
        })
    }
}

fn place(table: &Table<'_>, key: &str, source: &Source<'_>) -> Result<(Place, String, Access)> {
    let item = table.required(key)?;
    let mut place: Place = item.checked(str::parse)?;
    if let Some(alias) = table.get("as")
        && place.alias.replace(alias.checked(str::parse)?).is_some()
    {
        return Err(alias.error(
            "is given twice",
            format!("take the ::s3:// part out of {key}"),
        ));
    }
    let is_bucket = matches!(place.location, Location::S3(_));
    let setting = |name, is_valid: &dyn Fn(&str) -> bool, like: &str| {
        table.optional(name, |item| match item.string() {
            _ if !is_bucket => Err(item.error("has no meaning for a local folder", "leave it out")),
            Ok(text) if is_valid(text) && !text.contains(char::is_control) => Ok(text.to_owned()),
            _ => Err(item.error("is not valid", format!("write it like {name} = \"{like}\""))),
        })
    };
    let is_word = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_graphic());
    // It becomes part of a host name.
    let is_region = |text: &str| {
        is_word(text)
            && (source.request.is_none()
                || text
                    .bytes()
                    .all(|byte| byte.is_ascii_alphanumeric() || byte == b'-'))
    };
    let is_server = |text: &str| {
        let rest = text
            .strip_prefix("https://")
            .or(text.strip_prefix("http://"));
        rest.is_some_and(|rest| !rest.is_empty() && !rest.contains(['@', ' ', '?']))
    };
    let access = Access {
        profile: setting("profile", &|text| !text.is_empty(), "dev")?,
        region: setting("region", &is_region, "eu-west-1")?
            .map(|region| region.to_ascii_lowercase()),
        endpoint: setting("endpoint", &is_server, "https://s3.example.com")?,
        expected_owner: setting("expected_owner", &is_account_id, "111122223333")?,
        kms_key: setting("kms_key", &is_word, "alias/results")?,
    };
    if let Location::Folder(path) = &mut place.location {
        *path = source.beside(path);
    }
    Ok((
        place,
        format!("{} ({})", item.string()?, item.position()),
        access,
    ))
}

/// A list like that of `--env`, or a table of values.
fn variables(item: &Item<'_>) -> Result<Vec<OsString>> {
    let Some(members) = item.members() else {
        return item.each(|entry| Ok(entry.string()?.into()));
    };
    members
        .iter()
        .map(|value| Ok(format!("{}={}", value.key(), value.string()?).into()))
        .collect()
}

fn limits(table: &Table<'_>, defaults: Limits) -> Result<Limits> {
    let positive = |item: &Item<'_>, value: u64| match value {
        0 => Err(item.error("cannot be zero", "to lift a limit, give a large value")),
        value => Ok(value),
    };
    let size = |key| table.optional(key, |item| positive(item, item.quantity::<Size>()?.0));
    let count = |key| table.optional(key, |item| positive(item, item.integer::<u32>()?.into()));
    let timeout = table.optional("timeout", |item| {
        let Span(time) = item.quantity()?;
        positive(item, (!time.is_zero()).into()).map(|_| time)
    });
    Ok(Limits {
        timeout: timeout?.unwrap_or(defaults.timeout),
        outbox_bytes: table
            .optional("max_outbox_size", Item::quantity)?
            .map_or(defaults.outbox_bytes, |Size(bytes)| bytes),
        outbox_objects: table
            .optional("max_outbox_objects", Item::integer)?
            .unwrap_or(defaults.outbox_objects),
        work_bytes: size("max_work_size")?.unwrap_or(defaults.work_bytes),
        connections: count("max_connections")?.map_or(defaults.connections, |most| most as usize),
        processes: count("max_processes")?.unwrap_or(defaults.processes),
        memory_bytes: size("max_memory")?.unwrap_or(defaults.memory_bytes),
        in_files: table
            .optional("max_in_files", Item::integer)?
            .or(defaults.in_files),
    })
}

#[cfg(test)]
mod tests;
