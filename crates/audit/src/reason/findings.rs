//! What surveys found, with the best evidence for each thing.

use std::collections::{BTreeMap, BTreeSet};

use crate::report::{Cited, Evidence, ReadScope};
use crate::{Capability, OtherGrant, Owner, Primitive, ReadWritePrefix, Who};

#[derive(Clone, Debug, Default)]
pub struct Findings {
    capabilities: BTreeMap<(Who, Owner, Primitive), Finding>,
    other_grants: BTreeMap<(Who, &'static str), Finding>,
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
    /// It is not a read of something fixed.
    pub carries: bool,
    pub is_certain: bool,
    pub is_known: bool,
    pub is_plain: bool,
}

#[derive(Clone, Debug)]
struct Finding {
    rank: Rank,
    evidence: Evidence,
    /// With whether each is certain.
    actions: BTreeMap<String, bool>,
}

impl Findings {
    /// The evidence is only made if it is the best so far.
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
            (finding.rank, finding.evidence) = (rank, evidence());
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
                    other
                        .actions
                        .into_iter()
                        .for_each(|(name, is)| *finding.actions.entry(name).or_default() |= is);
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

    /// Nothing of it is certain any more.
    pub fn doubt(&mut self, reason: &str) {
        for finding in self
            .capabilities
            .values_mut()
            .chain(self.other_grants.values_mut())
        {
            (finding.rank.is_certain, finding.evidence.certain) = (false, false);
            finding.evidence.reasons.insert(reason.to_owned());
            finding
                .actions
                .values_mut()
                .for_each(|is_certain| *is_certain = false);
        }
    }

    pub fn set_route(&mut self, route: Option<&str>, source: Option<&Cited>) {
        for finding in self
            .capabilities
            .values_mut()
            .chain(self.other_grants.values_mut())
        {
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
        self.other_grants.keys().any(|(_, its)| *its == family)
    }

    pub fn reaches_strangers(&self) -> bool {
        self.capabilities
            .keys()
            .any(|(_, owner, _)| *owner == Owner::Outside)
    }

    pub fn into_report(self) -> (Vec<Capability>, Vec<OtherGrant>, Vec<ReadWritePrefix>) {
        let capabilities =
            self.capabilities
                .into_iter()
                .map(|((caller, owner, primitive), finding)| {
                    // A stranger reads the log of every request, and decides every response.
                    let is_strangers = owner == Owner::Outside;
                    let inbound =
                        is_strangers || (primitive != Primitive::Write && finding.rank.carries);
                    let outbound = is_strangers || primitive == Primitive::Write;
                    Capability {
                        caller,
                        owner,
                        primitive,
                        inbound,
                        outbound,
                        evidence: finding.into_evidence(),
                    }
                });
        let grants =
            (self.other_grants.into_iter()).map(|((caller, family), finding)| OtherGrant {
                caller,
                family,
                evidence: finding.into_evidence(),
            });
        let prefixes = self
            .prefixes
            .into_iter()
            .map(|((caller, prefix), example)| ReadWritePrefix {
                caller,
                prefix,
                example,
            });
        (capabilities.collect(), grants.collect(), prefixes.collect())
    }
}

impl Finding {
    fn into_evidence(mut self) -> Evidence {
        self.actions
            .entry(self.evidence.witness.action.clone())
            .or_default();
        let uncertain = self
            .actions
            .iter()
            .filter(|(_, is_certain)| !**is_certain)
            .map(|(name, _)| name.clone());
        Evidence {
            uncertain_actions: uncertain.collect(),
            actions: self.actions.into_keys().collect(),
            ..self.evidence
        }
    }
}
