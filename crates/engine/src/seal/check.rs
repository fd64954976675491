//! Judging a sealed outbox by its rules. Nothing here sends a request.

use std::io::{self, Write};
use std::path::Path;

use s3diode_gateway::{Gateway, unsafe_name};
use s3diode_rules::{Allowance, Content, Fault, RuleSet};
use s3diode_store::files::{self, Durability};
use s3diode_store::{Baseline, Original, SealedObject, SealedOutbox};
use s3diode_types::{Context, Digest, Error, Location, MAX_KEY_BYTES, Result, S3Url};

use super::metadata;
use crate::receipt::{Change, Delete, Output, Violation};
use crate::storage::canonical_path;
use crate::table_formats::misplaced_table;
use s3diode_config::Destination;

/// The outputs of one run, with their rules compiled.
pub struct Checker<'a> {
    destinations: &'a [Destination],
    rules: Vec<RuleSet>,
}

/// Where an object goes.
pub struct Route<'a> {
    pub destination: usize,
    /// Below the output, and so empty if that is one key.
    pub name: &'a str,
    /// The name that rules and globs are matched against.
    pub rule_name: &'a str,
}

impl<'a> Checker<'a> {
    pub fn new(destinations: &'a [Destination]) -> Result<Self> {
        Ok(Self {
            destinations,
            rules: destinations
                .iter()
                .map(|to| RuleSet::new(&to.rules))
                .collect::<Result<_>>()?,
        })
    }

