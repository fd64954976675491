//! Sorts the actions into classes that no statement tells apart, so that one question answers for
//! each class.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::keys::Scenario;
use super::search::Question;
use crate::Truth;
use crate::catalogue::{self, Action};
use crate::evaluate::Formula;

/// Actions that no statement tells apart, with the question for the first.
pub struct Class<'a> {
    pub question: Question<'a>,
    pub actions: Vec<&'a Action<'a>>,
}

/// Sorts the actions into classes, and leaves out the actions that nothing allows. `unknown` are
/// the actions that policies name and the catalogue lacks.
pub fn group<'a>(
    formula: &'a Formula<'a>,
    unknown: &'a [Action<'a>],
    scenario: Scenario<'a>,
    is_asked: impl Fn(&Action<'_>) -> bool,
) -> Vec<Class<'a>> {
    let mut covers = vec![Truth::Yes; formula.terms.len()];
    if !can_be_allowed(formula, &covers) {
        return Vec::new();
    }
    let keys = keys_of_s3(formula);
    let rows = Vec::from_iter(
        formula
            .terms
            .iter()
            .map(|term| (term.statement, term.statement.in_catalogue())),
    );

    let mut classes = Vec::<Class<'a>>::new();
    let mut numbers = HashMap::default();
    // The number of each combination of statements that has come up, or `None` if it allows
    // nothing.
    let mut combinations = HashMap::<Vec<Truth>, Option<usize>>::default();
    for (index, action) in catalogue::all().iter().chain(unknown).enumerate() {
        if !is_asked(action) {
            continue;
        }
        for (covers, (statement, row)) in covers.iter_mut().zip(&rows) {
            *covers = row
                .get(index)
                .copied()
                .unwrap_or_else(|| statement.covers(&action.lower_case));
        }
        let combination = match combinations.get(&covers) {
            Some(known) => *known,
            None => {
                let number = if can_be_allowed(formula, &covers) {
                    Some(combinations.len())
                } else {
                    None
                };
                combinations.insert(covers.clone(), number);
                number
            }
        };
        let Some(combination) = combination else {
            continue;
        };

        let has_keys = Vec::from_iter(keys.iter().map(|key| action.has_key(key)));
        let kind = (action.arn, action.target, action.holds, action.is_known());
        let number = *numbers
            .entry((combination, has_keys, kind))
            .or_insert(classes.len());
        if let Some(class) = classes.get_mut(number) {
            class.actions.push(action);
            continue;
        }
        let mut terms = Vec::from_iter(formula.terms.iter().zip(covers.iter().copied()));
        terms.retain(|(_, covers)| *covers != Truth::No);
        let question = Question {
            scenario,
            action,
            formula,
            terms,
            skips_named_versions: false,
        };
        classes.push(Class {
            question,
            actions: vec![action],
        });
    }
    classes
}

fn can_be_allowed(formula: &Formula<'_>, covers: &[Truth]) -> bool {
    let allows = formula
        .terms
        .iter()
        .zip(covers.iter().copied())
        .filter(|(term, _)| !term.is_deny());
    formula.value(allows) != Truth::No
}

/// The keys that the statements use, and that only some actions have.
fn keys_of_s3(formula: &Formula<'_>) -> BTreeSet<String> {
    let mut keys = BTreeSet::new();
    for term in &formula.terms {
        for condition in &term.statement.conditions {
            keys.insert(condition.key.clone());
        }
        keys.extend(term.statement.variables().map(str::to_lowercase));
    }
    keys.retain(|key| catalogue::is_key_of_s3(key));
    keys
}
