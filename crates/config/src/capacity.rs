//! How much a run could send within its limits.

use s3diode_rules::{Capacity, Outlet, RunLimits};

use crate::limits::Limits;
use crate::plan::Destination;

impl Limits {
    /// `always_waits` is for a run that began with a bound which counts whole seconds. Its release
    /// has to begin on a whole second, however large the bound is now.
    pub fn capacity(&self, destinations: &[Destination], always_waits: bool) -> Capacity {
        // A stretch of time touches up to two more seconds than it has whole seconds.
        let seconds = (self.timeout + self.check_time()).as_secs() + 2;
        let limits = RunLimits {
            bytes: self.outbox_bytes,
            objects: self.outbox_objects,
            seconds,
            always_waits,
        };
        let outlets = destinations.iter().map(|destination| Outlet {
            rules: &destination.rules,
            is_key: !destination.url.is_prefix(),
            is_update: destination.update,
            keeps_encodings: destination.content_encodings,
        });
        Capacity::of(outlets, limits)
    }
}
