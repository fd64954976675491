//! The settings of a run, and the flags that add to them. `read` fills them from a file or a request.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use s3diode_rules::Rule;
use s3diode_types::{Access, Context, Place, Result, resolve_path};

use crate::budget::Budget;
use crate::conversations::ConversationSettings;
use crate::limits::Limits;
use crate::sandbox::SandboxSettings;
use crate::stage::StageSpec;
use crate::table::TableVersion;

#[derive(Clone, Debug, Default)]
pub struct Config {
    pub inputs: Vec<InputSpec>,
    pub outputs: Vec<OutputSpec>,
    pub updates: Vec<OutputSpec>,
    pub stage: Option<StageSpec>,
    /// The globs of `--include`. They do not narrow an updated place, which is frozen whole. They
    /// only let in the files of secrets that they name, which would otherwise be left out.
    pub named_secrets: Vec<String>,
    pub sandbox: SandboxSettings,
    /// Only `serve --interpreter` uses these.
    pub conversations: ConversationSettings,
    pub mounts: Vec<PathBuf>,
    /// Each is `NAME` or `NAME=VALUE`. If a name is repeated, the last entry wins.
    pub variables: Vec<OsString>,
    pub limits: Limits,
    /// Each release is charged to all of these.
    pub budgets: Vec<Budget>,
    pub hold: bool,
    /// Whether the end of a conversation's connection releases to S3 too.
    pub release_on_close: bool,
    pub own_files: Vec<OwnFile>,
}

/// An input as it was typed.
#[derive(Clone, Debug)]
pub struct InputSpec {
    pub place: Place,
    /// How an error names the input.
    pub label: String,
    pub include: Vec<String>,
    /// The excludes that were given for this input alone.
    pub exclude: Vec<String>,
    /// The globs of `--exclude`, which other inputs have too.
    pub shared_exclude: Vec<String>,
    /// Set if only one snapshot of a table is frozen.
    pub table: Option<TableVersion>,
    pub access: Access,
}

/// An output or an updated place as it was typed.
#[derive(Clone, Debug)]
pub struct OutputSpec {
    pub place: Place,
    /// How an error names the output.
    pub label: String,
    pub overwrite: bool,
    /// Whether to release beside other objects although the code was misled about them.
    pub add: bool,
    pub rules: Vec<Rule>,
    pub access: Access,
}

/// A file of the operator's that no release may be able to replace.
#[derive(Clone, Debug)]
pub struct OwnFile {
    /// Absolute and without links.
    pub path: PathBuf,
    /// What a message calls the file, as in "the configuration".
    pub what: &'static str,
    /// A file that s3diode writes is left out of the inputs, or every run would change them.
    pub is_written: bool,
}

impl Config {
    pub fn add_input(&mut self, text: &str) -> Result<()> {
        self.push_input(text, None)
    }

    pub fn add_table(&mut self, text: &str, version: TableVersion) -> Result<()> {
        self.push_input(text, Some(version))
    }

    fn push_input(&mut self, text: &str, table: Option<TableVersion>) -> Result<()> {
        let place = text
            .parse::<Place>()
            .context(|| format!("cannot use the input {text}"))?;
        self.inputs.push(InputSpec {
            place,
            label: text.to_owned(),
            include: Vec::new(),
            exclude: Vec::new(),
            shared_exclude: Vec::new(),
            table,
            access: Access::default(),
        });
        Ok(())
    }

    pub fn add_output(&mut self, text: &str) -> Result<()> {
        let output =
            OutputSpec::of_flag(text).context(|| format!("cannot use the output {text}"))?;
        self.outputs.push(output);
        Ok(())
    }

    pub fn add_update(&mut self, text: &str) -> Result<()> {
        let update = OutputSpec::of_flag(text).context(|| format!("cannot update {text}"))?;
        self.updates.push(update);
        Ok(())
    }

    /// Keeps every output from containing the file at `path`.
    pub fn protect(&mut self, path: &Path, what: &'static str, is_written: bool) {
        if let Ok(path) = resolve_path(path) {
            self.own_files.push(OwnFile {
                path,
                what,
                is_written,
            });
        }
    }
}

impl InputSpec {
    /// Every exclude that applies to this input.
    pub fn all_excludes(&self) -> Vec<String> {
        [self.exclude.as_slice(), self.shared_exclude.as_slice()].concat()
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
