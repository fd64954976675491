//! How many canonical values a JSON Schema accepts, at most.
//!
//! Every keyword can only narrow what the others accept, so an unknown keyword is ignored.
//! The exceptions are the keywords that switch others off, and each is handled below.

use std::array::from_fn;
use std::collections::HashMap;

use serde_json::Value;

use super::{CHARACTERS, Ways};
use crate::formats::{Dialect, children, target_of};

const TYPES: [&str; 7] = [
    "null", "boolean", "integer", "number", "string", "array", "object",
];
/// Beyond this a schema counts as endless, which keeps the stack small.
const MAX_DEPTH: usize = 64;

/// A count for each of [`TYPES`], where `number` counts only the numbers that are not integers.
type ByType = [Ways; 7];
const ANYTHING: ByType = [Ways::ENDLESS; 7];

pub fn values(schema: &Value) -> Ways {
    // A schema inside the schema could have another dialect, and references of its own.
    let is_resource = |value: &Value| {
        ["$id", "id", "$schema"]
            .iter()
            .any(|key| value.get(key).is_some_and(Value::is_string))
    };
    let Ok(dialect) = Dialect::of(schema) else {
        return Ways::ENDLESS;
    };
    if has_below(schema, &is_resource) {
        return Ways::ENDLESS;
    }
    let mut counter = Counter {
        root: schema,
        dialect,
        known: HashMap::new(),
        depth: 0,
    };
    counter.total(Some(schema))
}

/// Whether `test` is true for anything inside `value`, at any depth.
fn has_below(value: &Value, test: &impl Fn(&Value) -> bool) -> bool {
    children(value).any(|child| test(child) || has_below(child, test))
}

/// Whether `list` is an array that has the string `name`.
fn is_listed(name: &str, list: &Value) -> bool {
    list.as_array()
        .is_some_and(|items| items.iter().any(|item| item == name))
}

struct Counter<'a> {
    root: &'a Value,
    dialect: Dialect,
    /// The counts for the references that have been followed.
    known: HashMap<&'a str, ByType>,
    depth: usize,
}

impl<'a> Counter<'a> {
    /// The values of all types together. A missing schema accepts anything.
    fn total(&mut self, schema: Option<&'a Value>) -> Ways {
        match schema {
            Some(schema) => self.count(schema).into_iter().sum(),
            None => Ways::ENDLESS,
        }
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

    /// Each keyword gives a bound for each type, and the lowest bound holds.
    fn count_keywords(&mut self, schema: &'a Value) -> ByType {
        let mut bounds = Vec::new();
        if let Some(reference) = schema["$ref"].as_str() {
            bounds.push(self.follow(reference));
        }
        // Up to draft 7, `$ref` switches off the keywords beside it.
        if self.dialect <= Dialect::Seven && schema.get("$ref").is_some() {
            return bounds.pop().unwrap_or(ANYTHING);
        }
        let doubles = Ways::from_bits(64.0);
        let strings = CHARACTERS.sequences(schema["maxLength"].as_u64());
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
            bounds.push(of_types(types));
        }
        if let Some(values) = schema["enum"].as_array() {
            bounds.push(listed(values));
        }
        // Draft 4 has no `const`.
        if self.dialect > Dialect::Four
            && let Some(value) = schema.get("const")
        {
            bounds.push(listed(std::slice::from_ref(value)));
        }
        if let Some(parts) = schema["allOf"].as_array() {
            for part in parts {
                bounds.push(self.count(part));
            }
        }
        for keyword in ["anyOf", "oneOf"] {
            if let Some(choices) = schema[keyword].as_array() {
                let counts: Vec<_> = choices.iter().map(|choice| self.count(choice)).collect();
                bounds.push(from_fn(|kind| counts.iter().map(|count| count[kind]).sum()));
            }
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
        // While its target is being counted the reference stands for anything, so a schema that
        // refers to itself counts as endless.
        self.known.insert(reference, ANYTHING);
        let counted = match target_of(reference, self.root) {
            Some(target) => self.count(target),
            None => ANYTHING,
        };
        self.known.insert(reference, counted);
        counted
    }

    fn arrays(&mut self, schema: &'a Value) -> Ways {
        // `first` has a schema for each of the leading items, and `rest` is for all later items.
        let (first, rest) = match schema.get("items") {
            items if self.dialect == Dialect::Of2020 => (schema["prefixItems"].as_array(), items),
            Some(Value::Array(first)) => (Some(first), schema.get("additionalItems")),
            items => (None, items),
        };
        let first = first.map(Vec::as_slice).unwrap_or_default();
        let least = schema["minItems"].as_u64().unwrap_or(0);
        let mut room = schema["maxItems"].as_u64();
        // The arrays of exactly `length` items, and the allowed arrays of fewer.
        let mut this_long = Ways::ONE;
        let mut shorter = Ways::NONE;
        for (length, item) in first.iter().enumerate() {
            if room == Some(0) {
                break;
            }
            if length as u64 >= least {
                shorter = shorter + this_long;
            }
            this_long = this_long * self.total(Some(item));
            room = room.map(|room| room - 1);
        }
        shorter + this_long * self.total(rest).sequences(room)
    }

    fn objects(&mut self, schema: &'a Value) -> Ways {
        if schema["additionalProperties"] != false || schema.get("patternProperties").is_some() {
            return Ways::ENDLESS;
        }
        let Some(properties) = schema["properties"].as_object() else {
            return Ways::ONE;
        };
        let mut objects = Ways::ONE;
        for (name, property) in properties {
            let mut forms = self.total(Some(property));
            if !is_listed(name, &schema["required"]) {
                // The property can also be absent.
                forms = forms + Ways::ONE;
            }
            objects = objects * forms;
        }
        objects
    }
}

/// The bound that the keyword `type` sets.
fn of_types(types: &Value) -> ByType {
    let is_named = |name: &str| types == name || is_listed(name, types);
    TYPES.map(|name| {
        if is_named(name) || (name == "integer" && is_named("number")) {
            Ways::ENDLESS
        } else {
            Ways::NONE
        }
    })
}

fn integers(schema: &Value) -> Ways {
    let mut lowest = f64::NEG_INFINITY;
    if let Some(bound) = schema["minimum"].as_f64() {
        lowest = bound.ceil();
    }
    if let Some(bound) = schema["exclusiveMinimum"].as_f64() {
        lowest = lowest.max(bound.floor() + 1.0);
    }
    let mut highest = f64::INFINITY;
    if let Some(bound) = schema["maximum"].as_f64() {
        highest = bound.floor();
    }
    if let Some(bound) = schema["exclusiveMaximum"].as_f64() {
        highest = highest.min(bound.ceil() - 1.0);
    }
    // Large bounds were rounded when they became doubles, so the range is widened by that error.
    let rounding = (lowest.abs().max(highest.abs()) * 4.0 * f64::EPSILON).floor();
    // 66 bits cover the 64-bit integers with and without a sign, and the doubles beyond them.
    Ways::about(highest - lowest + 1.0 + rounding).min(Ways::from_bits(66.0))
}

/// The bound that the values of an `enum` or a `const` set.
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
        let index_in_types = match value {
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
        };
        counts[index_in_types] += 1;
    }
    counts.map(Ways::of)
}
