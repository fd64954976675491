//! Working out what is left of a budget.

use jiff::Timestamp;
use s3diode_config::Budget;
use s3diode_store::{Account, Home, Ledger};
use s3diode_types::Result;

use crate::receipt::{Balance, Record, State};

/// One reading of the wall clock.
#[derive(Clone, Copy, Debug)]
pub struct Clock(pub Timestamp);

impl Clock {
    pub fn now() -> Self {
        Self(Timestamp::now())
    }

    /// The second as a ledger counts it. A clock that is before 1970 makes every charge count.
    pub fn second(self) -> u64 {
        u64::try_from(self.0.as_second()).unwrap_or(0)
    }
}

/// What is left of a budget, and when it will have room for a charge of `charge_bits`.
pub fn balance_in(ledger: &Ledger, budget: &Budget, charge_bits: u64, clock: Clock) -> Balance {
    let spent = ledger.spent(clock.second(), budget.period_seconds);
    let left_bits = budget.bits.saturating_sub(spent);
    let mut balance = Balance::unread(budget.clone());
    balance.left_bits = Some(left_bits);
    // A charge that is larger than the whole budget never has room.
    if charge_bits > left_bits && charge_bits <= budget.bits {
        let second = ledger.falls_to(budget.bits - charge_bits, budget.period_seconds);
        let second = i64::try_from(second).unwrap_or(i64::MAX);
        balance.room_at = Some(Timestamp::from_second(second).unwrap_or(Timestamp::MAX));
    }
    balance
}

/// The balance for showing, which has the error in place of numbers if the ledger could not be read.
pub(super) fn balance_or_error(read: Result<Ledger>, budget: &Budget, charge_bits: u64) -> Balance {
    match read {
        Ok(ledger) => balance_in(&ledger, budget, charge_bits, Clock::now()),
        Err(error) => Balance {
            error: Some(error),
            ..Balance::unread(budget.clone())
        },
    }
}

/// Brings the balances of a held run up to date, in memory. No decision rests on them.
pub fn show_what_is_left(home: &Home, record: &mut Record) {
    if record.state() != State::Held {
        return;
    }
    let Some(used) = &mut record.budget else {
        return;
    };
    let charge_bits = record.capacity_bits.unwrap_or(u64::MAX);
    for balance in &mut used.accounts {
        let read = Account::of(home, &balance.budget.name).read();
        *balance = balance_or_error(read, &balance.budget, charge_bits);
    }
}
