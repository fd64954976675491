//! The bound against what the rules really accept, found by trying everything in a small world.

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use super::*;
use crate::{Allowance, Rewriter, RuleSet};

const ROOMY: RunLimits = RunLimits {
    bytes: 1 << 30,
    objects: 1000,
    seconds: 60,
    always_waits: true,
};

fn rule(name: &str, max_size: Option<u64>, max_count: Option<u64>, content: Content) -> Rule {
    Rule {
        name: name.into(),
        max_size,
        max_count,
        content,
        ..Rule::default()
    }
}

fn plain(rules: &[Rule]) -> [Outlet<'_>; 1] {
    [Outlet {
        rules,
        ..Outlet::default()
    }]
}

/// For each of these bodies that may leave under this name, its size and what leaves.
fn leaving(rules: &RuleSet, name: &str, bodies: &[Vec<u8>]) -> Vec<(u64, Vec<u8>)> {
    let rewriter = rules
        .typed_rule(name)
        .map(|rule| Rewriter::new(rule).unwrap());
    let mut allowed = Vec::new();
    for body in bodies {
        let size = body.len() as u64;
        if rules.admit(name, size).is_err() {
            continue;
        }
        let Some(rewriter) = &rewriter else {
            allowed.push((size, body.clone()));
            continue;
        };
        let mut out = Vec::new();
        let rewritten = rewriter.rewrite(body.as_slice(), &mut out, &mut Allowance::default());
        if rewritten.is_ok() {
            allowed.push((size, out));
        }
    }
    allowed
}

/// The number of different releases that outboxes of these names and bodies lead to, and the bound
/// on it.
fn enumerate(
    rules: &[Rule],
    names: &[&str],
    bodies: &[Vec<u8>],
    limits: RunLimits,
) -> (usize, f64) {
    let set = RuleSet::new(rules).unwrap();
    let mut outboxes = vec![(0, Vec::new())];
    for name in names {
        let choices = leaving(&set, name, bodies);
        for (bytes, outbox) in outboxes.clone() {
            let fitting = choices.iter().filter(|(size, _)| {
                bytes + size <= limits.bytes && (outbox.len() as u64) < limits.objects
            });
            outboxes.extend(fitting.map(|(size, body)| {
                (
                    bytes + size,
                    [&outbox[..], &[(*name, body.clone())]].concat(),
                )
            }));
        }
    }
    outboxes.retain(|(_, outbox)| {
        set.surplus(outbox.iter().map(|(name, _)| *name))
            .iter()
            .all(Option::is_none)
    });
    let releases = BTreeSet::from_iter(outboxes.into_iter().map(|(_, outbox)| outbox)).len();

    let capacity = Capacity::of(plain(rules), limits);
    assert!(capacity.bits as f64 >= ((releases - 1) as f64 * limits.seconds as f64 + 1.0).log2());
    let bound = (capacity.shares[0]
        .iter()
        .map(|share| share.bits)
        .sum::<f64>()
        + capacity.uncounted_bits)
        .exp2();
    assert!(
        releases as f64 <= bound * (1.0 + 1e-12),
        "{releases} releases, and a bound of {bound}: {rules:?}"
    );
    (releases, bound)
}

fn texts(texts: impl IntoIterator<Item = String>) -> Vec<Vec<u8>> {
    texts.into_iter().map(String::into_bytes).collect()
}

