//! An upper bound on what any code could send in one release.
//!
//! A release is a moment, a set of names with contents, and a set of deleted names. Whoever watches
//! S3 can tell no more messages apart than there are releases, so the bound is the logarithm of
//! their number.
//!
//! The moments are whole seconds, for which a release waits. Where the bound is so large that the
//! exact time of every request hardly adds to it, that is counted instead, and the release does not
//! wait.

mod schema;
mod ways;

use regex_syntax::hir::{Class, Hir, HirKind};
use s3diode_types::MAX_KEY_BYTES;
use serde::Serialize;

use self::ways::Ways;
use crate::{Column, ColumnType, Content, Rule, glob};

/// A little over the logarithm of the 1,112,064 Unicode scalar values.
const CHARACTERS: Ways = Ways::from_bits(20.085);
const BYTES: Ways = Ways::from_bits(8.0);

/// The nanoseconds of five centuries.
const EXACT_TIME: Ways = Ways::from_bits(64.0);
/// A name takes a comparison, a start and an end of an upload, and a delete.
const REQUESTS_FOR_A_NAME: f64 = 4.0;
const LEAST_PART_BYTES: u64 = 5 << 20;
/// The most that exact times may add to a bound.
const NEGLIGIBLE_SHARE: f64 = 0.01;

/// The values of `Content-Encoding` that a release keeps, because a reader could not decode the
/// bytes without the header.
pub const CONTENT_ENCODINGS: [&str; 4] = ["br", "deflate", "gzip", "zstd"];

/// One output, as far as the bound depends on it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Outlet<'a> {
    pub rules: &'a [Rule],
    /// Whether the output is one key, and not a prefix.
    pub is_key: bool,
    pub is_update: bool,
    /// An object that leaves as it was written, and is not empty, can have one of
    /// [`CONTENT_ENCODINGS`].
    pub keeps_encodings: bool,
}

/// What the run's limits allow, whatever the rules.
#[derive(Clone, Copy, Debug)]
pub struct RunLimits {
    pub bytes: u64,
    pub objects: u64,
    /// The number of different seconds in which a release can begin.
    pub seconds: u64,
    /// The release begins on a whole second, however large the bound is.
    pub always_waits: bool,
}

/// The bound for one release, and the parts that it is made of.
#[derive(Clone, Debug, Serialize)]
pub struct Capacity {
    pub bits: u64,
    /// The bits in whether and when the release happens.
    pub timing_bits: f64,
    /// `timing_bits` covers the time of each request, so the release does not wait for a whole
    /// second.
    pub counts_exact_times: bool,
    /// The bits in all the contents that no rule bounds below the outbox's size. Those contents are
    /// counted once together, and not in the share of each rule.
    pub uncounted_bits: f64,
    /// For each output, a share for each of its rules, or a single share if it has no rules.
    pub shares: Vec<Vec<Share>>,
}

/// What one rule adds to the bound.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Share {
    pub objects: u64,
    pub name_bits_each: f64,
    /// `None` if the contents are counted in [`Capacity::uncounted_bits`].
    pub content_bits_each: Option<f64>,
    /// The bits in which objects are deleted. They are part of `bits`.
    pub delete_bits: f64,
    pub bits: f64,
}

impl Capacity {
    pub fn of<'a>(outputs: impl IntoIterator<Item = Outlet<'a>>, limits: RunLimits) -> Self {
        let anything = [Rule::anything()];
        let mut shares = Vec::new();
        for outlet in outputs {
            let rules = if outlet.rules.is_empty() {
                &anything
            } else {
                outlet.rules
            };
            shares.push(Vec::from_iter(
                rules.iter().map(|rule| share(rule, outlet, limits)),
            ));
        }
        let is_uncounted = shares
            .iter()
            .flatten()
            .any(|share| share.content_bits_each.is_none() && share.objects > 0);
        // A canonical form follows from what was written, so the limit on the written bytes also
        // bounds the canonical forms.
        let uncounted = if is_uncounted {
            BYTES.pow(limits.bytes as f64)
        } else {
            Ways::ONE
        };
        let outboxes: Ways = shares
            .iter()
            .flatten()
            .map(|share| Ways::from_bits(share.bits))
            .product();
        let mut timing = if shares.is_empty() {
            Ways::ONE
        } else {
            Ways::of(limits.seconds) + Ways::ONE
        };
        let exact = EXACT_TIME.pow(most_requests(&shares, limits));
        let counts_exact_times = !limits.always_waits
            && exact.log2() <= (outboxes * uncounted).log2() * NEGLIGIBLE_SHARE;
        if counts_exact_times {
            timing = timing * exact;
        }
        Self {
            bits: (timing * outboxes * uncounted).bits(),
            timing_bits: timing.log2(),
            counts_exact_times,
            uncounted_bits: uncounted.log2(),
            shares,
        }
    }
}

/// The most requests whose time the code could sway. The 2 stands for the first request and the
/// closing of the connections.
fn most_requests(shares: &[Vec<Share>], limits: RunLimits) -> f64 {
    let names: f64 = shares
        .iter()
        .flatten()
        .map(|share| share.objects as f64)
        .sum();
    names * REQUESTS_FOR_A_NAME + (limits.bytes / LEAST_PART_BYTES) as f64 + 2.0
}

