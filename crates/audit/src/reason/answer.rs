//! The answer to one question, and the evidence for it.

use std::collections::{BTreeMap, BTreeSet};

use super::keys::Key;
use super::search::{Mode, Question, Search, Solution};
use crate::automaton::{Shape, TooLarge};
use crate::catalogue::Action;
use crate::evaluate::Term;
use crate::pattern::Template;
use crate::report::{Cited, Evidence, Values, Witness};
use crate::{Context, Statement, Truth, hole};

pub const TOO_LARGE: &str =
    "the policies overlap in too many ways to be decided; see the limits in the manual";
/// Every witness has these, so that it says who calls and who owns.
const PARTY_KEYS: [&str; 5] = [
    "aws:PrincipalAccount",
    "aws:PrincipalArn",
    "aws:PrincipalOrgID",
    "aws:ResourceAccount",
    "aws:ResourceOrgID",
];

/// That an action is allowed, or may be.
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

    /// The same for the resources that no statement names in full.
    pub fn to_unnamed(question: Question<'a>, shape: &Shape) -> Option<Self> {
        Self::within(question, |search| {
            shape.clone().without(search.named_resources())
        })
    }

    fn within(question: Question<'a>, shape: impl FnOnce(&Search<'a>) -> Shape) -> Option<Self> {
        let search = Search::new(&question, Mode::Possible)?;
        let shape = shape(&search);
        let mut solution = search.find(&shape).transpose()?;
        if solution.as_ref().is_ok_and(|one| !one.is_certain) {
            solution = find(&question, Mode::Certain, &shape).map_or(solution, Ok);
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

    /// With one action of the question's class as the witness. The actions and the route are left empty.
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
        // What is known, without the values that were made up for the witness.
        let (mut known, mut shown) = (solution.context.clone(), BTreeMap::new());
        for (key, name) in keys {
            match self.question.scene.key(&key, action) {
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
                [one] if !self.is_list(&key) => Values::One(hole::shown(one)),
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
            let excerpt = (applies != Truth::No)
                .then(|| term.statement.excerpt())
                .flatten();
            statements.extend(excerpt.map(|excerpt| Cited {
                layer: term.layer,
                effect: term.statement.effect,
                excerpt,
            }));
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

    fn is_list(&self, key: &str) -> bool {
        let mut conditions = self
            .question
            .terms
            .iter()
            .flat_map(|(term, _)| &term.statement.conditions);
        key.ends_with("orgpaths")
            || key.ends_with("tagkeys")
            || {
                let is_open_list = matches!(self.question.scene.key(key, self.question.action), Key::Open(open) if open.is_list);
                is_open_list && conditions.any(|one| one.key == key && one.takes_list())
            }
    }
}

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

fn why_undecided(term: &Term<'_>, covers: Truth, resource: &str, known: &Context) -> Vec<String> {
    let statement: &Statement = term.statement;
    let of_key = |name: &str| {
        let key = name.to_lowercase();
        let help = if key.ends_with("orgid") {
            "; give --org"
        } else {
            ""
        };
        let is_known = known
            .get(&key)
            .is_some_and(|values| !values.iter().any(|one| hole::is_in(one)));
        (!is_known).then(|| hole::reason(&hole::shown(name)) + help)
    };
    let of_text = |text: &str| hole::name_in(text).map(hole::reason);
    let of_template =
        |one: &Template| of_text(&one.text).or_else(|| one.variables().find_map(of_key));

    let mut reasons = Vec::from_iter(statement.doubt.clone());
    if covers == Truth::Maybe {
        reasons.extend(
            statement
                .actions
                .listed
                .iter()
                .filter_map(|text| of_text(text)),
        );
    }
    if term.applies(Truth::Yes) == Truth::Maybe {
        let named = statement
            .principals
            .iter()
            .flat_map(|all| &all.listed)
            .find_map(|text| of_text(text));
        let unclear = match &statement.principals {
            Some(all) if all.is_negated => {
                "AWS does not document which sessions a NotPrincipal leaves out"
            }
            _ => {
                "a principal is named by a session, by an id or in another spelling, and may be the caller"
            }
        };
        reasons.push(named.unwrap_or(unclear.to_owned()));
    }
    if statement.fits_resource(resource, known) == Truth::Maybe {
        let named = statement
            .resources
            .iter()
            .flat_map(|all| &all.listed)
            .find_map(of_template);
        reasons.push(named.unwrap_or(format!(
            "AWS does not document whether a resource matches {resource}"
        )));
    }
    for condition in statement
        .conditions
        .iter()
        .filter(|one| one.holds(known) == Truth::Maybe)
    {
        let reason = (condition.why_unclear())
            .or_else(|| condition.values.iter().find_map(of_template))
            .or_else(|| of_key(&condition.name));
        reasons.push(reason.unwrap_or(format!(
            "a condition on {} cannot be decided",
            condition.name
        )));
    }
    reasons
}
