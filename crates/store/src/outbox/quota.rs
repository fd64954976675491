//! Limits on what the code can make the host hold, counted as it is taken and until it is freed.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use s3diode_types::Attributes;

/// What a name, a part or an open upload costs in memory, beyond its text.
const OVERHEAD_BYTES: u64 = 320;

#[derive(Clone, Copy, Debug)]
pub struct OutboxLimits {
    /// Counts objects, parts and writes under way.
    pub bytes: u64,
    /// Does not count directory markers. The code may also delete this many frozen objects.
    pub objects: u64,
    /// For names, attributes, parts and open uploads together.
    pub memory: u64,
}

/// Why a write was not taken. A limit comes with its value.
#[derive(Debug)]
pub enum Refusal {
    Bytes(u64),
    Objects(u64),
    Memory(u64),
    Closed,
    Io(io::Error),
}

impl From<io::Error> for Refusal {
    fn from(cause: io::Error) -> Self {
        Self::Io(cause)
    }
}

#[derive(Debug)]
pub(super) struct Quota {
    pub limits: OutboxLimits,
    bytes: Arc<AtomicU64>,
    memory: Arc<AtomicU64>,
}

impl Quota {
    pub fn new(limits: OutboxLimits) -> Self {
        Self {
            limits,
            bytes: Arc::default(),
            memory: Arc::default(),
        }
    }

    /// Charges for the memory of one thing that has this much text.
    pub fn memory(&self, text_bytes: usize) -> Result<Charge, Refusal> {
        let mut charge = Charge {
            used: self.memory.clone(),
            amount: 0,
        };
        let fits = charge.grow(text_bytes as u64 + OVERHEAD_BYTES, self.limits.memory);
        if fits {
            Ok(charge)
        } else {
            Err(Refusal::Memory(self.limits.memory))
        }
    }

    /// The memory of one object's name and attributes.
    pub fn names(&self, path: &str, attributes: &Attributes) -> Result<Charge, Refusal> {
        let text: usize = attributes
            .iter()
            .map(|(name, value)| name.len() + value.len() + 64)
            .sum();
        self.memory(path.len() + text)
    }

    /// An empty charge for bytes, if there is room for `announced` more at this moment.
    pub fn bytes(&self, announced: u64) -> Result<Charge, Refusal> {
        if self.bytes.load(Ordering::Relaxed).saturating_add(announced) > self.limits.bytes {
            return Err(Refusal::Bytes(self.limits.bytes));
        }
        Ok(Charge {
            used: self.bytes.clone(),
            amount: 0,
        })
    }

    pub fn more_bytes(&self, charge: &mut Charge, bytes: u64) -> Result<(), Refusal> {
        if charge.grow(bytes, self.limits.bytes) {
            Ok(())
        } else {
            Err(Refusal::Bytes(self.limits.bytes))
        }
    }
}

/// A share of a limit, given back on drop.
#[derive(Debug)]
pub struct Charge {
    used: Arc<AtomicU64>,
    amount: u64,
}

impl Charge {
    pub(super) fn amount(&self) -> u64 {
        self.amount
    }

    /// Returns false, and takes nothing, if `more` would take the total over `limit`.
    fn grow(&mut self, more: u64, limit: u64) -> bool {
        let within = |used: u64| used.checked_add(more).filter(|total| *total <= limit);
        let fits = self
            .used
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, within)
            .is_ok();
        if fits {
            self.amount += more;
        }
        fits
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.used.fetch_sub(self.amount, Ordering::Relaxed);
    }
}
