//! The answer to one question, and the evidence for it.

use std::collections::{BTreeMap, BTreeSet};

use super::keys::Key;
use super::search::{Mode, Question, Search, Solution};
use crate::automaton::{Shape, TooLarge};
use crate::catalogue::Action;
use crate::evaluate::Term;
use crate::pattern::Template;
use crate::report::{Cited, Evidence, Values, Witness};
use crate::wording::unknown_value;
use crate::{Context, Truth, hole};

pub const TOO_LARGE: &str =
    "the policies overlap in too many ways to be decided; see the limits in the manual";
/// Every witness has these keys, so that it says who calls and who owns the resource.
const PARTY_KEYS: [&str; 5] = [
    "aws:PrincipalAccount",
    "aws:PrincipalArn",
    "aws:PrincipalOrgID",
    "aws:ResourceAccount",
    "aws:ResourceOrgID",
];

/// The finding that an action is allowed, or may be.
#[derive(Debug)]
pub struct Answer<'a> {
    pub question: Question<'a>,
    pub search: Search<'a>,
    pub shape: Shape,
    solution: Result<Solution, TooLarge>,
}

impl<'a> Answer<'a> {
    /// `None` if the action is denied on every resource of the shape, with all values of all keys.
    pub fn to(question: Question<'a>, shape: &Shape) -> Option<Self> {
        Self::within(question, |_| shape.clone())
    }

    /// As [`Self::to`], for the resources that no statement names in full.
    pub fn to_unnamed(question: Question<'a>, shape: &Shape) -> Option<Self> {
        Self::within(question, |search| {
            shape.clone().without(search.named_resources())
        })
    }

    fn within(question: Question<'a>, shape: impl FnOnce(&Search<'a>) -> Shape) -> Option<Self> {
        let search = Search::new(&question, Mode::Possible)?;
        let shape = shape(&search);
        let mut solution = search.find(&shape).transpose()?;
        if solution.as_ref().is_ok_and(|found| !found.is_certain)
            && let Some(certain) = find(&question, Mode::Certain, &shape)
        {
            solution = Ok(certain);
        }
        Some(Self {
            question,
            search,
            shape,
            solution,
        })
    }

    pub fn is_certain(&self) -> bool {
        self.solution
            .as_ref()
            .is_ok_and(|solution| solution.is_certain)
            && self.question.action.is_known()
    }

    /// The evidence, with one action of the question's class as the witness. The actions and the
    /// route are left empty.
    pub fn evidence(&self, action: &Action<'_>) -> Evidence {
        let mut reasons = BTreeSet::new();
        let solution = match &self.solution {
            Ok(solution) if solution.is_certain => solution.clone(),
            Ok(solution) => {
                find(&self.question, Mode::Assumed, &self.shape).unwrap_or_else(|| solution.clone())
            }
            Err(TooLarge) => {
                reasons.insert(TOO_LARGE.to_owned());
                let resource = self.shape.samples.first().cloned().unwrap_or_default();
                Solution {
                    resource,
                    context: Context::default(),
                    is_certain: false,
                }
            }
        };
        let mut keys = self.question.keys();
        keys.extend(PARTY_KEYS.map(|name| (name.to_lowercase(), name)));
        // `known` lacks the values that were made up for the witness, and `shown` has them.
        let mut known = solution.context.clone();
        let mut shown = BTreeMap::new();
        for (key, name) in keys {
            match self.question.scenario.key(&key, action) {
                Key::Fixed(values) => known.set(&key, values),
                Key::Open(open) if !open.is_chosen => known.set_unknown(&key),
                Key::Open(_) => {}
            }
            let values = known
                .get(&key)
                .or(solution.context.get(&key))
                .unwrap_or_default();
            let values = match values {
                [] => continue,
                [value] if !self.is_list(&key) => Values::One(hole::shown(value)),
                several => Values::Several(several.to_vec()),
            };
            shown.insert(hole::shown(name), values);
        }

        let mut statements = Vec::new();
        for (term, covers) in &self.question.terms {
            let applies = term.applies(covers.and(term.statement.fits(&solution.resource, &known)));
            if applies == Truth::Maybe && !self.is_certain() {
                reasons.extend(why_undecided(term, *covers, &solution.resource, &known));
            }
            if applies != Truth::No
                && let Some(excerpt) = term.statement.excerpt()
            {
                statements.push(Cited {
                    layer: term.layer,
                    effect: term.statement.effect,
                    excerpt,
                });
            }
        }
        if !action.is_known() {
            reasons.insert(format!(
                "{} is not in the catalogue, so it may carry anything",
                action.name
            ));
        }
        if !self.is_certain() && reasons.is_empty() {
            reasons.insert(
                "it depends on how a variable or a list of values fits the rest".to_owned(),
            );
        }
        Evidence {
            actions: BTreeSet::new(),
            uncertain_actions: BTreeSet::new(),
            certain: self.is_certain(),
            reasons,
            route: None,
            witness: Witness {
                action: action.name.to_owned(),
                resource: solution.resource,
                context: shown,
            },
            statements,
        }
    }

    /// Whether a witness shows the key's value as a list, even if there is only one value.
    fn is_list(&self, key: &str) -> bool {
        if key.ends_with("orgpaths") || key.ends_with("tagkeys") {
            return true;
        }
        let Key::Open(open) = self.question.scenario.key(key, self.question.action) else {
            return false;
        };
        open.is_list
            && self
                .question
                .conditions()
                .any(|condition| condition.key == key && condition.takes_list())
    }
}

