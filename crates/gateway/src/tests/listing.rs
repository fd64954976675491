//! Listings, compared with their plain definition.

use std::collections::BTreeSet;

use proptest::prelude::*;

use super::fixture::Fixture;

fn encode(text: &str) -> String {
    text.bytes().map(|byte| format!("%{byte:02X}")).collect()
}

/// The plain definition of a listing: each key with the prefix, cut after the next delimiter.
fn rolled_up<'a>(
    keys: impl Iterator<Item = &'a String>,
    prefix: &str,
    delimiter: &str,
) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    for key in keys {
        let Some(rest) = key.strip_prefix(prefix) else {
            continue;
        };
        let name = match rest.split_once(delimiter) {
            Some((head, _)) if !delimiter.is_empty() => format!("{prefix}{head}{delimiter}"),
            _ => key.clone(),
        };
        names.insert(name);
    }
    names
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 128,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn pages_add_up_to_the_plain_definition_of_a_listing(
        inputs in prop::collection::btree_set("(a|out|z)[ab/\u{d7ff}\u{10ffff}]{0,4}", 0..12),
        written in prop::collection::btree_set("out/[ab]{1,2}(/[ab])?", 0..6),
        prefix in "(|a|out|out/)",
        delimiter in "(|/|/|ab|\u{d7ff}|\u{10ffff})",
        after in "(||a/|out/a)",
        max in 1usize..4,
        v2: bool,
    ) {
        let mut inputs = inputs;
        inputs.retain(|key| !key.starts_with("out/"));
        let f = Fixture::new(&inputs);
        for key in &written {
            assert_eq!(f.ask(&format!("PUT /b/{key}")).status, 200);
        }
        let mut expected = rolled_up(inputs.iter().chain(&written), &prefix, &delimiter);
        expected.retain(|name| *name > after);

        let query = format!("prefix={prefix}&delimiter={}&max-keys={max}", encode(&delimiter));
        let start = if v2 { "list-type=2&start-after" } else { "marker" };
        let mut resume = format!("{start}={}", encode(&after));
        let mut listed = Vec::new();
        loop {
            let page = f.ask(&format!("GET /b?{query}&{resume}"));
            // The first `Prefix` repeats the request's own.
            let prefixes = page.all("Prefix").into_iter().skip(1);
            let names: BTreeSet<_> = page.all("Key").into_iter().chain(prefixes).collect();
            listed.extend(names.iter().map(|name| name.to_string()));
            if page.all("IsTruncated") == ["false"] {
                break;
            }
            prop_assert_eq!(names.len(), max);
            resume = if v2 {
                let token = page.all("NextContinuationToken")[0];
                format!("list-type=2&continuation-token={token}")
            } else {
                let markers = page.all("NextMarker");
                format!("marker={}", encode(markers.first().or(names.last()).unwrap()))
            };
        }
        prop_assert_eq!(listed, expected.into_iter().collect::<Vec<_>>());
    }
}
