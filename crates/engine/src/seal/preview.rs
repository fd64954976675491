//! What the rules would say of an outbox that is still open, so that the code can mend its outputs.
//!
//! This is only advice. The seal checks every object again, and decides.

use std::io;

use s3diode_gateway::Gateway;
use s3diode_rules::{Allowance, Content, Fault};
use s3diode_types::{Context, Digest, Result, S3Url};

use super::check::{Checker, Route, Tally};

impl Checker<'_> {
    /// For each of these objects, given by URL and size, why the rules would refuse it as it is now.
    pub fn preview(
        &self,
        gateway: &Gateway,
        objects: &[(S3Url, u64)],
    ) -> Result<Vec<Option<String>>> {
        let mut allowance = Allowance::default();
        let mut refusals = Vec::new();
        let mut tally = Tally::new(self);
        for (index, (url, size)) in objects.iter().enumerate() {
            match preview_object(self, gateway, url, *size, &mut allowance) {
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

fn preview_object<'u>(
    checker: &Checker<'_>,
    gateway: &Gateway,
    url: &'u S3Url,
    size: u64,
    allowance: &mut Allowance,
) -> Result<Route<'u>, Fault> {
    let (route, content) = checker.admit(url, size).map_err(Fault::Invalid)?;

    // Writing the frozen bytes again is no replacement. The object is hashed only if that matters.
    if let Some(frozen) = gateway.manifest().get(&url.path())
        && let Err(why) = checker.admit_replacement(url)
    {
        let is_unchanged = match gateway.open(url, 0..size) {
            Some(object) => Digest::of_reader(object).map_err(Fault::Io)? == frozen.sha256,
            None => false,
        };
        if !is_unchanged {
            return Err(Fault::Invalid(why));
        }
    }

    // Rewriting a typed output is what checks its contents. The canonical form is not needed yet.
    if let Some(object) = gateway.open(url, 0..size)
        && *content != Content::Bytes
    {
        let rules = checker.rules(&route);
        rules.rewrite(route.rule_name, object, io::sink(), allowance)?;
    }
    Ok(route)
}
