//! The rules of a run's destinations: where an object goes, and whether it may leave.
//!
//! A refusal is a sentence about the object, such as "it is in none of the outputs". `describe.rs` applies
//! these checks to a sealed outbox, and `preview.rs` to an open outbox. Nothing here sends a request.

use s3diode_config::Destination;
use s3diode_gateway::unsafe_name;
use s3diode_rules::{Content, Rule, RuleSet};
use s3diode_types::{Location, MAX_KEY_BYTES, Result, S3Url};

use crate::receipt::{Delete, Output, Violation};

const IN_NO_OUTPUT: &str = "it is in none of the outputs";

/// The destinations of one run, with their rules compiled.
pub struct Checker<'a> {
    destinations: &'a [Destination],
    /// The rules of each destination, in the same order.
    rules: Vec<RuleSet>,
}

/// Where an object goes.
pub struct Route<'a> {
    /// The index of the destination in the run's record.
    pub destination: usize,
    /// The object's name below the destination. It is empty if the destination is a single key.
    pub name: &'a str,
    /// The name that rules and globs are matched against. For a single key, that is the key's last part.
    pub rule_name: &'a str,
}

impl<'a> Checker<'a> {
    pub fn new(destinations: &'a [Destination]) -> Result<Self> {
        let mut rules = Vec::new();
        for to in destinations {
            rules.push(RuleSet::new(&to.rules)?);
        }
        Ok(Self {
            destinations,
            rules,
        })
    }

