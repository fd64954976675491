//! What the rules would say of an outbox that is still open, so that the code can mend its outputs.
//!
//! This is only advice. The seal checks every object again, and decides.

use std::collections::HashMap;
use std::io;
use std::sync::{Mutex, PoisonError};

use s3diode_gateway::Gateway;
use s3diode_rules::{Fault, Rule};
use s3diode_types::{Context, Digest, Result, S3Url};

use super::check::{Checker, Route, Tally};
use super::typed::{Finding, TypedChecks};

/// What the last preview of a run found in its typed outputs. With this, a preview checks only the
/// outputs that have changed, and starts no checking process if none has.
#[derive(Debug, Default)]
pub struct Previewed(Mutex<Findings>);

type Findings = HashMap<Subject, Finding>;

/// All that a finding depends on. The path decides the rule.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Subject {
    path: String,
    etag: String,
    pixels_allowed: u64,
}

impl Checker<'_> {
    /// For each of these objects, given by URL and size, why the rules would refuse it as it is now.
    pub fn preview(
        &self,
        gateway: &Gateway,
        objects: &[(S3Url, u64)],
        previewed: &Previewed,
    ) -> Result<Vec<Option<String>>> {
        let mut findings = previewed.0.lock().unwrap_or_else(PoisonError::into_inner);
        let mut preview = Preview {
            checker: self,
            gateway,
            typed: TypedChecks::default(),
            earlier: std::mem::take(&mut *findings),
            findings: &mut findings,
        };
        let mut refusals = Vec::new();
        let mut tally = Tally::new(self);
        for (index, (url, size)) in objects.iter().enumerate() {
            match preview.admit(url, *size) {
                Ok(route) => {
                    tally.add(index, &route);
                    refusals.push(None);
                }
                Err(Fault::Invalid(why)) => refusals.push(Some(why)),
                Err(Fault::Io(cause)) => {
                    return Err(cause).context(|| format!("cannot check {url}"));
                }
            }
        }
        tally.for_each_surplus(|index, why| refusals[index] = Some(why));
        Ok(refusals)
    }
}

/// What one preview needs.
struct Preview<'a> {
    checker: &'a Checker<'a>,
    gateway: &'a Gateway,
    typed: TypedChecks<'a>,
    /// The findings of the last preview. Those that this preview does not use are forgotten.
    earlier: Findings,
    findings: &'a mut Findings,
}

impl<'a> Preview<'a> {
    fn admit<'u>(&mut self, url: &'u S3Url, size: u64) -> Result<Route<'u>, Fault> {
        let checker = self.checker;
        let (route, _) = checker.admit(url, size).map_err(Fault::Invalid)?;

        // Writing the frozen bytes again is no replacement. The object is hashed only if that matters.
        if let Some(frozen) = self.gateway.manifest().get(&url.path())
            && let Err(why) = checker.admit_replacement(url)
        {
            let is_unchanged = match self.gateway.open(url, 0..size) {
                Some(object) => Digest::of_reader(object)? == frozen.sha256,
                None => false,
            };
            if !is_unchanged {
                return Err(Fault::Invalid(why));
            }
        }

        if let Some(rule) = checker.typed_rule(&route)
            && let Some(why) = self.violation_of_contents(rule, url)?
        {
            return Err(Fault::Invalid(why));
        }
        Ok(route)
    }

    /// The code may change the object meanwhile. Its ETag then differs at the next preview.
    fn violation_of_contents(&mut self, rule: &'a Rule, url: &S3Url) -> io::Result<Option<String>> {
        let gateway = self.gateway;
        let Some(object) = gateway.open(url, 0..0) else {
            return Ok(None);
        };
        let size = object.size;
        let subject = Subject {
            path: url.path(),
            etag: object.etag,
            pixels_allowed: self.typed.pixels_for_one_image(),
        };
        let finding = match self.earlier.remove(&subject) {
            Some(finding) => {
                self.typed.count(&finding);
                finding
            }
            None => {
                let open = || match gateway.open(url, 0..size) {
                    Some(object) => Ok(object),
                    None => Err(io::ErrorKind::NotFound.into()),
                };
                // Rewriting an output is what checks it. The canonical form is not needed yet.
                match self.typed.check(rule, size, open, &mut io::sink()) {
                    Ok(finding) => finding,
                    Err(_) if gateway.open(url, 0..0).is_none() => return Ok(None),
                    Err(cause) => return Err(cause),
                }
            }
        };
        let violation = finding.violation.clone();
        self.findings.insert(subject, finding);
        Ok(violation)
    }
}
