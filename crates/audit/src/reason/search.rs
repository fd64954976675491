//! Finds a resource and values for the open keys with which one action is allowed, or shows that
//! none exist.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::keys::{Key, Open, Scenario, VERSION};

use super::values;
use crate::automaton::{Glob, Kinds, Shape, Tests, TooLarge};
use crate::catalogue::Action;
use crate::condition::Condition;
use crate::evaluate::{Formula, Term};
use crate::pattern::{OPAQUE, Pattern, Syntax};
use crate::request::is_party_key;
use crate::{Context, Layer, Statement, Truth};

/// How many statements and patterns one search may look at.
const MAX_WORK: usize = 20_000_000;
/// Dropping the options that others outdo takes the square of their number.
const MAX_OPTIONS_TO_COMPARE: usize = 64;

/// One action, by one caller, on the resources of one owner.
#[derive(Clone, Debug)]
pub struct Question<'a> {
    pub scenario: Scenario<'a>,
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

/// The search for a request that answers one question in one mode.
#[derive(Debug)]
pub struct Search<'a> {
    formula: &'a Formula<'a>,
    /// The least value of the formula that counts as allowed.
    goal: Truth,
    context: Context,
    /// The characters that stand for values which are not known, each with an example of its value.
    opaque: Vec<(char, String)>,
    entries: Vec<Entry<'a>>,
    keys: Vec<OpenKey>,
    work: Cell<usize>,
}

/// A term that may fit the request.
#[derive(Debug)]
struct Entry<'a> {
    term: &'a Term<'a>,
    /// How far the term fits, apart from the resource and the open keys.
    fits: Truth,
    /// `None` for a statement that has no `Resource` or `NotResource`.
    resources: Option<Resources>,
    /// How many of the open keys have to be chosen before the term is decided.
    decided_after: usize,
}

#[derive(Debug)]
struct Resources {
    patterns: Vec<Pattern>,
    /// Whether any of the templates that give no pattern matches.
    otherwise: Truth,
    is_negated: bool,
}

#[derive(Debug)]
struct OpenKey {
    key: String,
    is_chosen: bool,
    /// The values to try, each with how far every entry fits them.
    options: Vec<(Vec<String>, Vec<Truth>)>,
}

#[derive(Clone, Debug)]
pub struct Solution {
    pub resource: String,
    pub context: Context,
    /// The request is allowed, and that rests on nothing unknown.
    pub is_certain: bool,
}

/// The entries that may still fit, by their number.
type Fitting = Vec<(usize, Truth)>;

impl Question<'_> {
    /// The condition keys that the statements use, in lower case, each with its spelling.
    pub fn keys(&self) -> BTreeMap<String, &str> {
        let mut keys = BTreeMap::new();
        for condition in self.conditions() {
            keys.insert(condition.key.clone(), condition.name.as_str());
        }
        for name in self.statements().flat_map(Statement::variables) {
            keys.insert(name.to_lowercase(), name);
        }
        keys
    }

    pub fn conditions(&self) -> impl Iterator<Item = &Condition> {
        self.statements()
            .flat_map(|statement| &statement.conditions)
    }

    fn statements(&self) -> impl Iterator<Item = &Statement> {
        self.terms.iter().map(|(term, _)| term.statement)
    }

    /// The lower-case keys that the statements use as variables.
    fn variables(&self) -> BTreeSet<String> {
        self.statements()
            .flat_map(Statement::variables)
            .map(str::to_lowercase)
            .collect()
    }

    /// The variables that are used for more than a comparison with the caller or the owner.
    fn variables_beyond_parties(&self) -> BTreeSet<String> {
        let mut templates: Vec<_> = self
            .statements()
            .flat_map(Statement::listed_resources)
            .collect();
        for condition in self.conditions() {
            if !is_party_key(&condition.key) {
                templates.extend(&condition.values);
            }
        }
        templates
            .into_iter()
            .flat_map(|template| template.variables())
            .map(str::to_lowercase)
            .collect()
    }

    /// The versions that conditions name in full, and whose contents therefore cannot change.
    fn named_versions(&self, context: &Context) -> Vec<Glob> {
        let mut versions = Vec::new();
        for condition in self
            .conditions()
            .filter(|condition| condition.key == VERSION)
        {
            for pattern in condition.patterns(context) {
                let version = pattern.spelled();
                // The version "null" is replaced by the next write while versioning is off.
                if !pattern.has_wildcards() && version != "null" {
                    versions.push(Glob::literal(&version));
                }
            }
        }
        versions
    }
}

