//! The places that one caller can both read and write, and so use as a mailbox.

use super::answer::Answer;
use super::search::examples;
use crate::Truth;
use crate::automaton::{Tests, TooLarge};
use crate::pattern::{Pattern, Syntax};

/// Each as a pattern of the policies, with an object in it. The answers are about objects of one owner.
pub fn shared(
    reads: &[&Answer<'_>],
    writes: &[&Answer<'_>],
) -> Result<Vec<(String, String)>, TooLarge> {
    let Some(shape) = reads
        .first()
        .filter(|_| !writes.is_empty())
        .map(|answer| &answer.shape)
    else {
        return Ok(Vec::new());
    };
    let allows = |answers: &[&Answer<'_>], resource: &str| {
        answers
            .iter()
            .find_map(|answer| answer.search.solve(resource).transpose())
            .transpose()
    };
    let is_shared = |resource: &str| {
        Ok(allows(reads, resource)?.is_some() && allows(writes, resource)?.is_some())
    };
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

    // From the widest pattern to the narrowest, so that one inside another is left out.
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
        let Some(example) = examples.find(|one| shape.contains(one) && matches(pattern, one))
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
        let each = answers.iter().map(|answer| answer.search.required().next());
        rest.required
            .0
            .extend(each.collect::<Option<Vec<_>>>().map(|globs| globs.concat()));
    }
    searches().for_each(|search| search.add_tests(&mut tests));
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
