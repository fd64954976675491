//! The connections that have not shown whose they are.
//!
//! Refusing new ones at a limit would let one sandbox lock out all others. So a new one always gets in, and the address
//! that has the most loses its oldest.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::sync::Mutex;

use tokio_util::sync::CancellationToken;

use super::locked;

#[derive(Debug)]
pub struct Strangers {
    most: usize,
    all: Mutex<All>,
}

#[derive(Debug, Default)]
struct All {
    /// By id, which is by age.
    by_address: HashMap<IpAddr, BTreeMap<u64, CancellationToken>>,
    count: usize,
}

impl Strangers {
    pub fn new(most: usize) -> Self {
        Self {
            most,
            all: Mutex::default(),
        }
    }

    pub fn add(&self, from: IpAddr, id: u64, end: CancellationToken) {
        let mut all = locked(&self.all);
        if all.count >= self.most {
            let firsts = all
                .by_address
                .iter()
                .filter_map(|(from, ends)| Some((ends.len(), *ends.first_key_value()?.0, *from)));
            if let Some((_, id, from)) =
                firsts.max_by_key(|(count, id, _)| (*count, std::cmp::Reverse(*id)))
            {
                all.remove(from, id).inspect(|end| end.cancel());
            }
        }
        all.by_address.entry(from).or_default().insert(id, end);
        all.count += 1;
    }

    pub fn remove(&self, from: IpAddr, id: u64) {
        locked(&self.all).remove(from, id);
    }
}

impl All {
    fn remove(&mut self, from: IpAddr, id: u64) -> Option<CancellationToken> {
        let ends = self.by_address.get_mut(&from)?;
        let end = ends.remove(&id)?;
        if ends.is_empty() {
            self.by_address.remove(&from);
        }
        self.count -= 1;
        Some(end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_pushes_out_only_itself() {
        let (strangers, ends) = (
            Strangers::new(3),
            Vec::from_iter((0..6).map(|_| CancellationToken::new())),
        );
        for (id, end) in (0..).zip(&ends) {
            strangers.add([10, 0, 0, u8::from(id > 0)].into(), id, end.clone());
        }
        assert_eq!(
            Vec::from_iter(ends.iter().map(CancellationToken::is_cancelled)),
            [false, true, true, true, false, false]
        );
    }
}