fn share(rule: &Rule, outlet: Outlet<'_>, limits: RunLimits) -> Share {
    let names = if outlet.is_key {
        Ways::ONE
    } else {
        names(&rule.name).min(BYTES.sequences(Some(MAX_KEY_BYTES as u64)))
    };
    let objects = rule
        .max_count
        .unwrap_or(u64::MAX)
        .min(limits.objects)
        .min(names.log2().exp2().round() as u64);
    let contents = contents(&rule.content).min(BYTES.sequences(rule.max_size));
    let is_counted = contents.pow(objects as f64) < BYTES.pow(limits.bytes as f64);
    // Uncounted objects share the outbox's bytes, and each object adds only where it ends in them.
    let each = if is_counted {
        contents
    } else {
        Ways::of(limits.bytes) + Ways::ONE
    };
    let has_encoding =
        outlet.keeps_encodings && rule.content == Content::Bytes && rule.max_size != Some(0);
    let encodings = if has_encoding {
        Ways::of(CONTENT_ENCODINGS.len() as u64 + 1)
    } else {
        Ways::ONE
    };
    let writes = sets(names, objects, each * encodings);
    let deletes = if outlet.is_update && rule.may_delete() {
        sets(names, objects, Ways::ONE)
    } else {
        Ways::ONE
    };
    Share {
        objects,
        name_bits_each: names.log2().max(0.0),
        content_bits_each: is_counted.then(|| (contents * encodings).log2().max(0.0)),
        delete_bits: deletes.log2(),
        bits: (writes * deletes).log2(),
    }
}

/// The sets of up to `most` different names, each of which comes in `each` forms.
fn sets(names: Ways, most: u64, each: Ways) -> Ways {
    // Both counts are upper bounds. In the first, each of `most` slots is empty or holds a name. In
    // the second, each name is absent or present.
    let by_slot = (Ways::ONE + names * each).pow(most as f64);
    let by_name = (Ways::ONE + each).pow(names.log2().exp2());
    by_slot.min(by_name)
}

/// How many names a glob matches. They are counted on the same regular expression that matches them.
fn names(pattern: &str) -> Ways {
    let Ok(glob) = glob(pattern) else {
        return Ways::ENDLESS;
    };
    let mut parser = regex_syntax::ParserBuilder::new().utf8(false).build();
    match parser.parse(glob.regex()) {
        Ok(expression) => strings(&expression),
        Err(_) => Ways::ENDLESS,
    }
}

/// How many strings a regular expression matches, at most.
fn strings(expression: &Hir) -> Ways {
    match expression.kind() {
        HirKind::Empty | HirKind::Literal(_) | HirKind::Look(_) => Ways::ONE,
        HirKind::Class(Class::Bytes(class)) => {
            class.iter().map(|range| Ways::of(range.len() as u64)).sum()
        }
        HirKind::Class(Class::Unicode(class)) => {
            class.iter().map(|range| Ways::of(range.len() as u64)).sum()
        }
        HirKind::Repetition(repeated) => {
            strings(&repeated.sub).sequences(repeated.max.map(u64::from))
        }
        HirKind::Capture(group) => strings(&group.sub),
        HirKind::Concat(parts) => parts.iter().map(strings).product(),
        HirKind::Alternation(choices) => choices.iter().map(strings).sum(),
    }
}

fn contents(content: &Content) -> Ways {
    match content {
        Content::Bytes => Ways::ENDLESS,
        Content::Json { schema } => schema::values(schema),
        Content::Jsonl { schema, max_rows } => schema::values(schema).sequences(*max_rows),
        Content::Csv { columns, max_rows } => columns
            .iter()
            .map(cells)
            .product::<Ways>()
            .sequences(*max_rows),
        Content::Png {
            max_width,
            max_height,
        } => {
            let area = u64::from(*max_width) * u64::from(*max_height);
            Ways::of(area) * Ways::from_bits(32.0).pow(area as f64)
        }
    }
}

fn cells(column: &Column) -> Ways {
    let doubles = Ways::from_bits(64.0);
    let filled = match &column.kind {
        ColumnType::Boolean => Ways::of(2),
        ColumnType::Integer { min, max } => Ways::of(max.abs_diff(*min)) + Ways::ONE,
        ColumnType::Number {
            min,
            max,
            decimals: Some(decimals),
        } => {
            let steps = ((max - min) * 10f64.powi((*decimals).into())).ceil();
            // The two more values allow for the rounding of the bounds to doubles.
            Ways::about(steps + 2.0).min(doubles)
        }
        ColumnType::Number { .. } => doubles,
        ColumnType::Date => Ways::of(10_000 * 366),
        ColumnType::String { max_length, .. } => CHARACTERS.sequences(*max_length),
        ColumnType::Enum { values } => Ways::of(values.len() as u64),
    };
    filled + Ways::of(column.nullable.into())
}

#[cfg(test)]
mod tests;
