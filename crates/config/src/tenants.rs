//! The tenants of `serve`, as the operator's file describes them. `read/tenants.rs` reads that file.

use std::path::PathBuf;
use std::time::Duration;

use s3diode_rules::Rule;
use s3diode_types::{Error, S3Url};

use crate::budget::Budget;
use crate::limits::Limits;

/// The tenant of `--token-file`, which may do everything. The file cannot define it.
pub const DEFAULT_TENANT: &str = "default";

/// The contents of the file of `--tenants`.
#[derive(Debug)]
pub struct TenantsFile {
    pub tenants: Vec<TenantSpec>,
    /// The schemas that the tenants' rules were read from.
    pub schema_files: Vec<PathBuf>,
}

/// One `[[tenant]]`.
#[derive(Debug)]
pub struct TenantSpec {
    pub name: String,
    pub token_file: Located<PathBuf>,
    pub rights: Vec<Right>,
    /// The other tenants whose runs this tenant sees. It is empty if the tenant has the right to run.
    pub reviews: Vec<String>,
    pub interpreters: Vec<Located<String>>,
    pub inputs: Vec<Located<S3Url>>,
    pub outputs: Vec<TenantOutput>,
    /// Whether every run needs a review.
    pub hold: bool,
    pub overwrite: bool,
    pub add: bool,
    pub kms_keys: Vec<String>,
    pub budget: Option<Budget>,
    pub quotas: Quotas,
    /// The limits of each served run, which are never above the server's.
    pub limits: Limits,
    /// The tenant's own `ttl`, which also limits the lifetime of its conversations.
    pub ttl: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Right {
    /// Creating runs, running code in them, and sealing them.
    Run,
    /// Reading the outputs of held runs, and vouching for a review by naming the digest.
    Review,
    Release,
}

/// One `[[tenant.output]]`.
#[derive(Debug)]
pub struct TenantOutput {
    /// The prefix, as a request names it.
    pub to: Located<S3Url>,
    pub update: bool,
    /// The required rules, with the output's own `hold_on`, `replace` and `delete` in each.
    pub rules: Vec<Rule>,
}

/// How many things of each kind a tenant may have on one replica.
#[derive(Clone, Copy, Debug)]
pub struct Quotas {
    pub runs: usize,
    pub conversations: usize,
    pub freezes: usize,
    /// Open runs and conversations count too, since nothing can keep them from becoming held.
    pub held_runs: usize,
}

/// A value that only the server can check, with its line for the error.
#[derive(Debug)]
pub struct Located<T> {
    pub value: T,
    pub(crate) position: String,
}

impl<T> Located<T> {
    /// Puts the file, the line and the key in front of an error about this value.
    pub fn locate(&self, error: Error) -> Error {
        error.within(&self.position)
    }
}

impl Right {
    /// The right's name in the file.
    pub fn name(self) -> &'static str {
        match self {
            Self::Run => "run",
            Self::Review => "review",
            Self::Release => "release",
        }
    }
}

impl Default for Quotas {
    fn default() -> Self {
        Self {
            runs: 20,
            conversations: 20,
            freezes: 20,
            held_runs: 200,
        }
    }
}
