//! A budget: how many bits the releases of many runs may send in a period.

use std::time::Duration;

use s3diode_rules::Capacity;
use s3diode_store::{AccountName, MAX_PERIOD_SECONDS};
use s3diode_types::{Error, Result, Span};
use serde::{Deserialize, Serialize};

use crate::limits::Limits;
use crate::plan::Destination;

const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 60 * 60);

/// A budget as a run stores it. Only the operator's own files can make one.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Budget {
    /// The account that is charged. Budgets with the same name share their charges.
    pub name: AccountName,
    pub bits: u64,
    pub period_seconds: u64,
}

impl Budget {
    pub fn new(name: AccountName, bits: u64, period: Span) -> Result<Self> {
        // The ledger's sums stop at the largest `u64`, which has to be more than any budget.
        if bits == 0 || i64::try_from(bits).is_err() {
            let error = Error::invalid(format!("bits cannot be {bits}"));
            return Err(error.help(format!(
                "give 1 to {}; to release nothing without a review, use hold",
                i64::MAX
            )));
        }
        let period_seconds = period.0.as_secs();
        let is_whole_seconds = period.0.subsec_nanos() == 0;
        if !is_whole_seconds || !(1..=MAX_PERIOD_SECONDS).contains(&period_seconds) {
            let longest = Span(Duration::from_secs(MAX_PERIOD_SECONDS));
            let error = Error::invalid(format!("period cannot be {period}"));
            return Err(error.help(format!("give whole seconds, from 1s to {longest}")));
        }
        Ok(Self {
            name,
            bits,
            period_seconds,
        })
    }

    pub fn period(&self) -> Span {
        Span(Duration::from_secs(self.period_seconds))
    }
}

impl Limits {
    /// The capacity of a run that can be released at any time, and not only within its timeout.
    /// `always_waits` means what it does for [`Limits::capacity`].
    pub fn capacity_at_any_time(
        &self,
        destinations: &[Destination],
        always_waits: bool,
    ) -> Capacity {
        let unhurried = Self {
            timeout: CENTURY,
            ..*self
        };
        unhurried.capacity(destinations, always_waits)
    }
}
