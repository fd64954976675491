//! The ids by which a baseline accepts subjects.
//!
//! An id covers what a subject is and what was found, so a new subject, or a worse one, has a new
//! id. The id leaves out files and lines, so moving a definition does not change it. It does
//! include the words of each doubt, so rewording a doubt ends the baseline entries of the subjects
//! that have that doubt.

use std::collections::{BTreeSet, HashMap};

use s3diode_types::Sha256;

use crate::inventory::GENERATED;
use crate::report::Subject;
use crate::request::name_of;
use crate::subjects::Candidate;
use crate::{Capability, Layer, Policy, Statement, hole};

/// The number of hex digits in an id. At 96 bits, nobody can make a new finding that has the id of
/// an accepted one.
const LENGTH: usize = 24;

/// `statements` are those that bear on the subject, as [`describe`] gives them.
pub fn of(subject: &Subject, candidate: &Candidate, statements: &BTreeSet<String>) -> String {
    let mut hash = Sha256::default();
    hash.field(subject.kind.noun());
    hash.field(candidate.label.as_deref().unwrap_or(&subject.name));
    hash.field(subject.account.as_deref().unwrap_or_default());
    if let Some(role) = &candidate.role {
        // A made-up name may have a file's name in it.
        let name = name_of(&role.arn);
        let real_name = if name.contains(GENERATED) { "" } else { name };
        hash.field(role.label.as_deref().unwrap_or(real_name));
    }
    hash.field(format!(
        "{} {:?} {:?}",
        subject.verdict.as_str(),
        subject.severity,
        subject.read_scope
    ));
    for capability in &subject.capabilities {
        let Capability {
            caller,
            owner,
            primitive,
            inbound,
            ..
        } = capability;
        let certain = capability.evidence.certain;
        hash.field(format!(
            "{caller:?} {owner:?} {primitive:?} {inbound} {certain}"
        ));
    }
    for grant in &subject.other_grants {
        hash.field(format!("{:?} {}", grant.caller, grant.family));
    }
    for statement in statements {
        hash.field(statement);
    }
    for doubt in BTreeSet::from_iter(subject.doubts.iter().map(|doubt| without_positions(doubt))) {
        hash.field(doubt);
    }
    hash.field(subject.doubts.len().to_string());
    shortened(hash)
}

/// What a statement says, whatever the order of its lists and wherever it is written.
pub fn describe(layer: Layer, statement: &Statement) -> String {
    let mut parts = vec![format!(
        "{layer:?} {:?} {}",
        statement.effect,
        statement.doubt.is_some()
    )];
    let actions = &statement.actions;
    parts.push(format!(
        "actions {} {}",
        actions.is_negated,
        sorted(actions.listed.iter())
    ));
    if let Some(principals) = &statement.principals {
        parts.push(format!(
            "principals {} {}",
            principals.is_negated,
            sorted(principals.listed.iter())
        ));
    }
    if let Some(resources) = &statement.resources {
        let texts = resources.listed.iter().map(|template| &template.text);
        parts.push(format!(
            "resources {} {}",
            resources.is_negated,
            sorted(texts)
        ));
    }
    for condition in &statement.conditions {
        let values = sorted(condition.values.iter().map(|template| &template.text));
        parts.push(format!(
            "condition {} {} {values}",
            condition.operator_name, condition.key
        ));
    }
    parts.sort_unstable();
    parts.join("\n")
}

/// One short text for all that some buckets' policies say.
pub fn digest<'a>(policies: impl Iterator<Item = &'a Policy>) -> String {
    let statements = policies.flat_map(|policy| &policy.statements);
    let mut hash = Sha256::default();
    for statement in
        BTreeSet::from_iter(statements.map(|statement| describe(Layer::Bucket, statement)))
    {
        hash.field(statement);
    }
    shortened(hash)
}

/// Joins the texts in sorted order. Each text follows its length, so that no two lists read alike.
fn sorted<'a>(texts: impl Iterator<Item = &'a String>) -> String {
    let mut joined = String::new();
    for text in BTreeSet::from_iter(texts.map(|text| without_numbering(&hole::unnamed(text)))) {
        joined.extend([text.len().to_string().as_str(), ":", &text]);
    }
    joined
}

/// Gives different ids to subjects that have the same id. Two templates may each have a subject of
/// the same name, and accepting one must not accept the other.
pub fn tell_apart(subjects: &mut [Subject]) {
    let mut counts = HashMap::<String, usize>::new();
    for subject in subjects.iter() {
        *counts.entry(subject.id.clone()).or_default() += 1;
    }
    let mut earlier = HashMap::<(String, String), usize>::new();
    for subject in subjects {
        if counts.get(&subject.id) == Some(&1) {
            continue;
        }
        let file = match &subject.defined_at {
            Some(position) => position.file.clone(),
            None => String::new(),
        };
        let mut hash = Sha256::default();
        hash.field(&subject.id);
        hash.field(&file);
        let number = earlier.entry((subject.id.clone(), file)).or_default();
        *number += 1;
        hash.field(number.to_string());
        subject.id = shortened(hash);
    }
}

fn shortened(hash: Sha256) -> String {
    hash.finish()
        .to_hex()
        .iter()
        .take(LENGTH)
        .map(|digit| char::from(*digit))
        .collect()
}

/// The text without the number that keeps the made-up names of several templates apart.
fn without_numbering(text: &str) -> String {
    let mut parts = text.split(GENERATED);
    let mut done = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        done += part.trim_start_matches(|digit: char| digit.is_ascii_digit());
    }
    done
}

/// The doubt without `FILE:LINE`, and without the `line 12` and `in FILE` of an unknown value's
/// name.
fn without_positions(doubt: &str) -> String {
    let doubt = without_numbering(doubt);
    let mut kept = Vec::new();
    let mut previous = "";
    for word in doubt.split(' ') {
        let bare = word.trim_end_matches([':', ';', ',', '>', ')']);
        let has_line = bare
            .rsplit_once(':')
            .is_some_and(|(_, line)| line.parse::<u32>().is_ok());
        let is_file = previous == "in" && bare.contains(['.', '/']);
        let is_position = (has_line && !bare.starts_with("arn:"))
            || is_file
            || previous == "line"
            || bare.starts_with("(#");
        if !is_position {
            kept.push(word);
        }
        previous = word;
    }
    kept.join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_doubt_is_the_same_wherever_its_cause_is_written() {
        let doubt = |file: &str, line: usize| {
            without_positions(&format!(
                "{file}:{line} (Out): no routes of <Fn::Select at line {line} in {file} (#{line})>"
            ))
        };
        assert_eq!(doubt("a.yaml", 3), doubt("stacks/b.json", 41));
        assert_ne!(
            doubt("a.yaml", 3),
            without_positions(
                "a.yaml:3 (Other): no routes of <Fn::Select at line 3 in a.yaml (#3)>"
            )
        );
    }
}
