//! The phrases for an audit's findings, which every format for people shares. None of them is
//! escaped yet.

use s3diode_audit::{
    Capability, Cited, Effect, Evidence, Layer, OtherGrant, Owner, Primitive, ReadScope,
};
use s3diode_audit::{Severity, Subject, Values, Who, Witness};
use s3diode_types::text::count;

const MAX_ACTIONS_SHOWN: usize = 4;

pub fn title(subject: &Subject) -> String {
    format!("{} {}", subject.kind.noun(), subject.name)
}

/// Who can be at the other end.
pub fn severity(severity: Severity) -> &'static str {
    match severity {
        Severity::High => "any stranger",
        Severity::Medium => "other accounts",
        Severity::Low => "only your own buckets",
    }
}

pub fn read_scope(scope: ReadScope) -> &'static str {
    match scope {
        ReadScope::None => "no object",
        ReadScope::VersionPinned => "only pinned versions",
        ReadScope::ExactKeys => "exact keys, whose contents can change",
        ReadScope::Open => "an open set of keys",
    }
}

pub fn capability(capability: &Capability) -> String {
    let way = match (capability.inbound, capability.outbound) {
        (true, true) => "two-way",
        (true, false) => "inbound",
        (false, true) => "outbound",
        (false, false) => "no channel",
    };
    let does = match capability.primitive {
        Primitive::Read if !capability.inbound => "read what cannot change in",
        Primitive::Read => "read from",
        Primitive::List => "list",
        Primitive::Write => "write to",
    };
    let whose = match capability.owner {
        Owner::Account => "the account's buckets",
        Owner::Org => "the buckets of the organisation's other accounts",
        // These words are part of each SARIF fingerprint, so other words would reopen dismissed alerts.
        Owner::Outside => "a stranger's bucket",
    };
    format!(
        "{way}: {} {} {does} {whose}",
        caller(capability.caller),
        ability(&capability.evidence)
    )
}

pub fn grant(grant: &OtherGrant) -> String {
    format!(
        "not followed: {} {} use {}",
        caller(grant.caller),
        ability(&grant.evidence),
        grant.family
    )
}

fn ability(evidence: &Evidence) -> &'static str {
    if evidence.certain {
        "can"
    } else {
        "may be able to"
    }
}

pub fn caller(who: Who) -> &'static str {
    match who {
        Who::Role => "the role",
        Who::Anonymous => "an unsigned request",
        Who::Foreign => "another account's credentials",
        Who::Neighbour => "other credentials of the account",
    }
}

pub fn statement(cited: &Cited) -> String {
    let layer = match cited.layer {
        Layer::Identity => "a policy of the role",
        Layer::Boundary => "the boundary",
        Layer::Scp => "an SCP",
        Layer::Rcp => "an RCP",
        Layer::Bucket => "the resource's policy",
        Layer::Endpoint => "the endpoint",
        Layer::Network => return "no endpoint policy binds this way".to_owned(),
    };
    match cited.effect {
        Effect::Allow => format!("{layer} allows"),
        Effect::Deny => format!("{layer} may deny"),
    }
}

pub fn actions(evidence: &Evidence) -> String {
    let first = &evidence.witness.action;
    let all = [first]
        .into_iter()
        .chain(evidence.actions.iter().filter(|action| *action != first));
    let shown = Vec::from_iter(all.take(MAX_ACTIONS_SHOWN).map(String::as_str)).join(", ");
    match evidence.actions.len().saturating_sub(MAX_ACTIONS_SHOWN) {
        0 => shown,
        more => format!("{shown} and {}", count(more, "other")),
    }
}

pub fn witness(witness: &Witness) -> String {
    let mut text = format!("{} on {}", witness.action, witness.resource);
    for (key, values) in &witness.context {
        match values {
            Values::One(value) => text += &format!(", {key}={value}"),
            Values::Several(values) => text += &format!(", {key}=[{}]", values.join(", ")),
        }
    }
    text
}
