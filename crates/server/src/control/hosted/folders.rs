//! Keeping the local folders that a server's runs write to, or read, apart from what its interpreters use.
//!
//! Inputs need no such care. The code sees only their frozen copies, which are in the cache.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use s3diode_config::{Plan, resolve};
use s3diode_engine::Engine;
use s3diode_types::{Error, Location, Place, Result, RunId, resolve_path};

use super::interpreter::Interpreter;
use crate::control::settings::Settings;

/// The local places of all that one server runs.
#[derive(Debug, Default)]
pub struct Folders {
    written: Vec<Folder>,
    read: Vec<Folder>,
}

#[derive(Debug)]
struct Folder {
    /// Absolute and without links.
    path: PathBuf,
    /// `None` for a place of served runs.
    interpreter: Option<String>,
    /// What a message calls the folder.
    what: String,
}

impl Folders {
    pub fn of(
        engine: &Engine,
        settings: &Settings,
        interpreters: &BTreeMap<String, Arc<Interpreter>>,
    ) -> Result<Self> {
        let guarded = engine.guarded_paths();
        let mut folders = Self::default();
        for typed in &settings.allow_out {
            let (location, _url) = resolve(&typed.parse::<Place>()?, &guarded)?;
            folders
                .written
                .extend(Folder::at(location, None, "--allow-out"));
        }
        for typed in &settings.allow_in {
            let (location, _url) = resolve(&typed.parse::<Place>()?, &guarded)?;
            folders
                .read
                .extend(Folder::at(location, None, "--allow-in"));
        }
        // With one id for all plans, two outputs that have the same `{run}` template are equal.
        let id = RunId::generate()?;
        for (name, interpreter) in interpreters {
            let plan = Plan::new(&interpreter.config, None, &id, &guarded)?;
            for output in plan.destinations {
                folders
                    .written
                    .extend(Folder::at(output.location, Some(name), "an output"));
            }
            for input in plan.sources {
                folders
                    .read
                    .extend(Folder::at(input.location, Some(name), "an input"));
            }
        }
        Ok(folders)
    }

    /// Fails if a release could reach the interpreter's code or rules, or a freeze its work folders.
    pub fn check_apart_from(&self, interpreter: &Interpreter) -> Result<()> {
        let name = &interpreter.name;
        let config = &interpreter.config;

        // None of these is frozen, so a release would reach code that is running or is yet to start.
        let mut shown = interpreter.template.host_paths.clone();
        shown.extend(config.mounts.iter().cloned());
        shown.extend(config.sandbox.packages.clone());
        let role = format!("which the interpreter {name} shows to its code");
        for path in &shown {
            refuse_overlap(&self.written, path, &role)?;
        }
        for file in &config.own_files {
            refuse_overlap(
                &self.written,
                &file.path,
                &format!("which is {}", file.what),
            )?;
        }

        // A conversation's own plan has rules for its places in its project and its scratch folder.
        if let Some(project) = &config.sandbox.project {
            let role = format!("which is the project of the interpreter {name}");
            refuse_overlap(foreign(&self.written, name), project, &role)?;
        }
        if let Some(scratch) = &config.sandbox.scratch {
            let role = format!("where the interpreter {name} has its work folders");
            refuse_overlap(&self.written, scratch, &role)?;
            refuse_overlap(foreign(&self.read, name), scratch, &role)?;
        }
        Ok(())
    }
}

impl Folder {
    /// `None` for a place in S3.
    fn at(location: Location, interpreter: Option<&str>, kind: &str) -> Option<Self> {
        let Location::Folder(path) = location else {
            return None;
        };
        let what = match interpreter {
            Some(name) => format!("{kind} of the interpreter {name}"),
            None => format!("{kind} {}", path.display()),
        };
        Some(Self {
            path,
            interpreter: interpreter.map(str::to_owned),
            what,
        })
    }
}

/// The folders that are not within one of the named interpreter's own.
fn foreign<'a>(folders: &'a [Folder], name: &str) -> Vec<&'a Folder> {
    let mut others: Vec<&Folder> = folders.iter().collect();
    for own in folders {
        if own.interpreter.as_deref() == Some(name) {
            others.retain(|other| !other.path.starts_with(&own.path));
        }
    }
    others
}

fn refuse_overlap<'a>(
    folders: impl IntoIterator<Item = &'a Folder>,
    typed: &Path,
    role: &str,
) -> Result<()> {
    let real = resolve_path(typed)?;
    // A release could also replace a link on the way to the path.
    let mut steps = vec![real.clone()];
    for step in std::path::absolute(typed)?.ancestors() {
        if step.is_symlink()
            && let Some(parent) = step.parent()
        {
            steps.push(resolve_path(parent)?);
        }
    }
    for folder in folders {
        let is_reached = steps.iter().any(|step| step.starts_with(&folder.path));
        if is_reached || folder.path.starts_with(&real) {
            let message = format!("{} overlaps {}, {role}", folder.what, real.display());
            return Err(Error::invalid(message).help("give each of them a folder of its own"));
        }
    }
    Ok(())
}