impl<'a> Search<'a> {
    /// `None` if no resource and no values can help.
    pub fn new(question: &Question<'a>, mode: Mode) -> Option<Self> {
        let variables = question.variables();
        let mut exact = Context::default();
        let mut open_keys = Vec::<(String, Open)>::new();
        let mut unused = OPAQUE;
        let mut opaque = Vec::new();
        for key in question.keys().into_keys() {
            let open = match question.scenario.key(&key, question.action) {
                Key::Open(open) => open,
                Key::Fixed(values) => {
                    exact.set(&key, values);
                    continue;
                }
            };
            let is_variable = variables.contains(&key);
            if mode == Mode::Certain && open.is_given() && is_variable {
                // Every request has this key, so the code can put its value into a name, whatever
                // that value is.
                if let Some(symbol) = unused.next() {
                    exact.set(&key, vec![symbol.to_string()]);
                    opaque.push((symbol, open.example(&key)));
                } else {
                    exact.set_unknown(&key);
                }
            } else if mode == Mode::Certain && !open.is_chosen {
                exact.set_unknown(&key);
            } else if mode == Mode::Possible && is_variable {
                // A variable ties one key to other texts, which classes cannot express.
                exact.set_unknown(&key);
            } else if is_variable {
                exact.set(&key, open.shape.samples);
            } else {
                exact.set_unknown(&key);
                open_keys.push((key, open));
            }
        }
        // A value that only stands for its class is exact in a condition on the caller or the
        // owner. Anywhere else it is unknown.
        let mut context = exact.clone();
        if mode == Mode::Possible {
            for key in question.variables_beyond_parties() {
                if question.scenario.is_representative(&key) {
                    context.set_unknown(&key);
                }
            }
        }

        let mut entries = Vec::new();
        for &(term, covers) in &question.terms {
            let mut fits = covers.and(term.statement.in_force());
            for condition in &term.statement.conditions {
                if open_keys.iter().any(|(key, _)| *key == condition.key) {
                    continue;
                }
                let known = if is_party_key(&condition.key) {
                    &exact
                } else {
                    &context
                };
                fits = fits.and(condition.holds(known));
            }
            if fits != Truth::No {
                entries.push(Entry {
                    term,
                    fits,
                    resources: None,
                    decided_after: 0,
                });
            }
        }
        let goal = if mode == Mode::Possible {
            Truth::Maybe
        } else {
            Truth::Yes
        };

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
        for (key, mut open) in open_keys {
            if question.skips_named_versions && key == VERSION {
                let named = question.named_versions(&search.context);
                open.shape.excluded.extend(named);
            }
            search.add_key(key, &open);
        }
        Some(search)
    }

