//! Finds a resource and values for the open keys with which one action is allowed, or shows that none exist.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::keys::{Key, Open, Scene, VERSION};
use super::parties::is_party_key;
use super::values;
use crate::automaton::{Glob, Kinds, Shape, Tests, TooLarge};
use crate::catalogue::Action;
use crate::evaluate::{Formula, Term};
use crate::pattern::{OPAQUE, Pattern, Syntax};
use crate::{Context, Layer, Truth};

/// The statements and patterns that one search may look at.
const MAX_WORK: usize = 20_000_000;
/// Dropping the options that others outdo takes the square of their number.
const MAX_OPTIONS_TO_COMPARE: usize = 64;

/// One action, by one caller, on the resources of one owner.
#[derive(Clone, Debug)]
pub struct Question<'a> {
    pub scene: Scene<'a>,
    pub action: &'a Action<'a>,
    pub formula: &'a Formula<'a>,
    /// The terms that are about the action.
    pub terms: Vec<(&'a Term<'a>, Truth)>,
    /// Leaves out the versions that a policy names, to ask whether any others can be read.
    pub skips_named_versions: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Is it allowed, or perhaps allowed, for some value of all that is not known? Misses nothing.
    Possible,
    /// Is it allowed whatever the values are that are not known?
    Certain,
    /// Is it allowed for values that are made up? That gives a witness which others can check.
    Assumed,
}

#[derive(Debug)]
pub struct Search<'a> {
    formula: &'a Formula<'a>,
    goal: Truth,
    context: Context,
    /// The characters that stand for values which are not known, each with an example of its value.
    opaque: Vec<(char, String)>,
    entries: Vec<Entry<'a>>,
    keys: Vec<OpenKey>,
    work: Cell<usize>,
}

#[derive(Debug)]
struct Entry<'a> {
    term: &'a Term<'a>,
    /// On all but the resource and the open keys.
    fits: Truth,
    /// `None` for a statement without them.
    resources: Option<Resources>,
    /// How many of the open keys have to be chosen before it is decided.
    decided_after: usize,
}

#[derive(Debug)]
struct Resources {
    patterns: Vec<Pattern>,
    /// What the templates that give no pattern come to.
    otherwise: Truth,
    is_negated: bool,
}

#[derive(Debug)]
struct OpenKey {
    key: String,
    is_chosen: bool,
    /// Values, and how each entry fits them.
    options: Vec<(Vec<String>, Vec<Truth>)>,
}

#[derive(Clone, Debug)]
pub struct Solution {
    pub resource: String,
    pub context: Context,
    /// It is allowed, and rests on nothing that is not known.
    pub is_certain: bool,
}

/// The entries that may still fit, by their number.
type Fitting = Vec<(usize, Truth)>;

impl Question<'_> {
    /// By their lower-case names, as they are spelled.
    pub fn keys(&self) -> BTreeMap<String, &str> {
        let statements = || self.terms.iter().map(|(term, _)| term.statement);
        let tested = statements()
            .flat_map(|one| &one.conditions)
            .map(|one| (one.key.clone(), one.name.as_str()));
        let variables = statements()
            .flat_map(|one| one.templates())
            .flat_map(|one| one.variables());
        tested
            .chain(variables.map(|name| (name.to_lowercase(), name)))
            .collect()
    }

    /// The keys that are variables, and of those the ones that are not just compared with another party.
    fn variables(&self) -> [BTreeSet<String>; 2] {
        let [mut all, mut elsewhere] = [BTreeSet::new(), BTreeSet::new()];
        for statement in self.terms.iter().map(|(term, _)| term.statement) {
            all.extend(
                statement
                    .templates()
                    .flat_map(|one| one.variables())
                    .map(str::to_lowercase),
            );
            let conditions = statement
                .conditions
                .iter()
                .filter(|one| !is_party_key(&one.key));
            let resources = statement.resources.iter().flat_map(|all| &all.listed);
            let templates = resources.chain(conditions.flat_map(|one| &one.values));
            elsewhere.extend(
                templates
                    .flat_map(|one| one.variables())
                    .map(str::to_lowercase),
            );
        }
        [all, elsewhere]
    }

    fn named_versions(&self, context: &Context) -> impl Iterator<Item = Glob> {
        let conditions = self
            .terms
            .iter()
            .flat_map(|(term, _)| &term.statement.conditions);
        let named = conditions
            .filter(|one| one.key == VERSION)
            .flat_map(|one| one.patterns(context));
        let versions = named
            .filter(|one| !one.has_wildcards())
            .map(|one| one.spelled());
        // The version "null" is replaced by the next write while versioning is off.
        versions
            .filter(|one| one != "null")
            .map(|one| Glob::literal(&one))
    }
}

