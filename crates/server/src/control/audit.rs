//! The audit log: which tenant did what to which run.
//!
//! An entry has no field for an output's name, size or digest, nor for an error's message. The code
//! chooses those, and could write to the log's readers with them.

use s3diode_engine::served::ReleaseRequest;
use s3diode_types::{Result, RunId};
use serde_json::json;
use tracing::info;

/// One request of a tenant, which is logged once its result is known.
#[derive(Clone, Copy, Debug)]
pub struct Entry<'a> {
    action: &'static str,
    tenant: &'a str,
    owner: Option<&'a str>,
    run: Option<&'a RunId>,
    freeze: Option<&'a str>,
    release: Option<ReleaseOptions>,
}

#[derive(Clone, Copy, Debug)]
struct ReleaseOptions {
    reviewed: bool,
    partial: bool,
    overwrite: bool,
    add: bool,
}

impl<'a> Entry<'a> {
    /// docs/tenants.md lists the actions.
    pub fn new(action: &'static str, tenant: &'a str) -> Self {
        Self {
            action,
            tenant,
            owner: None,
            run: None,
            freeze: None,
            release: None,
        }
    }

    pub fn of_run(mut self, run: &'a RunId, owner: &'a str) -> Self {
        self.run = Some(run);
        self.owner = Some(owner);
        self
    }

    pub fn of_freeze(mut self, freeze: &'a str, owner: &'a str) -> Self {
        self.freeze = Some(freeze);
        self.owner = Some(owner);
        self
    }

    pub fn with_options(mut self, request: &ReleaseRequest) -> Self {
        self.release = Some(ReleaseOptions {
            reviewed: request.expect.is_some(),
            partial: request.only.is_some() || request.exactly.is_some(),
            overwrite: request.overwrite,
            add: request.add,
        });
        self
    }

    /// Logs `ok`, or the code of the error.
    pub fn log<T>(&self, result: &Result<T>) {
        match result {
            Ok(_) => self.write("ok"),
            Err(error) => self.write(json!(error.kind).as_str().unwrap_or_default()),
        }
    }

    /// For an action whose effects would outlast a crash in its middle.
    pub fn log_begun(&self) {
        self.write("begun");
    }

    fn write(&self, result: &str) {
        info!(
            action = self.action,
            tenant = self.tenant,
            owner = self.owner,
            run = self.run.map(RunId::as_str),
            freeze = self.freeze,
            result,
            reviewed = self.release.map(|options| options.reviewed),
            partial = self.release.map(|options| options.partial),
            overwrite = self.release.map(|options| options.overwrite),
            add = self.release.map(|options| options.add),
            "audit"
        );
    }
}

/// Logs the creation of a run or a conversation, or the failure of that creation.
pub fn log_creation(tenant: &str, created: &Result<RunId>) {
    let mut entry = Entry::new("create", tenant);
    if let Ok(run) = created {
        entry = entry.of_run(run, tenant);
    }
    entry.log(created);
}
