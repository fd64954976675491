//! How many canonical values a JSON Schema accepts, at most.
//!
//! Every keyword can only narrow what the others accept, so one that is not understood is ignored.
//! The exceptions are the keywords that switch others off, and each is handled below.

use std::array::from_fn;
use std::collections::HashMap;

use serde_json::{Map, Value};

use super::{CHARACTERS, Ways};
use crate::formats::Dialect;

const TYPES: [&str; 7] = [
    "null", "boolean", "integer", "number", "string", "array", "object",
];
/// Beyond this a schema counts as endless, which keeps the stack small.
const MAX_DEPTH: usize = 64;

/// For each of [`TYPES`], where `number` is only those that are not integers.
type ByType = [Ways; 7];
const ANYTHING: ByType = [Ways::ENDLESS; 7];

pub fn values(schema: &Value) -> Ways {
    // A schema inside the schema could have another dialect, and references of its own.
    let is_resource = |value: &Value| {
        ["$id", "id", "$schema"]
            .iter()
            .any(|key| value.get(key).is_some_and(Value::is_string))
    };
    match Dialect::of(schema) {
        Ok(dialect) if !has_below(schema, &is_resource) => Counter {
            root: schema,
            dialect,
            known: HashMap::new(),
            depth: 0,
        }
        .total(Some(schema)),
        _ => Ways::ENDLESS,
    }
}

fn has_below(value: &Value, test: &impl Fn(&Value) -> bool) -> bool {
    let mut children = value
        .as_object()
        .into_iter()
        .flat_map(Map::values)
        .chain(value.as_array().into_iter().flatten());
    children.any(|child| test(child) || has_below(child, test))
}

struct Counter<'a> {
    root: &'a Value,
    dialect: Dialect,
    known: HashMap<&'a str, ByType>,
    depth: usize,
}

impl<'a> Counter<'a> {
    fn total(&mut self, schema: Option<&'a Value>) -> Ways {
        schema.map_or(Ways::ENDLESS, |schema| self.count(schema).into_iter().sum())
    }

    fn count(&mut self, schema: &'a Value) -> ByType {
        match schema {
            Value::Bool(false) => [Ways::NONE; 7],
            Value::Object(_) if self.depth < MAX_DEPTH => {
                self.depth += 1;
                let counted = self.count_keywords(schema);
                self.depth -= 1;
                counted
            }
            _ => ANYTHING,
        }
    }

    fn count_keywords(&mut self, schema: &'a Value) -> ByType {
        let mut bounds = Vec::from_iter(
            schema["$ref"]
                .as_str()
                .map(|reference| self.follow(reference)),
        );
        if self.dialect <= Dialect::Seven && schema.get("$ref").is_some() {
            return bounds.pop().unwrap_or(ANYTHING);
        }
        let (doubles, strings) = (
            Ways::from_bits(64.0),
            CHARACTERS.sequences(schema["maxLength"].as_u64()),
        );
        bounds.push([
            Ways::ONE,
            Ways::of(2),
            integers(schema),
            doubles,
            strings,
            self.arrays(schema),
            self.objects(schema),
        ]);
        if let Some(types) = schema.get("type") {
            let is_named = |name: &str| {
                types == name
                    || types
                        .as_array()
                        .is_some_and(|all| all.iter().any(|one| one == name))
            };
            let allowed =
                TYPES.map(|name| is_named(name) || (name == "integer" && is_named("number")));
            bounds.push(allowed.map(|is_allowed| {
                if is_allowed {
                    Ways::ENDLESS
                } else {
                    Ways::NONE
                }
            }));
        }
        bounds.extend(schema["enum"].as_array().map(|values| listed(values)));
        bounds.extend(
            schema
                .get("const")
                .filter(|_| self.dialect > Dialect::Four)
                .map(|one| listed(std::slice::from_ref(one))),
        );
        bounds.extend(
            schema["allOf"]
                .as_array()
                .into_iter()
                .flatten()
                .map(|part| self.count(part)),
        );
        for choices in [&schema["anyOf"], &schema["oneOf"]]
            .into_iter()
            .filter_map(Value::as_array)
        {
            let each = Vec::from_iter(choices.iter().map(|choice| self.count(choice)));
            bounds.push(from_fn(|kind| each.iter().map(|one| one[kind]).sum()));
        }
        from_fn(|kind| {
            bounds
                .iter()
                .map(|bound| bound[kind])
                .fold(Ways::ENDLESS, Ways::min)
        })
    }