/// A solution that a report can show, with an example for each opaque value.
fn find(question: &Question<'_>, mode: Mode, shape: &Shape) -> Option<Solution> {
    let search = Search::new(question, mode)?;
    let Solution {
        resource,
        mut context,
        ..
    } = search.find(shape).ok()??;
    for key in question.keys().into_keys() {
        if let Some(values) = context.get(&key) {
            let values = values
                .iter()
                .map(|value| search.with_examples(value))
                .collect();
            context.set(&key, values);
        }
    }
    Some(Solution {
        resource: search.with_examples(&resource),
        context,
        is_certain: mode == Mode::Certain,
    })
}

/// The reasons why a term may or may not apply. `covers` says whether the term is about the action.
fn why_undecided(term: &Term<'_>, covers: Truth, resource: &str, known: &Context) -> Vec<String> {
    let statement = term.statement;
    let mut reasons = Vec::from_iter(statement.doubt.clone());
    if covers == Truth::Maybe {
        for action in &statement.actions.listed {
            reasons.extend(hole::reason_in(action));
        }
    }
    if term.applies(Truth::Yes) == Truth::Maybe {
        let mut principals = statement.principals.iter().flat_map(|all| &all.listed);
        let unknown = principals.find_map(|principal| hole::reason_in(principal));
        let unclear = match &statement.principals {
            Some(all) if all.is_negated => {
                "AWS does not document which sessions a NotPrincipal leaves out"
            }
            _ => {
                "a principal is named by a session, by an id or in another spelling, and may be the caller"
            }
        };
        reasons.push(unknown.unwrap_or(unclear.to_owned()));
    }
    if statement.fits_resource(resource, known) == Truth::Maybe {
        let unknown = statement
            .listed_resources()
            .find_map(|template| unknown_in(template, known));
        let unclear = format!("AWS does not document whether a resource matches {resource}");
        reasons.push(unknown.unwrap_or(unclear));
    }
    for condition in &statement.conditions {
        if condition.holds(known) != Truth::Maybe {
            continue;
        }
        let reason = condition
            .why_unclear()
            .or_else(|| {
                condition
                    .values
                    .iter()
                    .find_map(|value| unknown_in(value, known))
            })
            .or_else(|| unknown_key(&condition.name, known));
        let unclear = format!("a condition on {} cannot be decided", condition.name);
        reasons.push(reason.unwrap_or(unclear));
    }
    reasons
}

/// The reason to report if the template has a hole, or a variable whose value is not known.
fn unknown_in(template: &Template, known: &Context) -> Option<String> {
    hole::reason_in(&template.text).or_else(|| {
        template
            .variables()
            .find_map(|name| unknown_key(name, known))
    })
}

/// The reason to report if the value of the condition key is not known.
fn unknown_key(name: &str, known: &Context) -> Option<String> {
    let key = name.to_lowercase();
    if let Some(values) = known.get(&key)
        && !values.iter().any(|value| hole::is_in(value))
    {
        return None;
    }
    let mut reason = unknown_value(&hole::shown(name));
    if key.ends_with("orgid") {
        reason += "; give --org";
    }
    Some(reason)
}
