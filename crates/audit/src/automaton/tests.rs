//! The automata against plain matching, over every short text.

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::Truth;
use crate::pattern::{Pattern, Syntax};

const SYNTAXES: [Syntax; 5] = [
    Syntax::Exact,
    Syntax::IgnoringCase,
    Syntax::Wildcards,
    Syntax::Arn,
    Syntax::Resource,
];

/// `start` followed by every text of up to five characters from a small alphabet.
fn texts(start: &str) -> Vec<String> {
    let mut texts = vec![start.to_owned()];
    let mut longest = texts.clone();
    for _ in 0..5 {
        let mut longer = Vec::new();
        for text in &longest {
            longer.extend("aAb:".chars().map(|character| format!("{text}{character}")));
        }
        texts.extend(longer.iter().cloned());
        longest = longer;
    }
    texts
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 64,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_way_to_match_has_a_class(
        tails in prop::collection::vec("[ab:*?]{0,4}", 1..4),
        excluded in "[ab*]{1,3}",
        syntax in prop::sample::select(&SYNTAXES[..]),
    ) {
        // Two more colons make an ARN.
        let start = "a:::";
        let patterns: Vec<_> =
            tails.iter().map(|tail| Pattern::of(&format!("{start}{tail}"))).collect();
        let mut tests = Tests::default();
        for pattern in patterns.chunks(1) {
            tests.add(pattern, syntax);
        }
        let whole = if syntax == Syntax::Resource { "a:::*:*:*" } else { "a:::*" };
        let excluded = Glob::of(&format!("{start}{excluded}"));
        let shape = Shape::new([Glob::of(whole)], "").without([excluded]);
        let outcome = |text: &String| -> Vec<Truth> {
            patterns.iter().map(|pattern| pattern.matches(syntax, text)).collect()
        };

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
        let test = |tail: &String| vec![Glob::of(&format!("s:{tail}"))];
        let tests = Tests(spelled.iter().map(test).collect());
        let whole = Shape::new([Glob::literal("s:").then(Glob::at_least(1, Kinds::ANY))], "s:x");
        let globs = names.iter().flat_map(|name| [format!("s:{name}"), format!("s:{name}/*")]);
        let plain = whole.clone().without(globs.map(|text| Glob::of(&text)));
        let taken = Names { start: "s:".into(), names: names.clone().into(), has_keys: true };
        let lazy = Shape { taken: Some(taken), ..whole };
        let outcomes = |shape: &Shape| {
            let outcome = |text: &String| -> Vec<bool> {
                tests.0.iter().map(|test| test[0].accepts(text)).collect()
            };
            shape.classes(&tests).unwrap().iter().map(outcome).collect::<BTreeSet<_>>()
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
        let globs = |spelled: &[String]| -> Vec<Glob> {
            spelled.iter().map(|text| Glob::of(text)).collect()
        };
        let shape = Shape::new(globs(&required), "").without(globs(&excluded));
        let has_text = texts("").iter().any(|text| shape.contains(text));
        prop_assert_eq!(shape.classes(&Tests::default()).unwrap().is_empty(), !has_text);
    }

    #[test]
    fn a_glob_accepts_what_its_pattern_matches(spelled in "[ab*]{0,5}") {
        let glob = Glob::of(&spelled);
        let pattern = Pattern::of(&spelled);
        for text in texts("") {
            let matches = pattern.matches(Syntax::Wildcards, &text);
            prop_assert_eq!(Truth::from(glob.accepts(&text)), matches);
        }
    }
}

#[test]
fn a_glob_covers_another_only_if_it_accepts_all_of_its_texts() {
    let short_texts = texts("");
    let spelled = Vec::from_iter(
        short_texts
            .iter()
            .filter(|text| text.len() <= 3)
            .map(|text| text.replace(':', "*")),
    );
    let mut covered = 0;
    for wide in spelled.iter().map(|text| Glob::of(text)) {
        for narrow in spelled
            .iter()
            .map(|text| Glob::of(text))
            .filter(|narrow| wide.covers(narrow))
        {
            assert!(
                short_texts
                    .iter()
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
            .map(|letter| vec![Glob::of(&format!("*{letter}*"))])
            .collect(),
    );
    assert!(Shape::new([Glob::of("*")], "x").classes(&tests).is_err());
}
