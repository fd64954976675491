//! The prefixes that one caller can both read and write, and so use as a mailbox.

use super::answer::Answer;
use super::search::examples;
use crate::Truth;
use crate::automaton::{Tests, TooLarge};
use crate::pattern::{Pattern, Syntax};

/// Each shared prefix as a pattern of the policies, with an example of an object in it. The answers
/// are about the objects of one owner.
pub fn shared(
    reads: &[&Answer<'_>],
    writes: &[&Answer<'_>],
) -> Result<Vec<(String, String)>, TooLarge> {
    let Some(first) = reads.first() else {
        return Ok(Vec::new());
    };
    if writes.is_empty() {
        return Ok(Vec::new());
    }
    let shape = &first.shape;
    let is_shared =
        |resource: &str| Ok(any_allows(reads, resource)? && any_allows(writes, resource)?);
    let searches = || reads.iter().chain(writes).map(|answer| &answer.search);
    let everything = Pattern::of("*");
    let mut patterns = Vec::from_iter(
        searches()
            .flat_map(|search| search.allowed_patterns())
            .chain([&everything]),
    );
    patterns.sort_by_cached_key(|pattern| {
        (pattern.spelled().replace('*', "").len(), pattern.spelled())
    });
    patterns.dedup();

    // The patterns are tried from the widest to the narrowest, so that a pattern inside another is
    // left out.
    let mut found = Vec::<(&Pattern, String)>::new();
    let matches = |pattern: &Pattern, resource: &str| {
        pattern.matches(Syntax::Resource, resource) != Truth::No
    };
    let narrowest = |resource: &str| {
        patterns
            .iter()
            .rfind(|pattern| matches(pattern, resource))
            .copied()
    };
    for pattern in &patterns {
        let mut examples = examples(pattern)
            .into_iter()
            .chain(shape.samples.iter().cloned());
        let Some(example) = examples.find(|name| shape.contains(name) && matches(pattern, name))
        else {
            continue;
        };
        if !found.iter().any(|(wider, _)| matches(wider, &example)) && is_shared(&example)? {
            found.push((narrowest(&example).unwrap_or(pattern), example));
        }
    }

    // What is left lies where patterns cross, or beside what a Deny takes out.
    let covered = found
        .iter()
        .flat_map(|(pattern, _)| pattern.globs(Syntax::Resource).all());
    let mut rest = shape.clone().without(covered);
    let mut tests = Tests::default();
    for answers in [reads, writes] {
        // If every answer requires some test, a shared object has to pass one of those tests.
        let required: Option<Vec<_>> = answers
            .iter()
            .map(|answer| answer.search.required().next())
            .collect();
        if let Some(globs) = required {
            rest.required.0.push(globs.concat());
        }
    }
    for search in searches() {
        search.add_tests(&mut tests);
    }
    for example in rest.classes(&tests)? {
        if !found.iter().any(|(pattern, _)| matches(pattern, &example)) && is_shared(&example)? {
            found.push((narrowest(&example).unwrap_or(&everything), example));
        }
    }
    let url = |arn: &str| {
        format!(
            "s3://{}",
            arn.split_once(":::").map_or("*", |(_, path)| path)
        )
    };
    Ok(found
        .iter()
        .map(|(pattern, example)| (url(&pattern.spelled()), url(example)))
        .collect())
}

fn any_allows(answers: &[&Answer<'_>], resource: &str) -> Result<bool, TooLarge> {
    for answer in answers {
        if answer.search.solve(resource)?.is_some() {
            return Ok(true);
        }
    }
    Ok(false)
}