    /// Lists the values to try for an open key.
    fn add_key(&mut self, key: String, open: &Open) {
        let on_key = |entry: &Entry<'a>| {
            entry
                .term
                .statement
                .conditions
                .iter()
                .filter(|condition| condition.key == key)
        };
        let conditions = Vec::from_iter(self.entries.iter().flat_map(on_key));
        let classes = values::classes(open, &conditions, &self.context);
        let Some(classes) =
            classes.filter(|all| all.len().saturating_mul(self.entries.len()) < MAX_WORK)
        else {
            // The values cannot be listed, so no condition on this key can be decided.
            for entry in &mut self.entries {
                if on_key(entry).next().is_some() {
                    entry.fits = entry.fits.and(Truth::Maybe);
                }
            }
            return;
        };
        let mut context = self.context.clone();
        let mut options = Vec::new();
        for values in classes {
            context.set(&key, values.clone());
            let fits = |entry| Truth::all(on_key(entry).map(|condition| condition.holds(&context)));
            options.push((values, self.entries.iter().map(fits).collect()));
        }
        for entry in &mut self.entries {
            if on_key(entry).next().is_some() {
                entry.decided_after = self.keys.len() + 1;
            }
        }
        self.keys.push(OpenKey {
            key,
            is_chosen: open.is_chosen || conditions.is_empty(),
            options,
        });
    }

    /// Whether the goal is in reach if no Deny applies, and no Allow of `layer` does.
    fn can_do_without(&self, layer: Option<Layer>) -> bool {
        let allows = self
            .entries
            .iter()
            .filter(|entry| !entry.term.is_deny() && Some(entry.term.layer) != layer);
        self.formula
            .value(allows.map(|entry| (entry.term, entry.fits)))
            >= self.goal
    }

    pub fn find(&self, shape: &Shape) -> Result<Option<Solution>, TooLarge> {
        // A name that a policy suggests usually does, and reads better. Only a "no" needs the
        // automata.
        let suggested = self
            .allowed_patterns()
            .flat_map(examples)
            .chain(shape.samples.iter().cloned());
        for resource in suggested.filter(|resource| shape.contains(resource)) {
            if let Some(solution) = self.solve(&resource)? {
                return Ok(Some(solution));
            }
        }
        let mut shape = shape.clone();
        let mut tests = Tests::default();
        shape.samples.clear();
        shape.required.0.extend(self.required());
        self.add_tests(&mut tests);
        for resource in shape.classes(&tests)? {
            if let Some(solution) = self.solve(&resource)? {
                return Ok(Some(solution));
            }
        }
        Ok(None)
    }

    /// The text with an example in the place of each opaque value, as a witness shows it.
    pub fn with_examples(&self, text: &str) -> String {
        let mut text = text.to_owned();
        for (symbol, example) in &self.opaque {
            text = text.replace(*symbol, example);
        }
        text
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
            .filter(|pattern| !pattern.has_wildcards())
            .map(|pattern| Glob::literal(&pattern.spelled()))
    }

    /// Tests that every allowed resource passes, which spares exploring the others.
    pub fn required(&self) -> impl Iterator<Item = Vec<Glob>> {
        [Layer::Identity, Layer::Bucket, Layer::Endpoint]
            .into_iter()
            .filter(|layer| !self.can_do_without(Some(*layer)))
            .map(|layer| self.allowed_in(layer))
    }

    /// Globs that together accept every resource on which the layer's Allows can reach the goal.
    fn allowed_in(&self, layer: Layer) -> Vec<Glob> {
        let mut globs = Vec::new();
        for entry in &self.entries {
            // An entry that only may fit does not help towards a certain answer.
            if entry.term.is_deny() || entry.term.layer != layer || entry.fits < self.goal {
                continue;
            }
            match &entry.resources {
                Some(resources) if !resources.is_negated && self.goal == Truth::Yes => {
                    for pattern in &resources.patterns {
                        globs.extend(pattern.globs(Syntax::Resource).sure);
                    }
                }
                Some(resources) if !resources.is_negated && resources.otherwise == Truth::No => {
                    for pattern in &resources.patterns {
                        globs.extend(pattern.globs(Syntax::Resource).all());
                    }
                }
                _ => globs.push(Glob::at_least(0, Kinds::ANY)),
            }
        }
        globs
    }

    /// Adds what tells apart the resources that the statements treat differently.
    pub fn add_tests(&self, tests: &mut Tests) {
        // Within a layer it makes no difference which of the plain Allows matches, or which plain
        // Deny.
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
        for (_, patterns) in &merged {
            tests.add(patterns, Syntax::Resource);
        }
    }

    /// Values with which the action is allowed on this resource.
    pub fn solve(&self, resource: &str) -> Result<Option<Solution>, TooLarge> {
        let mut fitting = Fitting::new();
        for (index, entry) in self.entries.iter().enumerate() {
            let mut fits = entry.fits;
            if let Some(resources) = &entry.resources {
                self.spend(resources.patterns.len())?;
                fits = fits.and(resources.cover(resource));
            } else {
                self.spend(1)?;
            }
            if fits != Truth::No {
                fitting.push((index, fits));
            }
        }
        let mut chosen = Vec::new();
        let Some(is_allowed) = self.choose(&fitting, &mut chosen)? else {
            return Ok(None);
        };
        let mut context = self.context.clone();
        for (open, values) in self.keys.iter().zip(chosen) {
            context.set(&open.key, values.to_vec());
        }
        Ok(Some(Solution {
            resource: resource.to_owned(),
            context,
            is_certain: is_allowed == Truth::Yes && self.keys.iter().all(|open| open.is_chosen),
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
            .filter(|(entry, _)| !entry.term.is_deny() || entry.decided_after <= chosen.len());
        let at_best = self
            .formula
            .value(hopeful.map(|(entry, fits)| (entry.term, fits)));
        if at_best < self.goal {
            return Ok(None);
        }
        let Some(key) = self.keys.get(chosen.len()) else {
            return Ok(Some(at_best));
        };
        self.spend(key.options.len() * (fitting.len() + 1))?;
        // Of the values that the entries fit in the same way, only the first is tried.
        let mut seen = HashSet::new();
        let mut outcomes = Vec::new();
        for (values, fits_values) in &key.options {
            let mut outcome = Vec::with_capacity(fitting.len());
            for (index, fits) in fitting {
                let fits_value = fits_values.get(*index).copied().unwrap_or(Truth::Yes);
                outcome.push(fits.and(fits_value));
            }
            if seen.insert(outcome.clone()) {
                outcomes.push((values, outcome));
            }
        }
        // The formula is monotonic, so values that fit more Allows and fewer Denies are never
        // worse.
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
            let mut still_fitting = Fitting::new();
            for ((index, _), fits) in fitting.iter().zip(outcome) {
                if *fits != Truth::No {
                    still_fitting.push((*index, *fits));
                }
            }
            chosen.push(values);
            if let Some(value) = self.choose(&still_fitting, chosen)? {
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
