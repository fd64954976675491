//! Chooses the values to try for an open key: one from each class that its conditions tell apart.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::keys::Open;
use crate::Context;
use crate::automaton::Tests;
use crate::condition::{Condition, Type, network, seconds};

/// A key that takes a list has a class for each set of classes.
const MAX_CLASSES_IN_LIST: usize = 8;

/// The lists of values to try for the key. An empty list stands for the key's absence. `None` if
/// the classes cannot be listed.
pub fn classes(
    open: &Open,
    conditions: &[&Condition],
    context: &Context,
) -> Option<Vec<Vec<String>>> {
    let mut types = conditions
        .iter()
        .filter_map(|condition| condition.compares());
    let first = types.next().unwrap_or(Type::Text);
    if types.any(|other| other != first) {
        return None;
    }
    let named = || {
        conditions
            .iter()
            .flat_map(|condition| condition.patterns(context))
            .map(|pattern| pattern.spelled())
    };
    let values: Vec<String> = match first {
        Type::Text => {
            let mut tests = Tests::default();
            for condition in conditions {
                condition.add_to(&mut tests, context);
            }
            open.shape.classes(&tests).ok()?
        }
        Type::Number => around(named().filter_map(|text| text.parse().ok()))
            .map(|value| value.to_string())
            .collect(),
        Type::Date => {
            let moment = |seconds| {
                jiff::SignedDuration::try_from_secs_f64(seconds)
                    .and_then(jiff::Timestamp::from_duration)
            };
            let spell =
                |seconds| moment(seconds).map_or(format!("{seconds}"), |moment| moment.to_string());
            around(named().filter_map(|text| seconds(&text)))
                .map(spell)
                .collect()
        }
        Type::Address => {
            let edges = named()
                .filter_map(|text| network(&text))
                .flat_map(|all| [all.network(), all.broadcast()]);
            let either = [
                Ipv4Addr::new(192, 0, 2, 1).into(),
                Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 1).into(),
            ];
            either
                .into_iter()
                .chain(edges.flat_map(with_neighbours))
                .map(|value| value.to_string())
                .collect()
        }
    };
    let mut lists = Vec::new();
    if open.may_be_absent {
        lists.push(Vec::new());
    }
    let is_list = open.is_list && conditions.iter().any(|condition| condition.takes_list());
    if !is_list {
        lists.extend(values.into_iter().map(|value| vec![value]));
    } else if values.len() <= MAX_CLASSES_IN_LIST {
        lists.extend(subsets(&values));
    } else {
        return None;
    }
    Some(lists)
}

/// Every subset of the values but the empty one.
fn subsets(values: &[String]) -> Vec<Vec<String>> {
    let mut subsets = Vec::new();
    for bits in 1..(1_usize << values.len()) {
        let mut subset = Vec::new();
        for (index, value) in values.iter().enumerate() {
            if (bits >> index) & 1 == 1 {
                subset.push(value.clone());
            }
        }
        subsets.push(subset);
    }
    subsets
}

/// Each number, and one in each gap between and around them.
fn around(numbers: impl Iterator<Item = f64>) -> impl Iterator<Item = f64> {
    let mut named = Vec::from_iter(numbers.filter(|number| number.is_finite()));
    named.sort_by(f64::total_cmp);
    let inside = |low: f64, high: f64| {
        if low + 1.0 < high {
            (low + 1.0).max(low.next_up())
        } else {
            low.midpoint(high)
        }
    };
    let above = named
        .iter()
        .zip(named.iter().skip(1).chain([&f64::INFINITY]))
        .map(|(low, high)| inside(*low, *high));
    let below = named
        .first()
        .map_or(1.0, |least| (least - 1.0).min(least.next_down()));
    let gaps = Vec::from_iter(above.chain([below]));
    named.into_iter().chain(gaps)
}

fn with_neighbours(address: IpAddr) -> [IpAddr; 3] {
    [0, 1, -1].map(|step: i8| match address {
        IpAddr::V4(ip) => Ipv4Addr::from(ip.to_bits().wrapping_add_signed(step.into())).into(),
        IpAddr::V6(ip) => Ipv6Addr::from(ip.to_bits().wrapping_add_signed(step.into())).into(),
    })
}