    fn follow(&mut self, reference: &'a str) -> ByType {
        if let Some(known) = self.known.get(reference) {
            return *known;
        }
        // This stands for the schema while it is being counted, so one that refers to itself is endless.
        self.known.insert(reference, ANYTHING);
        let pointer = reference
            .strip_prefix('#')
            .filter(|pointer| !pointer.contains('%'));
        let counted = pointer
            .and_then(|pointer| self.root.pointer(pointer))
            .map_or(ANYTHING, |target| self.count(target));
        self.known.insert(reference, counted);
        counted
    }

    fn arrays(&mut self, schema: &'a Value) -> Ways {
        let (first, rest) = match schema.get("items") {
            items if self.dialect == Dialect::Of2020 => (schema["prefixItems"].as_array(), items),
            Some(Value::Array(first)) => (Some(first), schema.get("additionalItems")),
            items => (None, items),
        };
        let (least, mut room) = (
            schema["minItems"].as_u64().unwrap_or(0),
            schema["maxItems"].as_u64(),
        );
        let (mut shorter, mut this_long) = (Ways::NONE, Ways::ONE);
        for (length, item) in (0..room.unwrap_or(u64::MAX)).zip(first.into_iter().flatten()) {
            shorter = shorter
                + if length >= least {
                    this_long
                } else {
                    Ways::NONE
                };
            this_long = this_long * self.total(Some(item));
            room = room.map(|room| room - 1);
        }
        shorter + this_long * self.total(rest).sequences(room)
    }

    fn objects(&mut self, schema: &'a Value) -> Ways {
        if schema["additionalProperties"] != false || schema.get("patternProperties").is_some() {
            return Ways::ENDLESS;
        }
        let is_required = |name: &str| {
            schema["required"]
                .as_array()
                .is_some_and(|all| all.iter().any(|one| one == name))
        };
        let properties = schema["properties"].as_object().into_iter().flatten();
        properties
            .map(|(name, value)| self.total(Some(value)) + Ways::of((!is_required(name)).into()))
            .product()
    }
}

fn integers(schema: &Value) -> Ways {
    let number = |key: &str| schema[key].as_f64();
    let lowest = [
        number("minimum").map(f64::ceil),
        number("exclusiveMinimum").map(|bound| bound.floor() + 1.0),
    ];
    let highest = [
        number("maximum").map(f64::floor),
        number("exclusiveMaximum").map(|bound| bound.ceil() - 1.0),
    ];
    let lowest = lowest
        .into_iter()
        .flatten()
        .fold(f64::NEG_INFINITY, f64::max);
    let highest = highest.into_iter().flatten().fold(f64::INFINITY, f64::min);
    // Large bounds have been rounded on their way here.
    let rounding = (lowest.abs().max(highest.abs()) * 4.0 * f64::EPSILON).floor();
    // Those of 64 bits with or without a sign, and the doubles beyond them.
    Ways::about(highest - lowest + 1.0 + rounding).min(Ways::from_bits(66.0))
}

fn listed(values: &[Value]) -> ByType {
    let mut counts = [0; 7];
    for value in values {
        // A validator may compare large numbers as doubles, and so take several for the same.
        let is_large = |value: &Value| {
            value
                .as_f64()
                .is_some_and(|number| number.abs() >= 2f64.powi(53))
        };
        if is_large(value) || has_below(value, &is_large) {
            return ANYTHING;
        }
        counts[match value {
            Value::Null => 0,
            Value::Bool(_) => 1,
            Value::Number(number)
                if number.as_f64().is_some_and(|number| number.fract() == 0.0) =>
            {
                2
            }
            Value::Number(_) => 3,
            Value::String(_) => 4,
            Value::Array(_) => 5,
            Value::Object(_) => 6,
        }] += 1;
    }
    counts.map(Ways::of)
}
