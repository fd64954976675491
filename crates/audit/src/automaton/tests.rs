//! The automata against plain matching, over every short text.

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::Truth;

const SYNTAXES: [Syntax; 5] = [
    Syntax::Exact,
    Syntax::IgnoringCase,
    Syntax::Wildcards,
    Syntax::Arn,
    Syntax::Resource,
];

fn texts(start: &str) -> Vec<String> {
    let longer = |texts: &Vec<String>| {
        Some(Vec::from_iter(texts.iter().flat_map(|text| {
            "aAb:".chars().map(move |one| format!("{text}{one}"))
        })))
    };
    std::iter::successors(Some(vec![start.to_owned()]), longer)
        .take(6)
        .flatten()
        .collect()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn every_way_to_match_has_a_class(
        tails in prop::collection::vec("[ab:*?]{0,4}", 1..4),
        excluded in "[ab*]{1,3}",
        syntax in prop::sample::select(&SYNTAXES[..]),
    ) {
        // Two more colons make an ARN.
        let start = "a:::";
        let patterns = Vec::from_iter(tails.iter().map(|tail| Pattern::of(&format!("{start}{tail}"))));
        let mut tests = Tests::default();
        patterns.chunks(1).for_each(|one| tests.add(one, syntax));
        let whole = if syntax == Syntax::Resource { "a:::*:*:*" } else { "a:::*" };
        let shape = Shape::new([Glob::of(whole)], "").without([Glob::of(&format!("{start}{excluded}"))]);
        let outcome = |text: &String| Vec::<Truth>::from_iter(patterns.iter().map(|one| one.matches(syntax, text)));

        let classes = shape.classes(&tests).unwrap();
        prop_assert!(classes.iter().all(|text| shape.contains(text)));
        let found = BTreeSet::from_iter(classes.iter().map(outcome));
        for text in texts(start).iter().filter(|text| shape.contains(text)) {
            prop_assert!(found.contains(&outcome(text)), "{text} is like none of {classes:?}");
        }
    }

    #[test]
    fn taken_names_are_excluded_as_their_globs_would_be(
        spelled in prop::collection::vec("[xy/*]{1,4}", 1..4),
        names in prop::collection::btree_set("[xyz]{1,2}", 0..12),
    ) {
        let tests = Tests(spelled.iter().map(|one| vec![Glob::of(&format!("s:{one}"))]).collect());
        let whole = Shape::new([Glob::literal("s:").then(Glob::at_least(1, Kinds::ANY))], "s:x");
        let globs = names.iter().flat_map(|name| [format!("s:{name}"), format!("s:{name}/*")]);
        let plain = whole.clone().without(globs.map(|one| Glob::of(&one)));
        let taken = Names { start: "s:".into(), names: names.clone().into(), has_keys: true };
        let lazy = Shape { taken: Some(taken), ..whole };
        let outcomes = |shape: &Shape| {
            let outcome = |text: &String| Vec::from_iter(tests.0.iter().map(|one| one[0].accepts(text)));
            BTreeSet::from_iter(shape.classes(&tests).unwrap().iter().map(outcome))
        };
        prop_assert!(lazy.classes(&tests).unwrap().iter().all(|text| plain.contains(text)));
        prop_assert_eq!(outcomes(&lazy), outcomes(&plain));
    }

    #[test]
    fn a_sure_answer_for_an_opaque_value_holds_for_every_value(
        spelled in "[ab*?%]{0,5}",
        text in "[ab%]{0,4}",
        syntax in prop::sample::select(&SYNTAXES[..]),
    ) {
        let answer = |value: &str| {
            let whole = |tail: &str| format!("a:::::{}", tail.replace('%', value));
            Pattern::of(&whole(&spelled)).matches(syntax, &whole(&text))
        };
        let sure = answer(&crate::pattern::OPAQUE.start().to_string());
        for value in ["", "a", "b", "ab", "ba:", "Abb"] {
            prop_assert!([Truth::Maybe, answer(value)].contains(&sure), "{value}");
        }
    }

    #[test]
    fn a_shape_has_no_class_only_if_it_has_no_text(
        required in prop::collection::vec("[ab*]{0,3}", 1..3),
        excluded in prop::collection::vec("[ab*]{0,3}", 1..3),
    ) {
        let globs = |spelled: &[String]| Vec::from_iter(spelled.iter().map(|one| Glob::of(one)));
        let shape = Shape::new(globs(&required), "").without(globs(&excluded));
        let has_text = texts("").iter().any(|text| shape.contains(text));
        prop_assert_eq!(shape.classes(&Tests::default()).unwrap().is_empty(), !has_text);
    }

    #[test]
    fn a_glob_accepts_what_its_pattern_matches(spelled in "[ab*]{0,5}") {
        let (glob, pattern) = (Glob::of(&spelled), Pattern::of(&spelled));
        for text in texts("") {
            prop_assert_eq!(Truth::from(glob.accepts(&text)), pattern.matches(Syntax::Wildcards, &text));
        }
    }
}

#[test]
fn a_glob_covers_another_only_if_it_accepts_all_of_its_texts() {
    let all = texts("");
    let spelled = Vec::from_iter(
        all.iter()
            .filter(|text| text.len() <= 3)
            .map(|text| text.replace(':', "*")),
    );
    let mut covered = 0;
    for wide in spelled.iter().map(|one| Glob::of(one)) {
        for narrow in spelled
            .iter()
            .map(|one| Glob::of(one))
            .filter(|narrow| wide.covers(narrow))
        {
            assert!(
                all.iter()
                    .all(|text| wide.accepts(text) || !narrow.accepts(text)),
                "{wide:?} {narrow:?}"
            );
            covered += usize::from(wide != narrow);
        }
    }
    assert!(covered > 100, "{covered}");
}

#[test]
fn patterns_that_overlap_in_too_many_ways_are_refused() {
    let tests = Tests(
        ('a'..='z')
            .map(|one| vec![Glob::of(&format!("*{one}*"))])
            .collect(),
    );
    assert!(Shape::new([Glob::of("*")], "x").classes(&tests).is_err());
}