impl<'a> Search<'a> {
    /// `None` if no resource and no values can help.
    pub fn new(question: &Question<'a>, mode: Mode) -> Option<Self> {
        let [variables, used_elsewhere] = question.variables();
        let (mut exact, mut open) = (Context::default(), Vec::<(String, Open)>::new());
        let mut unused = OPAQUE;
        let mut opaque = Vec::new();
        for key in question.keys().into_keys() {
            match question.scene.key(&key, question.action) {
                Key::Fixed(values) => exact.set(&key, values),
                // Every request has this key, so the code can put its value into a name, whatever that is.
                Key::Open(one)
                    if mode == Mode::Certain && one.is_given() && variables.contains(&key) =>
                {
                    let Some(symbol) = unused.next() else {
                        exact.set_unknown(&key);
                        continue;
                    };
                    exact.set(&key, vec![symbol.to_string()]);
                    opaque.push((symbol, one.example(&key)));
                }
                Key::Open(one) if mode == Mode::Certain && !one.is_chosen => {
                    exact.set_unknown(&key)
                }
                // A variable ties one key to other texts, which classes cannot express.
                Key::Open(_) if mode == Mode::Possible && variables.contains(&key) => {
                    exact.set_unknown(&key)
                }
                Key::Open(one) if variables.contains(&key) => exact.set(&key, one.shape.samples),
                Key::Open(one) => {
                    exact.set_unknown(&key);
                    open.push((key, one));
                }
            }
        }
        let mut context = exact.clone();
        let is_loose =
            |key: &&String| mode == Mode::Possible && question.scene.is_representative(key);
        used_elsewhere
            .iter()
            .filter(is_loose)
            .for_each(|key| context.set_unknown(key));

        let is_open = |key: &str| open.iter().any(|(name, _)| name == key);
        let entries = question.terms.iter().filter_map(|&(term, covers)| {
            let settled = term
                .statement
                .conditions
                .iter()
                .filter(|one| !is_open(&one.key));
            let holds = settled.map(|one| {
                one.holds(if is_party_key(&one.key) {
                    &exact
                } else {
                    &context
                })
            });
            let fits = covers.and(term.statement.in_force()).and(Truth::all(holds));
            (fits != Truth::No).then_some(Entry {
                term,
                fits,
                resources: None,
                decided_after: 0,
            })
        });
        let goal = if mode == Mode::Possible {
            Truth::Maybe
        } else {
            Truth::Yes
        };
        let entries = entries.collect();
        let formula = question.formula;
        let mut search = Self {
            formula,
            goal,
            context,
            opaque,
            entries,
            keys: Vec::new(),
            work: Cell::new(0),
        };
        if !search.can_do_without(None) {
            return None;
        }
        for entry in &mut search.entries {
            entry.resources = Resources::of(entry.term, &search.context);
        }
        for (key, mut one) in open {
            if question.skips_named_versions && key == VERSION {
                one.shape
                    .excluded
                    .extend(question.named_versions(&search.context));
            }
            search.add_key(key, &one);
        }
        Some(search)
    }

