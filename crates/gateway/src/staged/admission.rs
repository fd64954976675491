//! Which bytes are worth writing to the ring as soon as they have been fetched.
//!
//! Until the ring is full, all are. After that, only bytes that have been fetched before are. So one
//! scan of a large input costs no writes, and does not push out what the code reads again and again.

use std::collections::HashSet;
use std::ops::Range;

use super::BLOCK_BYTES;

/// Once this many blocks are remembered, all are forgotten. They are 8 GiB, which is more than any ring.
const MAX_REMEMBERED_BLOCKS: usize = 1 << 17;

#[derive(Debug, Default)]
pub(super) struct Admission {
    admitted_bytes: u64,
    /// The input and the number of each block that was turned away.
    turned_away: HashSet<(usize, u64)>,
}

impl Admission {
    pub fn admits(&mut self, object: usize, range: &Range<u64>, ring_bytes: u64) -> bool {
        let length = range.end - range.start;
        if self.admitted_bytes + length <= ring_bytes {
            self.admitted_bytes += length;
            return true;
        }
        if self.turned_away.len() >= MAX_REMEMBERED_BLOCKS {
            self.turned_away.clear();
        }
        let mut is_repeated = false;
        for block in range.start / BLOCK_BYTES..range.end.div_ceil(BLOCK_BYTES) {
            let is_new = self.turned_away.insert((object, block));
            is_repeated |= !is_new;
        }
        is_repeated
    }
}
