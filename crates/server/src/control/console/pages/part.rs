//! Which changes a release is to send.
//!
//! A part is always a list of indices of the receipt, and never a pattern. The digest that goes with
//! the list fixes the name and the contents at each index.

use s3diode_engine::Receipt;
use s3diode_types::{Error, Result};

use super::entries::{Filter, entries};
use crate::control::console::params::Params;

const WHOLE: &str = "all";

pub enum Part {
    Whole,
    /// The indices are sorted, and none is repeated.
    Exactly(Vec<usize>),
}

impl Part {
    /// The part that a reviewer asks to have confirmed. An empty selection never stands for the whole run.
    pub fn asked_for(params: &Params, receipt: &Receipt) -> Result<Self> {
        let mut indices = Vec::new();
        match params.text("part") {
            WHOLE => return Ok(Self::Whole),
            "ticked" => {
                for text in params.all("index") {
                    indices.push(parse_index(text, receipt)?);
                }
            }
            "listed" => {
                let filter = Filter::of(params)?;
                for entry in entries(receipt) {
                    if filter.takes(&entry) && !entry.is_released {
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
        indices.sort_unstable();
        indices.dedup();
        Ok(Self::Exactly(indices))
    }

    /// The part as a form's value: `all`, or ranges such as `0-4.7`.
    pub fn encode(&self) -> String {
        let Self::Exactly(indices) = self else {
            return WHOLE.to_owned();
        };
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
    pub fn decode(text: &str, receipt: &Receipt) -> Result<Self> {
        if text == WHOLE {
            return Ok(Self::Whole);
        }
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
        Ok(Self::Exactly(indices))
    }

    pub fn indices(&self) -> Option<&[usize]> {
        match self {
            Self::Whole => None,
            Self::Exactly(indices) => Some(indices),
        }
    }

    pub fn has(&self, index: usize) -> bool {
        match self {
            Self::Whole => true,
            Self::Exactly(indices) => indices.binary_search(&index).is_ok(),
        }
    }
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