#[test]
fn a_verdict_and_a_score_come_to_a_few_bits() {
    let properties =
        json!({"ok": {"type": "boolean"}, "n": {"type": "integer", "minimum": 0, "maximum": 1023}});
    let schema = json!({"type": "object", "properties": properties, "required": ["ok", "n"], "additionalProperties": false});
    let rules = [rule("v.json", None, None, Content::Json { schema })];
    let spellings = (-2..1030).flat_map(|n| {
        ["true", "false", "1"].into_iter().flat_map(move |ok| {
            [
                format!(r#"{{"ok":{ok},"n":{n}}}"#),
                format!(r#"{{"n": {n}.0, "ok": {ok}}}"#),
                format!(r#"{{"ok":{ok},"n":{n},"x":0}}"#),
            ]
        })
    });
    let (releases, bound) = enumerate(&rules, &["v.json", "other"], &texts(spellings), ROOMY);
    assert_eq!((releases, bound.round()), (2049, 2049.0));
    assert_eq!(Capacity::of(plain(&rules), ROOMY).bits, 17);
    assert_eq!(Capacity::of([], ROOMY).bits, 0);
}

#[test]
fn names_counts_and_sizes_are_all_in_the_bound() {
    let bodies = Vec::from_iter((0..=255).map(|byte| vec![byte]).chain([vec![], vec![0, 0]]));
    let names = ["a0", "a1", "a2", "b0", "b1", "b2", "c/0"];
    let bytes = |name, size, count| rule(name, Some(size), count, Content::Bytes);
    for (rules, limits, expected) in [
        (vec![bytes("a0", 1, None)], ROOMY, 258),
        (vec![bytes("{a,b}[0-2]", 0, None)], ROOMY, 64),
        (vec![bytes("?[01]", 0, Some(2))], ROOMY, 11),
        (
            vec![bytes("a[!2]", 1, Some(1)), bytes("b0", 0, None)],
            ROOMY,
            515 * 2,
        ),
        (
            vec![bytes("**", 0, Some(0)), bytes("c/0", 0, None)],
            ROOMY,
            2,
        ),
        (
            vec![bytes("a[01]", 9, None)],
            RunLimits { bytes: 1, ..ROOMY },
            4 + 4 * 256,
        ),
        (
            vec![bytes("[ab][0-2]", 0, None)],
            RunLimits {
                objects: 1,
                ..ROOMY
            },
            7,
        ),
        (
            vec![],
            RunLimits {
                bytes: 1,
                objects: 1,
                ..ROOMY
            },
            1 + 7 * 257,
        ),
    ] {
        assert_eq!(
            enumerate(&rules, &names, &bodies, limits).0,
            expected,
            "{rules:?}"
        );
    }
}

#[test]
fn deletes_and_encodings_are_in_the_bound() {
    let releases = |rule: Rule, is_update, keeps_encodings| {
        let outlet = Outlet {
            rules: &[rule],
            is_key: false,
            is_update,
            keeps_encodings,
        };
        Capacity::of([outlet], ROOMY).shares[0][0]
            .bits
            .exp2()
            .round()
    };
    let empty = rule("[abc]", Some(0), None, Content::Bytes);
    // Each of three names is left alone or written; in an update it can also be deleted.
    assert_eq!(releases(empty.clone(), false, true), 8.0);
    assert!((27.0..=64.0).contains(&releases(empty.clone(), true, true)));
    assert_eq!(
        releases(
            Rule {
                delete: Some(false),
                ..empty
            },
            true,
            true
        ),
        8.0
    );
    // Absent, empty, or one byte with no encoding or one of four.
    assert!(
        releases(rule("a", Some(1), None, Content::Bytes), false, true) >= f64::from(2 + 256 * 5)
    );
}

#[test]
fn rows_and_their_order_are_in_the_bound() {
    let cells = [
        "", "0", "1", "2", "-0.04", "0.14", "0.2", "0.26", "true", "a",
    ];
    let rows = || {
        cells
            .iter()
            .map(|cell| format!("\"{cell}\"\n"))
            .chain([String::new()])
    };
    let three = rows().flat_map(|a| {
        rows()
            .flat_map(|b| rows().map(move |c| b.clone() + &c))
            .map(move |rest| a.clone() + &rest)
    });
    let three = Vec::from_iter(three);
    for (kind, values) in [
        (ColumnType::Boolean, 3),
        (ColumnType::Integer { min: 0, max: 2 }, 4),
        (
            ColumnType::Number {
                min: 0.0,
                max: 0.2,
                decimals: Some(1),
            },
            4,
        ),
        (
            ColumnType::Enum {
                values: vec!["a".into()],
            },
            2,
        ),
    ] {
        let columns = vec![Column {
            name: "x".into(),
            nullable: true,
            kind,
        }];
        let rules = [rule(
            "t",
            None,
            None,
            Content::Csv {
                columns,
                max_rows: Some(2),
            },
        )];
        let tables = texts(three.iter().map(|rows| format!("x\n{rows}")));
        assert_eq!(
            enumerate(&rules, &["t"], &tables, ROOMY).0,
            2 + values + values * values
        );
    }
    let rules = [rule(
        "t",
        None,
        None,
        Content::Jsonl {
            schema: json!({"enum": ["a", "0"]}),
            max_rows: Some(2),
        },
    )];
    assert_eq!(enumerate(&rules, &["t"], &texts(three), ROOMY).0, 8);
}

/// Scalars, and short arrays and small objects of some of them.
fn world() -> Vec<Value> {
    let small = [
        json!(null),
        json!(true),
        json!(false),
        json!(0),
        json!(1),
        json!(2),
        json!(""),
    ];
    let mut values = Vec::from_iter((-3..6).map(Value::from).chain([
        json!(0.5),
        json!("a"),
        json!([]),
        json!({}),
    ]));
    for a in &small {
        values.extend([
            a.clone(),
            json!([a]),
            json!([a, a, a]),
            json!({"a": a}),
            json!({"b": a}),
            json!({"c": a}),
        ]);
        values.extend(
            small
                .iter()
                .flat_map(|b| [json!([a, b]), json!({"a": a, "b": b})]),
        );
    }
    values
}

fn schemas() -> impl Strategy<Value = Value> {
    let leaves = vec![
        json!({}),
        json!({"type": "boolean"}),
        json!({"type": ["null", "boolean"]}),
        json!({"type": "integer", "minimum": -0.5, "maximum": 2}),
        json!({"type": "integer", "exclusiveMinimum": 0, "exclusiveMaximum": 2.5}),
        json!({"type": "number", "minimum": 0, "maximum": 1}),
        json!({"type": "string", "maxLength": 0}),
        json!({"enum": [1.0, "", [], null]}),
        json!({"const": 1}),
        json!({"$ref": "#/definitions/flag"}),
        json!({"$ref": "#/definitions/flag", "enum": [true]}),
    ];
    prop::sample::select(leaves).prop_recursive(3, 12, 2, |inner| {
        (inner.clone(), inner, 0..11usize, 0..3u8).prop_map(|(a, b, shape, n)| match shape {
            0 => json!({"anyOf": [a, b]}),
            1 => json!({"oneOf": [a, b]}),
            2 => json!({"allOf": [a, b]}),
            3 => json!({"type": "array", "items": a, "maxItems": n}),
            4 => json!({"type": "array", "prefixItems": [a], "items": b, "minItems": n, "maxItems": 2}),
            5 => json!({"type": "array", "prefixItems": [a, b], "items": false, "minItems": n}),
            6 => json!({"type": "array", "items": [a], "additionalItems": b, "maxItems": n}),
            7 => json!({"type": "object", "properties": {"a": a, "b": b}, "required": ["a"], "additionalProperties": false}),
            8 => json!({"type": "object", "properties": {"a": a}, "patternProperties": {"b": b}, "additionalProperties": false}),
            9 => json!({"type": "object", "properties": {"a": a}}),
            _ => json!({"not": a, "allOf": [b]}),
        })
    })
}

proptest! {
    #![proptest_config(Config { cases: 600, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn no_schema_of_any_draft_accepts_more_than_is_counted(
        schema in schemas(),
        draft in prop::sample::select(&["draft-04", "draft-07", "draft/2019-09", "draft/2020-12"][..]),
    ) {
        let scheme = if draft.contains('/') { "https" } else { "http" };
        let url = format!("{scheme}://json-schema.org/{draft}/schema");
        let schema = json!({"$schema": url, "definitions": {"flag": {"type": "boolean"}}, "allOf": [schema]});
        let rules = [rule("v", None, None, Content::Json { schema })];
        prop_assume!(RuleSet::new(&rules).is_ok());
        enumerate(&rules, &["v"], &texts(world().iter().map(Value::to_string)), ROOMY);
    }
}

#[test]
fn what_cannot_be_counted_falls_back_to_the_bytes() {
    for schema in [
        json!({"type": "array", "items": {"$ref": "#"}, "maxItems": 1}),
        json!({"type": "object", "properties": {"ok": {"type": "boolean"}}}),
        json!({"allOf": [{"$id": "inner", "$schema": "http://json-schema.org/draft-04/schema#", "const": 1}]}),
    ] {
        let bits = |max_size| {
            Capacity::of(
                plain(&[rule(
                    "v",
                    max_size,
                    None,
                    Content::Json {
                        schema: schema.clone(),
                    },
                )]),
                ROOMY,
            )
            .bits
        };
        assert!(
            (800..810).contains(&bits(Some(100))) && bits(None) > 8 * ROOMY.bytes,
            "{schema}"
        );
    }
}
