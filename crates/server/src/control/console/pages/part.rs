//! Which changes a release is to send.
//!
//! A part is always a list of indices of the receipt, and never a pattern. The digest that goes with
//! the list fixes the name and the contents at each index.

use s3diode_engine::{ExactPart, Receipt, Selection};
use s3diode_types::{Error, Result};

use super::entries::{Filter, entries};
use crate::control::console::params::Params;

const WHOLE: &str = "all";

pub enum Part {
    Whole,
    /// Both lists of indices are sorted, and repeat no index.
    Exactly(ExactPart),
}

impl Part {
    /// The part that a reviewer asks to have confirmed. An empty selection never stands for the whole run.
    pub fn asked_for(params: &Params, receipt: &Receipt) -> Result<Self> {
        let mut indices = Vec::new();
        let mut ticked = Vec::new();
        match params.text("part") {
            WHOLE => return Ok(Self::Whole),
            "ticked" => {
                for text in params.all("index") {
                    indices.push(parse_index(text, receipt)?);
                }
                // A tick counts only if the confirmation warns of that change. If the run loses a
                // write after the confirmation was shown, the release is therefore refused.
                let needing_a_tick = Selection::needing_a_tick(receipt);
                ticked.clone_from(&indices);
                ticked.retain(|index| needing_a_tick.contains(index));
            }
            "listed" => {
                let filter = Filter::of(params)?;
                for entry in entries(receipt) {
                    if filter.takes(&entry) && entry.leaves_by_filter() {
                        indices.push(entry.index);
                    }
                }
            }
            _ => return Err(malformed()),
        }
        if indices.is_empty() {
            let error = Error::invalid("no change that can still be released is selected");
            return Err(error.help("tick at least one change, or discard the run"));
        }
        for list in [&mut indices, &mut ticked] {
            list.sort_unstable();
            list.dedup();
        }
        Ok(Self::Exactly(ExactPart { indices, ticked }))
    }

    /// The part that a confirmation's form has sent.
    pub fn confirmed(form: &Params, receipt: &Receipt) -> Result<Self> {
        if form.text("changes") == WHOLE {
            return Ok(Self::Whole);
        }
        let indices = decode(form.text("changes"), receipt)?;
        let ticked = match form.text("ticked") {
            "" => Vec::new(),
            ranges => decode(ranges, receipt)?,
        };
        Ok(Self::Exactly(ExactPart { indices, ticked }))
    }

    /// The value of the form's field `changes`.
    pub fn changes_field(&self) -> String {
        match self {
            Self::Whole => WHOLE.to_owned(),
            Self::Exactly(part) => encode(&part.indices),
        }
    }

    /// The value of the form's field `ticked`.
    pub fn ticked_field(&self) -> String {
        match self {
            Self::Whole => String::new(),
            Self::Exactly(part) => encode(&part.ticked),
        }
    }

    pub fn exact(&self) -> Option<&ExactPart> {
        match self {
            Self::Whole => None,
            Self::Exactly(part) => Some(part),
        }
    }

    pub fn has(&self, index: usize) -> bool {
        match self {
            Self::Whole => true,
            Self::Exactly(part) => part.indices.binary_search(&index).is_ok(),
        }
    }
}

/// Sorted indices as ranges, such as `0-4.7`.
fn encode(indices: &[usize]) -> String {
    let mut ranges = Vec::new();
    for range in indices.chunk_by(|index, next| index + 1 == *next) {
        match range {
            [first, .., last] => ranges.push(format!("{first}-{last}")),
            _ => ranges.extend(range.first().map(usize::to_string)),
        }
    }
    ranges.join(".")
}

/// The ranges have to ascend, so the list cannot grow longer than the receipt.
fn decode(text: &str, receipt: &Receipt) -> Result<Vec<usize>> {
    let mut indices: Vec<usize> = Vec::new();
    for range in text.split('.') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let first = parse_index(first, receipt)?;
        let last = parse_index(last, receipt)?;
        let overlaps = indices.last().is_some_and(|before| *before >= first);
        if overlaps || last < first {
            return Err(malformed());
        }
        indices.extend(first..=last);
    }
    Ok(indices)
}

fn parse_index(text: &str, receipt: &Receipt) -> Result<usize> {
    match text.parse() {
        Ok(index) if index < receipt.changes() => Ok(index),
        _ => Err(malformed()),
    }
}

fn malformed() -> Error {
    Error::invalid("the request does not select changes of this run")
        .help("open the run, and select them again")
}
