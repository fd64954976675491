//! The charges of one account, and the arithmetic on them. Nothing here reads the disk or the clock.
//!
//! Times are whole seconds since 1970. A ledger knows no limit and no period, since files with
//! different ones can share an account.

use serde::{Deserialize, Serialize};

/// The longest period of a budget. Every charge is kept for this long.
pub const MAX_PERIOD_SECONDS: u64 = 366 * 24 * 60 * 60;
const MAX_ENTRIES: usize = 500;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Ledger {
    /// Oldest first.
    charges: Vec<Entry>,
}

/// The sum of the charges from the second `first` to the second `last`. All of it counts as
/// charged at `last`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Entry {
    first: u64,
    last: u64,
    bits: u64,
}

impl Entry {
    /// The first second in which the entry no longer counts.
    fn end(&self, period: u64) -> u64 {
        self.last.saturating_add(period)
    }
}

impl Ledger {
    /// The bits that count in the second `now`. If the clock has gone back, those include the
    /// charges that seem to be in the future.
    pub fn spent(&self, now: u64, period: u64) -> u64 {
        let mut spent: u64 = 0;
        for entry in &self.charges {
            if entry.end(period) > now {
                spent = spent.saturating_add(entry.bits);
            }
        }
        spent
    }

    /// The first second from which at most `bits` count, if nothing more is charged.
    pub fn falls_to(&self, bits: u64, period: u64) -> u64 {
        let mut newer: u64 = 0;
        for entry in self.charges.iter().rev() {
            newer = newer.saturating_add(entry.bits);
            if newer > bits {
                return entry.end(period);
            }
        }
        0
    }

    /// Adds a charge that is made during the second `now`.
    pub fn charge(&mut self, now: u64, bits: u64) {
        self.charges
            .retain(|entry| entry.end(MAX_PERIOD_SECONDS) > now);
        // The date is rounded up, so that the charge counts for a whole period. A date from a clock
        // that is behind would let the charge end early once the clock is right again.
        let mut date = now.saturating_add(1);
        if let Some(newest) = self.charges.last() {
            date = date.max(newest.last);
        }
        self.charges.push(Entry {
            first: date,
            last: date,
            bits,
        });
        while self.charges.len() > MAX_ENTRIES {
            self.merge_closest_pair(date);
        }
    }

    /// Joins the two neighbours that span the least time for their age. The older charges get a
    /// later date, so they can only count for longer.
    ///
    /// The ratios of 250 separate pairs multiply to at most the seconds of the longest period.
    /// The smallest ratio is therefore below 1.08, which bounds the delay.
    fn merge_closest_pair(&mut self, newest_date: u64) {
        let age = |date: u64| newest_date.saturating_sub(date) as f64 + 1.0;
        let mut closest = 0;
        let mut least_ratio = f64::INFINITY;
        for index in 0..self.charges.len() - 1 {
            let ratio = age(self.charges[index].first) / age(self.charges[index + 1].last);
            if ratio < least_ratio {
                closest = index;
                least_ratio = ratio;
            }
        }
        let older = self.charges.remove(closest);
        let newer = &mut self.charges[closest];
        newer.first = older.first;
        newer.bits = newer.bits.saturating_add(older.bits);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_charge_counts_for_a_whole_period_and_then_ends() {
        let mut ledger = Ledger::default();
        ledger.charge(100, 7);
        ledger.charge(105, 3);
        let spent = [110, 111, 115, 116].map(|now| ledger.spent(now, 10));
        assert_eq!(spent, [10, 3, 3, 0]);
        let room = [10, 9, 3, 2].map(|bits| ledger.falls_to(bits, 10));
        assert_eq!(room, [0, 111, 111, 116]);
    }

    #[test]
    fn merged_charges_never_end_early_and_at_most_a_little_late() {
        let mut ledger = Ledger::default();
        let mut dates = Vec::new();
        let mut now = 1_000_000_000;
        for number in 0..3000_u64 {
            now += number * number % 7919;
            ledger.charge(now, 1);
            dates.push(now + 1);
        }
        assert_eq!(ledger.charges.len(), MAX_ENTRIES);
        let exact = |period: u64| dates.iter().filter(|date| **date + period > now).count() as u64;
        for period in (1..=MAX_PERIOD_SECONDS).step_by(40_009) {
            let spent = ledger.spent(now, period);
            assert!(spent >= exact(period), "{period}");
            assert!(spent <= exact(period + period * 8 / 100 + 1), "{period}");
        }
    }
}
