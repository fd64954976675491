//! The connections that have not authenticated yet.
//!
//! Refusing new connections at a limit would let one sandbox shut out all others. So a new
//! connection always gets in, and the address that has the most connections loses its oldest.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::sync::Mutex;

use tokio_util::sync::CancellationToken;

use crate::locked;

/// A bounded set of unauthenticated connections.
#[derive(Debug)]
pub struct Unauthenticated {
    limit: usize,
    connections: Mutex<Connections>,
}

#[derive(Debug, Default)]
struct Connections {
    /// For each address, the token that closes each connection, by id. A lower id is older.
    by_address: HashMap<IpAddr, BTreeMap<u64, CancellationToken>>,
    count: usize,
}

impl Unauthenticated {
    pub fn new(limit: usize) -> Self {
        Self {
            limit,
            connections: Mutex::default(),
        }
    }

    /// Adds a connection, and evicts another if the set is full. An eviction cancels the
    /// connection's `end`. Each `id` has to be higher than all earlier ones.
    pub fn add(&self, peer: IpAddr, id: u64, end: CancellationToken) {
        let mut connections = locked(&self.connections);
        if connections.count >= self.limit {
            connections.evict_one();
        }
        connections
            .by_address
            .entry(peer)
            .or_default()
            .insert(id, end);
        connections.count += 1;
    }

    /// Forgets a connection that has authenticated or closed, if it is still in the set.
    pub fn remove(&self, peer: IpAddr, id: u64) {
        locked(&self.connections).remove(peer, id);
    }
}

impl Connections {
    fn evict_one(&mut self) {
        if let Some((peer, id)) = self.oldest_of_busiest_address()
            && let Some(end) = self.remove(peer, id)
        {
            end.cancel();
        }
    }

    /// Among addresses with equally many connections, the oldest connection decides.
    fn oldest_of_busiest_address(&self) -> Option<(IpAddr, u64)> {
        let (peer, ends) = self
            .by_address
            .iter()
            .max_by_key(|(_, ends)| (ends.len(), Reverse(ends.keys().next())))?;
        let oldest = ends.keys().next()?;
        Some((*peer, *oldest))
    }

    fn remove(&mut self, peer: IpAddr, id: u64) -> Option<CancellationToken> {
        let ends = self.by_address.get_mut(&peer)?;
        let end = ends.remove(&id)?;
        if ends.is_empty() {
            self.by_address.remove(&peer);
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
        let connections = Unauthenticated::new(3);
        let ends: Vec<_> = (0..6).map(|_| CancellationToken::new()).collect();
        for (id, end) in (0..).zip(&ends) {
            connections.add([10, 0, 0, u8::from(id > 0)].into(), id, end.clone());
        }
        let evicted: Vec<_> = ends.iter().map(CancellationToken::is_cancelled).collect();
        assert_eq!(evicted, [false, true, true, true, false, false]);
    }
}
