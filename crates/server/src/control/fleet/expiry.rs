//! The time at which a run or a freeze expires, as callers are told it.

use std::time::Duration;

use jiff::Timestamp;

/// The time that lies `ttl` from now, in whole seconds.
pub fn expiry(ttl: Duration) -> Timestamp {
    let now = Timestamp::now().as_second();
    let second = now.saturating_add_unsigned(ttl.as_secs());
    Timestamp::from_second(second).unwrap_or(Timestamp::MAX)
}
