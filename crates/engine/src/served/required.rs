//! Joining the rules that the operator requires of a tenant with those that its request brings.
//!
//! An object answers to one rule, so two lists of rules cannot in general be joined. They can if one
//! list is a *blanket*: it allows every object, and at most adds `hold_on` or forbids replacing or deleting.

use s3diode_rules::Rule;

/// Whether the rules restrict names, sizes, counts or contents, and so are not a blanket.
pub fn restricts_objects(rules: &[Rule]) -> bool {
    blanket(rules).is_none()
}

/// Rules that are at least as strict as both lists, or `None` if neither list is a blanket.
pub fn joined(required: &[Rule], asked: &[Rule]) -> Option<Vec<Rule>> {
    if required.is_empty() {
        return Some(asked.to_vec());
    }
    if let Some(blanket) = blanket(asked) {
        return Some(tightened(required, &blanket));
    }
    Some(tightened(asked, &blanket(required)?))
}

/// Whether a stored run's rules are at least as strict as the rules that are required now.
pub fn are_met(required: &[Rule], stored: &[Rule]) -> bool {
    if let Some(blanket) = blanket(required) {
        if stored.is_empty() {
            return is_as_tight(&Rule::anything(), &blanket);
        }
        return stored.iter().all(|rule| is_as_tight(rule, &blanket));
    }
    if stored.len() != required.len() {
        return false;
    }
    for (stored, required) in stored.iter().zip(required) {
        if for_objects(stored) != for_objects(required) || !is_as_tight(stored, required) {
            return false;
        }
    }
    true
}

/// The one rule that the list stands for, if the list is a blanket.
fn blanket(rules: &[Rule]) -> Option<Rule> {
    match rules {
        [] => Some(Rule::anything()),
        [rule] if for_objects(rule) == Rule::anything() => Some(rule.clone()),
        _ => None,
    }
}

/// The rule without the parts that a blanket can have.
fn for_objects(rule: &Rule) -> Rule {
    Rule {
        replace: None,
        delete: None,
        hold_on: Vec::new(),
        ..rule.clone()
    }
}

fn tightened(rules: &[Rule], blanket: &Rule) -> Vec<Rule> {
    let mut rules = rules.to_vec();
    for rule in &mut rules {
        if !blanket.may_replace() {
            rule.replace = Some(false);
        }
        if !blanket.may_delete() {
            rule.delete = Some(false);
        }
        rule.hold_on.extend_from_slice(&blanket.hold_on);
        rule.hold_on.sort();
        rule.hold_on.dedup();
    }
    rules
}

/// Compares only the parts that a blanket can have.
fn is_as_tight(rule: &Rule, required: &Rule) -> bool {
    if rule.may_replace() && !required.may_replace() {
        return false;
    }
    if rule.may_delete() && !required.may_delete() {
        return false;
    }
    let mut warnings = required.hold_on.iter();
    warnings.all(|warning| rule.hold_on.contains(warning))
}
