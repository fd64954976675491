//! What surveys found, with the best evidence for each thing.

use std::collections::{BTreeMap, BTreeSet};

use crate::report::{Cited, Evidence, ReadScope};
use crate::{Capability, OtherGrant, Owner, Primitive, ReadWritePrefix, Who};

#[derive(Clone, Debug, Default)]
pub struct Findings {
    capabilities: BTreeMap<(Who, Owner, Primitive), Finding>,
    other_grants: BTreeMap<(Who, &'static str), Finding>,
    /// An example object for each caller and each prefix that the caller can both read and write.
    pub(super) prefixes: BTreeMap<(Who, String), String>,
    pub read_scope: ReadScope,
    /// What could not be surveyed.
    pub doubts: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Topic {
    Capability(Who, Owner, Primitive),
    OtherGrant(Who, &'static str),
}

/// Which witness to prefer, by the order of the fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    /// The action can carry a message, which a read of something fixed cannot.
    pub carries: bool,
    pub is_certain: bool,
    pub is_known: bool,
    pub is_plain: bool,
}

#[derive(Clone, Debug)]
struct Finding {
    rank: Rank,
    evidence: Evidence,
    /// The allowed actions, each with whether it is allowed for certain.
    actions: BTreeMap<String, bool>,
}

impl Findings {
    /// Records an allowed action. Evidence is costly, so it is made only if it ranks best so far.
    pub(super) fn add(
        &mut self,
        topic: Topic,
        action: Option<&str>,
        rank: Rank,
        evidence: impl Fn() -> Evidence,
    ) {
        let new = || Finding {
            rank,
            evidence: evidence(),
            actions: BTreeMap::new(),
        };
        let finding = match topic {
            Topic::Capability(who, owner, primitive) => self
                .capabilities
                .entry((who, owner, primitive))
                .or_insert_with(new),
            Topic::OtherGrant(who, family) => {
                self.other_grants.entry((who, family)).or_insert_with(new)
            }
        };
        if rank > finding.rank {
            finding.rank = rank;
            finding.evidence = evidence();
        }
        if let Some(action) = action {
            *finding.actions.entry(action.to_owned()).or_default() |= rank.is_certain;
        }
    }

    pub fn absorb(&mut self, other: Self) {
        fn merge<K: Ord>(ours: &mut BTreeMap<K, Finding>, theirs: BTreeMap<K, Finding>) {
            for (key, mut finding) in theirs {
                if let Some(mut other) = ours.remove(&key) {
                    if other.rank >= finding.rank {
                        std::mem::swap(&mut finding, &mut other);
                    }
                    for (name, is_certain) in other.actions {
                        *finding.actions.entry(name).or_default() |= is_certain;
                    }
                }
                ours.insert(key, finding);
            }
        }
        merge(&mut self.capabilities, other.capabilities);
        merge(&mut self.other_grants, other.other_grants);
        self.prefixes.extend(other.prefixes);
        self.read_scope = self.read_scope.max(other.read_scope);
        self.doubts.extend(other.doubts);
    }

    /// Makes every finding uncertain, for this reason.
    pub fn doubt(&mut self, reason: &str) {
        for finding in self.all_mut() {
            finding.rank.is_certain = false;
            finding.evidence.certain = false;
            finding.evidence.reasons.insert(reason.to_owned());
            for is_certain in finding.actions.values_mut() {
                *is_certain = false;
            }
        }
    }

    pub fn set_route(&mut self, route: Option<&str>, source: Option<&Cited>) {
        for finding in self.all_mut() {
            finding.evidence.route = route.map(str::to_owned);
            finding.evidence.statements.extend(source.cloned());
        }
    }

    pub fn first_witness(&self) -> Option<&Evidence> {
        self.capabilities
            .values()
            .next()
            .map(|finding| &finding.evidence)
    }

    pub fn has_grant(&self, family: &str) -> bool {
        self.other_grants
            .keys()
            .any(|(_, granted)| *granted == family)
    }

    pub fn reaches_outside_buckets(&self) -> bool {
        self.capabilities
            .keys()
            .any(|(_, owner, _)| *owner == Owner::Outside)
    }

    /// Whether the caller has any capability or any other grant.
    pub fn has_any_of(&self, who: Who) -> bool {
        self.capabilities.keys().any(|(caller, ..)| *caller == who)
            || self.other_grants.keys().any(|(caller, _)| *caller == who)
    }

    pub fn capabilities(&self) -> Vec<Capability> {
        let mut capabilities = Vec::new();
        for (&(caller, owner, primitive), finding) in &self.capabilities {
            // An outside account reads the log of every request to its bucket, and decides every
            // response.
            let is_outside = owner == Owner::Outside;
            let is_write = primitive == Primitive::Write;
            capabilities.push(Capability {
                caller,
                owner,
                primitive,
                inbound: is_outside || (!is_write && finding.rank.carries),
                outbound: is_outside || is_write,
                evidence: finding.to_evidence(),
            });
        }
        capabilities
    }

    pub fn other_grants(&self) -> Vec<OtherGrant> {
        let mut grants = Vec::new();
        for (&(caller, family), finding) in &self.other_grants {
            grants.push(OtherGrant {
                caller,
                family,
                evidence: finding.to_evidence(),
            });
        }
        grants
    }

    pub fn read_write_prefixes(&self) -> Vec<ReadWritePrefix> {
        let mut prefixes = Vec::new();
        for ((caller, prefix), example) in &self.prefixes {
            prefixes.push(ReadWritePrefix {
                caller: *caller,
                prefix: prefix.clone(),
                example: example.clone(),
            });
        }
        prefixes
    }

    fn all_mut(&mut self) -> impl Iterator<Item = &mut Finding> {
        self.capabilities
            .values_mut()
            .chain(self.other_grants.values_mut())
    }
}

impl Finding {
    /// The evidence with its lists of actions filled in.
    fn to_evidence(&self) -> Evidence {
        let mut evidence = self.evidence.clone();
        let mut actions = self.actions.clone();
        actions.entry(evidence.witness.action.clone()).or_default();
        for (name, is_certain) in actions {
            if !is_certain {
                evidence.uncertain_actions.insert(name.clone());
            }
            evidence.actions.insert(name);
        }
        evidence
    }
}