    /// Where the object that the code sees at `url` goes. `None` if it is in no destination.
    pub fn route<'u>(&self, url: &'u S3Url) -> Option<Route<'u>> {
        for (destination, to) in self.destinations.iter().enumerate() {
            let Some(name) = to.url.relative(url) else {
                continue;
            };
            let rule_name = if name.is_empty() {
                url.key.rsplit('/').next()?
            } else {
                name
            };
            return Some(Route {
                destination,
                name,
                rule_name,
            });
        }
        None
    }

    pub fn destination_of(&self, url: &S3Url) -> Option<&'a Destination> {
        let route = self.route(url)?;
        Some(self.destination(&route))
    }

    pub(super) fn destination(&self, route: &Route<'_>) -> &'a Destination {
        &self.destinations[route.destination]
    }

    /// The object's rule, if that rule gives its contents a type.
    pub(super) fn typed_rule(&self, route: &Route<'_>) -> Option<&Rule> {
        self.rules(route).typed_rule(route.rule_name)
    }

    fn rules(&self, route: &Route<'_>) -> &RuleSet {
        &self.rules[route.destination]
    }

    /// Whether a warning of this kind on an object holds the run.
    pub fn holds_on(&self, url: &S3Url, warning: &str) -> bool {
        let Some(route) = self.route(url) else {
            return false;
        };
        self.rules(&route).holds_on(route.rule_name, warning)
    }

    /// Checks an object's name and size, and returns what the rules require of its contents.
    pub(super) fn admit<'u>(
        &self,
        url: &'u S3Url,
        size: u64,
    ) -> Result<(Route<'u>, &Content), String> {
        let route = self.route(url).ok_or(IN_NO_OUTPUT)?;
        let to = self.destination(&route);
        // The real prefix can be longer than the prefix that the code sees.
        if let Location::S3(real) = &to.location
            && real.key.len() + route.name.len() > MAX_KEY_BYTES
        {
            return Err(format!(
                "its key at the destination would be over {MAX_KEY_BYTES} bytes"
            ));
        }
        // The gateway has refused unsafe names already, but a held outbox is a file that could have changed.
        if to.url.is_prefix()
            && let Some(why) = unsafe_name(route.name, to.is_folder())
        {
            return Err(why.to_owned());
        }
        let content = self.rules(&route).admit(route.rule_name, size)?;
        Ok((route, content))
    }

    /// Checks that the frozen object at `url` may be replaced.
    pub(super) fn admit_replacement(&self, url: &S3Url) -> Result<(), String> {
        let route = self.route(url).ok_or(IN_NO_OUTPUT)?;
        self.rules(&route).admit_replacement(route.rule_name)
    }

    /// Checks that the frozen object at `url` may be deleted. Nothing is ever deleted from an output.
    pub(super) fn admit_delete<'u>(&self, url: &'u S3Url) -> Result<Route<'u>, String> {
        let route = match self.route(url) {
            Some(route) if self.destination(&route).update => route,
            _ => return Err("it is in none of the updated places".to_owned()),
        };
        self.rules(&route).admit_delete(route.rule_name)?;
        Ok(route)
    }

    /// For each of these deletes, why the rules refuse it if they are all made together.
    pub fn refusals_of_deletes<'u>(
        &self,
        urls: impl Iterator<Item = &'u S3Url>,
    ) -> Vec<Option<String>> {
        let mut refusals = Vec::new();
        let mut tally = Tally::new(self);
        for (index, url) in urls.enumerate() {
            match self.admit_delete(url) {
                Ok(route) => {
                    tally.add(index, &route);
                    refusals.push(None);
                }
                Err(why) => refusals.push(Some(why)),
            }
        }
        tally.for_each_surplus(|index, why| {
            refusals[index] = Some(format!("it is one delete too many: {why}"));
        });
        refusals
    }

    /// What stands against releasing these outputs and deletes together, sorted by URL.
    pub fn violations(&self, outputs: &[&Output], deletes: &[&Delete]) -> Vec<Violation> {
        let mut violations = Vec::new();
        let mut refuse = |url: &S3Url, message: String| {
            let url = url.clone();
            violations.push(Violation { url, message });
        };

        let mut tally = Tally::new(self);
        for (index, output) in outputs.iter().enumerate() {
            match self.admit_described(output) {
                Ok(route) => tally.add(index, &route),
                Err(why) => refuse(&output.url, why),
            }
        }
        tally.for_each_surplus(|index, why| refuse(&outputs[index].url, why));

        let refusals = self.refusals_of_deletes(deletes.iter().map(|delete| &delete.url));
        for (delete, refusal) in deletes.iter().zip(refusals) {
            if let Some(why) = refusal {
                refuse(&delete.url, why);
            }
        }
        violations.sort_by(|left, right| left.url.cmp(&right.url));
        violations
    }

    /// Checks an output of the receipt again, without reading its contents.
    fn admit_described<'u>(&self, output: &'u Output) -> Result<Route<'u>, String> {
        if let Some(why) = &output.violation {
            return Err(why.clone());
        }
        let (route, content) = self.admit(&output.url, output.bytes)?;
        // The seal gives an output a format only once it has rewritten the output in that format.
        if content.format() != output.format.as_deref() {
            return Err("its contents were not checked".to_owned());
        }
        Ok(route)
    }
}

/// Collects objects that are each allowed, to find those beyond a rule's `max_count`.
pub(super) struct Tally<'a> {
    rules: &'a [RuleSet],
    /// For each destination, the caller's index and the rule name of each object.
    objects: Vec<Vec<(usize, &'a str)>>,
}

impl<'a> Tally<'a> {
    pub fn new(checker: &'a Checker<'_>) -> Self {
        Self {
            rules: &checker.rules,
            objects: vec![Vec::new(); checker.rules.len()],
        }
    }

    pub fn add(&mut self, index: usize, route: &Route<'a>) {
        self.objects[route.destination].push((index, route.rule_name));
    }

    /// Calls `refuse` with the index of each object that is one too many, and with the reason.
    pub fn for_each_surplus(self, mut refuse: impl FnMut(usize, String)) {
        for (rules, objects) in self.rules.iter().zip(self.objects) {
            let reasons = rules.surplus(objects.iter().map(|(_, name)| *name));
            for ((index, _), reason) in objects.into_iter().zip(reasons) {
                if let Some(why) = reason {
                    refuse(index, why);
                }
            }
        }
    }
}