    fn add_key(&mut self, key: String, open: &Open) {
        let on_key = |entry: &Entry<'a>| {
            entry
                .term
                .statement
                .conditions
                .iter()
                .filter(|one| one.key == key)
        };
        let conditions = Vec::from_iter(self.entries.iter().flat_map(on_key));
        let classes = values::classes(open, &conditions, &self.context);
        let Some(classes) =
            classes.filter(|all| all.len().saturating_mul(self.entries.len()) < MAX_WORK)
        else {
            let undecided = self
                .entries
                .iter_mut()
                .filter(|entry| on_key(entry).next().is_some());
            return undecided.for_each(|entry| entry.fits = entry.fits.and(Truth::Maybe));
        };
        let mut context = self.context.clone();
        let options = classes.into_iter().map(|values| {
            context.set(&key, values.clone());
            let fits = self
                .entries
                .iter()
                .map(|entry| Truth::all(on_key(entry).map(|one| one.holds(&context))));
            (values, fits.collect())
        });
        let options = options.collect();
        for entry in self
            .entries
            .iter_mut()
            .filter(|entry| on_key(entry).next().is_some())
        {
            entry.decided_after = self.keys.len() + 1;
        }
        self.keys.push(OpenKey {
            key,
            is_chosen: open.is_chosen || conditions.is_empty(),
            options,
        });
    }

    /// Whether the goal is in reach if no Deny applies, and no Allow of one layer.
    fn can_do_without(&self, layer: Option<Layer>) -> bool {
        let allows = self
            .entries
            .iter()
            .filter(|one| !one.term.is_deny() && Some(one.term.layer) != layer);
        self.formula
            .value(allows.map(|entry| (entry.term, entry.fits)))
            >= self.goal
    }

    pub fn find(&self, shape: &Shape) -> Result<Option<Solution>, TooLarge> {
        // A name that a policy suggests usually does, and reads better. Only a "no" needs the automata.
        let suggested = self
            .allowed_patterns()
            .flat_map(examples)
            .chain(shape.samples.iter().cloned());
        for resource in suggested.filter(|resource| shape.contains(resource)) {
            if let Some(solution) = self.solve(&resource)? {
                return Ok(Some(solution));
            }
        }
        let (mut shape, mut tests) = (shape.clone(), Tests::default());
        shape.samples.clear();
        shape.required.0.extend(self.required());
        self.add_tests(&mut tests);
        shape
            .classes(&tests)?
            .iter()
            .find_map(|resource| self.solve(resource).transpose())
            .transpose()
    }

    /// The text with an example in the place of each opaque value, as a witness shows it.
    pub fn with_examples(&self, text: &str) -> String {
        self.opaque
            .iter()
            .fold(text.to_owned(), |text, (symbol, example)| {
                text.replace(*symbol, example)
            })
    }

    /// The patterns that Allows list.
    pub fn allowed_patterns(&self) -> impl Iterator<Item = &Pattern> {
        let allows = self.entries.iter().filter(|entry| !entry.term.is_deny());
        allows
            .filter_map(|entry| entry.resources.as_ref())
            .filter(|all| !all.is_negated)
            .flat_map(|all| &all.patterns)
    }

    /// The resources that a statement names without a wildcard.
    pub fn named_resources(&self) -> impl Iterator<Item = Glob> {
        let patterns = self
            .entries
            .iter()
            .flat_map(|entry| &entry.resources)
            .flat_map(|all| &all.patterns);
        patterns
            .filter(|one| !one.has_wildcards())
            .map(|one| Glob::literal(&one.spelled()))
    }

    /// Tests that every allowed resource passes, which spares exploring the others.
    pub fn required(&self) -> impl Iterator<Item = Vec<Glob>> {
        let needed = [Layer::Identity, Layer::Bucket, Layer::Endpoint].into_iter();
        needed
            .filter(|layer| !self.can_do_without(Some(*layer)))
            .map(|layer| {
                let allows = self
                    .entries
                    .iter()
                    .filter(|entry| !entry.term.is_deny() && entry.term.layer == layer);
                // What only may fit does not help towards a certain answer.
                let allows = allows.filter(|entry| entry.fits >= self.goal);
                let globs = allows.flat_map(|entry| match &entry.resources {
                    Some(Resources {
                        patterns,
                        is_negated: false,
                        ..
                    }) if self.goal == Truth::Yes => patterns
                        .iter()
                        .filter_map(|one| one.globs(Syntax::Resource).sure)
                        .collect(),
                    Some(Resources {
                        patterns,
                        otherwise: Truth::No,
                        is_negated: false,
                    }) => patterns
                        .iter()
                        .flat_map(|one| one.globs(Syntax::Resource).all())
                        .collect(),
                    _ => vec![Glob::at_least(0, Kinds::ANY)],
                });
                globs.collect()
            })
    }

    /// Adds what tells apart the resources that the statements treat differently.
    pub fn add_tests(&self, tests: &mut Tests) {
        // Within a layer it makes no difference which of the plain Allows matches, or which plain Deny.
        let mut merged = Vec::<(&Entry<'_>, Vec<Pattern>)>::new();
        for entry in &self.entries {
            let Some(resources) = &entry.resources else {
                continue;
            };
            let is_plain = entry.decided_after == 0
                && !resources.is_negated
                && resources.otherwise == Truth::No;
            let is_alike =
                |other: &Entry<'_>| other.fits == entry.fits && other.term.counts_as(entry.term);
            match merged.iter_mut().find(|(other, _)| is_alike(other)) {
                _ if !is_plain => tests.add(&resources.patterns, Syntax::Resource),
                Some((_, patterns)) => patterns.extend(resources.patterns.iter().cloned()),
                None => merged.push((entry, resources.patterns.clone())),
            }
        }
        merged
            .iter()
            .for_each(|(_, patterns)| tests.add(patterns, Syntax::Resource));
    }

    /// Values with which the action is allowed on this resource.
    pub fn solve(&self, resource: &str) -> Result<Option<Solution>, TooLarge> {
        let mut fitting = Fitting::new();
        for (
            index,
            Entry {
                fits, resources, ..
            },
        ) in self.entries.iter().enumerate()
        {
            self.spend(resources.as_ref().map_or(1, |all| all.patterns.len()))?;
            fitting.push((
                index,
                fits.and(
                    resources
                        .as_ref()
                        .map_or(Truth::Yes, |all| all.cover(resource)),
                ),
            ));
        }
        fitting.retain(|(_, fits)| *fits != Truth::No);
        let mut chosen = Vec::new();
        Ok(self.choose(&fitting, &mut chosen)?.map(|value| {
            let mut context = self.context.clone();
            self.keys
                .iter()
                .zip(&chosen)
                .for_each(|(one, values)| context.set(&one.key, values.to_vec()));
            let is_certain = value == Truth::Yes && self.keys.iter().all(|one| one.is_chosen);
            Solution {
                resource: resource.to_owned(),
                context,
                is_certain,
            }
        }))
    }

    /// Chooses values for the keys after `chosen`, and gives the decision if it reaches the goal.
    fn choose<'s>(
        &'s self,
        fitting: &Fitting,
        chosen: &mut Vec<&'s [String]>,
    ) -> Result<Option<Truth>, TooLarge> {
        let entries = fitting
            .iter()
            .filter_map(|(index, fits)| Some((self.entries.get(*index)?, *fits)));
        // A Deny that is not yet decided may still be avoided.
        let hopeful = entries
            .clone()
            .filter(|(one, _)| !one.term.is_deny() || one.decided_after <= chosen.len());
        let at_best = self
            .formula
            .value(hopeful.map(|(entry, fits)| (entry.term, fits)));
        let Some(key) = self.keys.get(chosen.len()).filter(|_| at_best >= self.goal) else {
            return Ok((at_best >= self.goal).then_some(at_best));
        };
        self.spend(key.options.len() * (fitting.len() + 1))?;
        let mut seen = HashSet::new();
        let outcomes = key.options.iter().map(|(values, all)| {
            let fits = |(index, fits): &(usize, Truth)| {
                all.get(*index).map_or(*fits, |more| fits.and(*more))
            };
            (values, Vec::from_iter(fitting.iter().map(fits)))
        });
        let outcomes = Vec::from_iter(outcomes.filter(|(_, outcome)| seen.insert(outcome.clone())));
        let outdoes = |better: &Vec<Truth>, worse: &Vec<Truth>| {
            let mut each = entries.clone().zip(better.iter().zip(worse));
            better != worse
                && each
                    .all(|((entry, _), (a, b))| if entry.term.is_deny() { a <= b } else { a >= b })
        };
        for (values, outcome) in &outcomes {
            if outcomes.len() <= MAX_OPTIONS_TO_COMPARE
                && outcomes.iter().any(|(_, other)| outdoes(other, outcome))
            {
                continue;
            }
            let rest = fitting
                .iter()
                .zip(outcome)
                .filter(|(_, fits)| **fits != Truth::No);
            chosen.push(values);
            if let Some(value) = self.choose(
                &rest.map(|((index, _), fits)| (*index, *fits)).collect(),
                chosen,
            )? {
                return Ok(Some(value));
            }
            chosen.pop();
        }
        Ok(None)
    }

    fn spend(&self, work: usize) -> Result<(), TooLarge> {
        self.work.set(self.work.get() + work);
        if self.work.get() > MAX_WORK {
            Err(TooLarge)
        } else {
            Ok(())
        }
    }
}

impl Resources {
    fn of(term: &Term<'_>, context: &Context) -> Option<Self> {
        let listed = term.statement.resources.as_ref()?;
        let mut resources = Self {
            patterns: Vec::new(),
            otherwise: Truth::No,
            is_negated: listed.is_negated,
        };
        for template in &listed.listed {
            match template.fill(context, listed.is_negated) {
                Ok(pattern) => resources.patterns.push(pattern),
                Err(always) => resources.otherwise = resources.otherwise.or(always),
            }
        }
        Some(resources)
    }

    fn cover(&self, resource: &str) -> Truth {
        let each = self
            .patterns
            .iter()
            .map(|pattern| pattern.matches(Syntax::Resource, resource));
        Truth::any(each)
            .or(self.otherwise)
            .negated_if(self.is_negated)
    }
}

/// Names that a pattern may match, as a bucket and as an object.
pub fn examples(pattern: &Pattern) -> [String; 2] {
    let example = pattern.example();
    let object = format!("{example}/x");
    [example, object]
}
