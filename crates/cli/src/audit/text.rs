//! An audit's report, for people.

use std::sync::Arc;

use s3diode_audit::{Capability, Cited, Effect, Evidence, Layer, OtherGrant, Owner, Primitive, ReadScope};
use s3diode_audit::{Report, Subject, SubjectKind, Values, Who, Witness};
use s3diode_types::text::count;
use s3diode_types::{Result, Verdict};

use crate::output::Text;

const MAX_ACTIONS_SHOWN: usize = 4;

pub fn print(report: &Report) -> Result<()> {
    report.subjects.iter().try_for_each(|one| subject(one).to_stdout())?;
    let mut text = Text::default();
    if report.subjects.len() > 1 {
        let row = |one: &Subject| vec![one.verdict.as_str().to_owned(), title(one)];
        text.table(&Vec::from_iter(report.subjects.iter().map(row)));
        text.line("");
    }
    text.verdict(report.verdict, ", by these inputs.");
    if !matches!(report.verdict, Verdict::Contained | Verdict::Unknown) {
        text.line(
            "`s3diode harden` writes the narrowest policies, and `s3diode run` closes what they cannot.",
        );
    }
    text.list("in doubt", &report.doubts);
    text.list("notes", &report.notes);
    text.list("not examined", &report.not_examined);
    text.to_stdout()
}

pub fn title(subject: &Subject) -> String {
    let kind = match subject.kind {
        SubjectKind::Role => "role",
        SubjectKind::Endpoint => "endpoint",
        SubjectKind::Interpreter => "interpreter",
    };
    format!("{kind} {}", subject.name)
}

fn subject(subject: &Subject) -> Text {
    let mut text = Text::default();
    text.line(format!("{}: {}", title(subject), subject.verdict.as_str()));
    let mut facts = Vec::from_iter(subject.defined_at.iter().map(|at| ("defined at", at.to_string())));
    facts.extend(subject.role.clone().filter(|_| subject.kind != SubjectKind::Role).map(|arn| ("role", arn)));
    facts.extend(subject.routes.iter().map(|route| ("route", route.clone())));
    if let Some(works_outside) = subject.credentials_work_outside_vpc {
        let scope = match subject.read_scope {
            ReadScope::None => "no object",
            ReadScope::VersionPinned => "only pinned versions",
            ReadScope::ExactKeys => "exact keys, whose contents can change",
            ReadScope::Open => "an open set of keys",
        };
        facts.push(("the role reads", scope.to_owned()));
        let outside = if works_outside { "also work" } else { "do not work" };
        facts.push(("its credentials", format!("{outside} on S3 from outside the VPC")));
    }
    text.table(&Vec::from_iter(facts.into_iter().map(|(name, fact)| vec![format!("  {name}"), fact])));

    // A statement decides many things, so it is shown once, under a number.
    let mut cited = Vec::<&Cited>::new();
    let capabilities = subject.capabilities.iter().map(|one| (capability(one), &one.evidence));
    for (claim, evidence) in
        capabilities.chain(subject.other_grants.iter().map(|one| (grant(one), &one.evidence)))
    {
        let numbers = evidence.statements.iter().map(|one| {
            let is_same =
                |other: &&Cited| Arc::ptr_eq(&one.excerpt, &other.excerpt) && one.layer == other.layer;
            let known = cited.iter().position(is_same);
            cited.extend(known.is_none().then_some(one));
            format!("[{}]", known.map_or(cited.len(), |index| index + 1))
        });
        let numbers = Vec::from_iter(numbers).join(" ");
        text.line("");
        text.line(format!("  {claim}  {numbers}"));
        text.line(format!("    actions: {}", actions(evidence)));
        text.line(format!("    witness: {}", witness(&evidence.witness)));
        evidence.reasons.iter().for_each(|reason| text.line(format!("    not certain: {reason}")));
    }
    for (index, one) in cited.into_iter().enumerate() {
        let (place, excerpt) = (&one.excerpt.place, &one.excerpt);
        text.line("");
        text.line(format!("  [{}] {place}, {}", index + 1, statement(one)));
        for (number, line) in excerpt.numbers.iter().zip(excerpt.snippet.lines()) {
            text.line(format!("  {number:>6} | {}", line.replace('\t', "    ")));
        }
    }
    let shared = subject.read_write_prefixes.iter();
    text.list(
        "both readable and writable",
        shared.map(|one| format!("{} by {}, such as {}", one.prefix, caller(one.caller), one.example)),
    );
    text.list("in doubt", &subject.doubts);
    text.list("notes", &subject.notes);
    text.line("");
    text
}

pub fn capability(one: &Capability) -> String {
    let way = match (one.inbound, one.outbound) {
        (true, true) => "two-way",
        (true, false) => "inbound",
        (false, true) => "outbound",
        (false, false) => "no channel",
    };
    let does = match one.primitive {
        Primitive::Read if !one.inbound => "read what cannot change in",
        Primitive::Read => "read from",
        Primitive::List => "list",
        Primitive::Write => "write to",
    };
    let whose = match one.owner {
        Owner::Account => "the account's buckets",
        Owner::Org => "the buckets of the organisation's other accounts",
        Owner::Outside => "a stranger's bucket",
    };
    format!("{way}: {} {} {does} {whose}", caller(one.caller), ability(&one.evidence))
}

pub fn grant(one: &OtherGrant) -> String {
    format!("not followed: {} {} use {}", caller(one.caller), ability(&one.evidence), one.family)
}

fn ability(evidence: &Evidence) -> &'static str {
    if evidence.certain { "can" } else { "may be able to" }
}

fn caller(who: Who) -> &'static str {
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
    format!("{layer} {}", if cited.effect == Effect::Allow { "allows" } else { "may deny" })
}

fn actions(evidence: &Evidence) -> String {
    let first = &evidence.witness.action;
    let all = [first].into_iter().chain(evidence.actions.iter().filter(|action| *action != first));
    let shown = Vec::from_iter(all.take(MAX_ACTIONS_SHOWN).map(String::as_str)).join(", ");
    match evidence.actions.len().saturating_sub(MAX_ACTIONS_SHOWN) {
        0 => shown,
        more => format!("{shown} and {}", count(more, "other")),
    }
}

pub fn witness(witness: &Witness) -> String {
    let keys = witness.context.iter().map(|(key, values)| match values {
        Values::One(value) => format!(", {key}={value}"),
        Values::Several(values) => format!(", {key}=[{}]", values.join(", ")),
    });
    format!("{} on {}{}", witness.action, witness.resource, String::from_iter(keys))
}