    pub fn route<'u>(&self, url: &'u S3Url) -> Option<Route<'u>> {
        let (destination, name) = self
            .destinations
            .iter()
            .enumerate()
            .find_map(|(at, to)| Some((at, to.url.relative(url)?)))?;
        let rule_name = if name.is_empty() {
            url.key.rsplit('/').next()?
        } else {
            name
        };
        Some(Route {
            destination,
            name,
            rule_name,
        })
    }

    pub fn destination_of(&self, url: &S3Url) -> Option<&'a Destination> {
        self.route(url)
            .map(|route| &self.destinations[route.destination])
    }

    /// The gateway has refused unsafe names already, but a held outbox is a file that could have changed.
    fn admit<'u>(&self, url: &'u S3Url, size: u64) -> Result<(Route<'u>, &Content), String> {
        let route = self.route(url).ok_or("it is in none of the outputs")?;
        let to = &self.destinations[route.destination];
        if matches!(&to.location, Location::S3(url) if url.key.len() + route.name.len() > MAX_KEY_BYTES)
        {
            return Err(format!(
                "its key at the destination would be over {MAX_KEY_BYTES} bytes"
            ));
        } else if let Some(why) =
            unsafe_name(route.name, to.is_folder()).filter(|_| to.url.is_prefix())
        {
            return Err(why.to_owned());
        }
        let content = self.rules[route.destination].admit(route.rule_name, size)?;
        Ok((route, content))
    }

    /// Whether a warning of this kind on an object holds the run.
    pub fn holds_on(&self, url: &S3Url, warning: &str) -> bool {
        self.route(url)
            .is_some_and(|route| self.rules[route.destination].holds_on(route.rule_name, warning))
    }

    fn admit_replacement(&self, url: &S3Url) -> Result<(), String> {
        let route = self.route(url).ok_or("it is in none of the outputs")?;
        self.rules[route.destination].admit_replacement(route.rule_name)
    }

    fn admit_delete<'u>(&self, url: &'u S3Url) -> Result<Route<'u>, String> {
        let route = self
            .route(url)
            .filter(|route| self.destinations[route.destination].update);
        let route = route.ok_or("it is in none of the updated places")?;
        self.rules[route.destination].admit_delete(route.rule_name)?;
        Ok(route)
    }

    /// Describes each object as it would leave, and puts the canonical forms beside the outbox.
    pub fn outputs(
        &self,
        sealed: &SealedOutbox,
        baseline: &Baseline,
        outbox: &Path,
    ) -> Result<Vec<Output>> {
        let mut allowance = Allowance::default();
        let encodings = metadata::FrozenEncodings::of(baseline);
        let describe = |(index, object): (usize, &SealedObject)| {
            let destination = self
                .route(&object.url)
                .map(|to| self.destinations[to.destination].location.describe(to.name));
            let mut output = Output::new(object, destination);
            match self.admit(&object.url, object.size) {
                Err(why) => output.violation = Some(why),
                Ok((_, Content::Bytes)) => {}
                Ok((route, content)) => {
                    let rules = &self.rules[route.destination];
                    let rewrite = |to: &mut dyn Write| {
                        rules.rewrite(route.rule_name, sealed.read(object), to, &mut allowance)
                    };
                    let kept = keep(&canonical_path(outbox, index), rewrite);
                    match kept.context(|| format!("cannot check {}", object.url))? {
                        Err(why) => output.violation = Some(why),
                        Ok(leaving) => {
                            ((output.bytes, output.sha256), output.format) =
                                (leaving, content.format().map(Into::into))
                        }
                    }
                }
            }
            if let Some(to) = self.destination_of(&object.url) {
                let original = baseline.objects.get(&object.url.path());
                metadata::describe(&mut output, object, to, original, &encodings);
                output.change = to.update.then(|| change(&output, original));
            }
            if output.change == Some(Change::Replaced) && output.violation.is_none() {
                output.violation = self.admit_replacement(&object.url).err();
            }
            if output.violation.is_none() {
                output.violation = misplaced_table(&object.url, sealed.read(object));
            }
            Ok(output)
        };
        sealed.objects().iter().enumerate().map(describe).collect()
    }

    pub fn deletes(&self, sealed: &SealedOutbox, baseline: &Baseline) -> Result<Vec<Delete>> {
        let mut deletes = Vec::new();
        for path in sealed.deleted() {
            let url = S3Url::from_path(path)?;
            let lost = || {
                Error::damaged(format!("the run deletes {url}, which it did not freeze"))
                    .help("discard the run")
            };
            let original = baseline.objects.get(path).ok_or_else(lost)?;
            let route = self.route(&url).ok_or_else(lost)?;
            let to = &self.destinations[route.destination];
            // Rules are written for objects. Under them a directory marker stays, which no reader minds.
            if url.is_prefix() && !to.rules.is_empty() {
                continue;
            }
            deletes.push(Delete {
                destination: to.location.describe(route.name),
                bytes: original.size,
                released: false,
                violation: self.admit_delete(&url).err(),
                maybe_released: false,
                attempted: false,
                url,
            });
        }
        Ok(deletes)
    }

    /// For each of these deletes together, why the rules refuse it.
    pub fn refusals_of_deletes<'u>(
        &self,
        urls: impl Iterator<Item = &'u S3Url>,
    ) -> Vec<Option<String>> {
        let mut refusals = Vec::new();
        let mut admitted = vec![Vec::new(); self.rules.len()];
        for url in urls {
            match self.admit_delete(url) {
                Ok(route) => {
                    admitted[route.destination].push((refusals.len(), route.rule_name));
                    refusals.push(None);
                }
                Err(why) => refusals.push(Some(why)),
            }
        }
        for (rules, deletes) in self.rules.iter().zip(admitted) {
            let surplus = rules.surplus(deletes.iter().map(|(_, name)| *name));
            for ((index, _), why) in deletes.iter().zip(surplus) {
                refusals[*index] = why.map(|why| format!("it is one delete too many: {why}"));
            }
        }
        refusals
    }

    /// For each object of an outbox that is still open, why the rules would refuse it as it is now.
    pub fn preview(
        &self,
        gateway: &Gateway,
        objects: &[(S3Url, u64)],
    ) -> Result<Vec<Option<String>>> {
        let mut allowance = Allowance::default();
        let mut judge = |url: &S3Url, size| {
            let (route, content) = self.admit(url, size).map_err(Fault::Invalid)?;
            if let Some(frozen) = gateway.manifest().get(&url.path())
                && let Err(why) = self.admit_replacement(url)
                && gateway
                    .open(url, 0..size)
                    .map(Digest::of_reader)
                    .transpose()
                    .map_err(Fault::Io)?
                    != Some(frozen.sha256)
            {
                return Err(Fault::Invalid(why));
            }
            let object = gateway
                .open(url, 0..size)
                .filter(|_| *content != Content::Bytes);
            let rules = &self.rules[route.destination];
            object.map_or(Ok(()), |object| {
                rules.rewrite(route.rule_name, object, io::sink(), &mut allowance)
            })
        };
        let (mut refusals, mut admitted) = (Vec::new(), vec![Vec::new(); self.rules.len()]);
        for (url, size) in objects {
            refusals.push(match judge(url, *size) {
                Err(Fault::Io(cause)) => {
                    return Err(cause).context(|| format!("cannot check {url}"));
                }
                Err(Fault::Invalid(why)) => Some(why),
                Ok(()) => {
                    self.route(url).inspect(|to| {
                        admitted[to.destination].push((refusals.len(), to.rule_name))
                    });
                    None
                }
            });
        }
        for (rules, objects) in self.rules.iter().zip(admitted) {
            let surplus = rules.surplus(objects.iter().map(|(_, name)| *name));
            objects
                .iter()
                .zip(surplus)
                .for_each(|((index, _), why)| refusals[*index] = why);
        }
        Ok(refusals)
    }

    /// What stands against releasing these outputs and deletes together.
    pub fn violations(&self, outputs: &[&Output], deletes: &[&Delete]) -> Vec<Violation> {
        let (mut violations, mut admitted) = (Vec::new(), vec![Vec::new(); self.rules.len()]);
        for Output {
            url,
            bytes,
            format,
            violation,
            ..
        } in outputs
        {
            match violation
                .clone()
                .map_or_else(|| self.admit(url, *bytes), Err)
            {
                Ok((route, content)) if content.format() == format.as_deref() => {
                    admitted[route.destination].push((url, route.rule_name));
                }
                Ok(_) => violations.push(Violation {
                    url: url.clone(),
                    message: "its contents were not checked".into(),
                }),
                Err(message) => violations.push(Violation {
                    url: url.clone(),
                    message,
                }),
            }
        }
        for (rules, objects) in self.rules.iter().zip(admitted) {
            let surplus = rules
                .surplus(objects.iter().map(|(_, name)| *name))
                .into_iter()
                .zip(objects);
            violations.extend(surplus.filter_map(|(why, (url, _))| {
                Some(Violation {
                    url: url.clone(),
                    message: why?,
                })
            }));
        }
        let refusals = self.refusals_of_deletes(deletes.iter().map(|delete| &delete.url));
        for (delete, refusal) in deletes.iter().zip(refusals) {
            if let Some(message) = refusal {
                violations.push(Violation {
                    url: delete.url.clone(),
                    message,
                });
            }
        }
        violations.sort_by(|a, b| a.url.cmp(&b.url));
        violations
    }
}

fn change(output: &Output, original: Option<&Original>) -> Change {
    match original {
        None => Change::Added,
        Some(old)
            if old.sha256 == output.sha256 && old.content_encoding == output.content_encoding =>
        {
            Change::Unchanged
        }
        Some(_) => Change::Replaced,
    }
}

/// The size and hash of what `rewrite` has put at `path`, or why the object is invalid.
fn keep(
    path: &Path,
    rewrite: impl FnOnce(&mut dyn Write) -> Result<(), Fault>,
) -> io::Result<Result<(u64, Digest), String>> {
    let mut invalid = None;
    let written = files::replace(path, Durability::Synced, |out| match rewrite(out) {
        Ok(()) => Ok(()),
        Err(Fault::Io(cause)) => Err(cause),
        Err(Fault::Invalid(why)) => {
            invalid = Some(why);
            Err(io::ErrorKind::InvalidData.into())
        }
    });
    if let Some(why) = invalid {
        return Ok(Err(why));
    }
    let file = written.and_then(|()| std::fs::File::open(path))?;
    Ok(Ok((file.metadata()?.len(), Digest::of_reader(file)?)))
}
