//! Keeps the releases that wait for one destination from holding up those to other destinations.
//!
//! A release waits here, without a thread, before it takes a permit of its lane. The engine's own
//! turns are still what protects an updated place, also against other processes.

use std::collections::BTreeSet;

use s3diode_config::Destination;
use s3diode_types::{Location, Result};

use super::buckets::{BucketTurn, Buckets};
use super::turns::{Turn, Turns};

/// All local folders count as one bucket. No real bucket has a space in its name.
const FOLDERS: &str = "local folders";

/// The queues of the releases, by where they go.
#[derive(Debug)]
pub struct Destinations {
    updated_places: Turns<String>,
    buckets: Buckets,
}

/// A release's turns at all its destinations, which last until this is dropped.
#[derive(Debug)]
pub struct DestinationTurns<'a> {
    _updated_places: Vec<Turn<'a, String>>,
    _buckets: BucketTurn<'a>,
}

impl Destinations {
    pub fn new() -> Self {
        Self {
            updated_places: Turns::new(),
            buckets: Buckets::default(),
        }
    }

    /// Waits until a release to these destinations may begin.
    pub async fn take_turns(&self, destinations: &[Destination]) -> Result<DestinationTurns<'_>> {
        // Every release takes its turns in the same order, so no two wait for each other.
        let mut updated_places = BTreeSet::new();
        let mut buckets = BTreeSet::new();
        for destination in destinations {
            if destination.update {
                updated_places.insert(destination.location.to_string());
            }
            let bucket = match &destination.location {
                Location::S3(url) => url.bucket.as_str(),
                Location::Folder(_) => FOLDERS,
            };
            buckets.insert(bucket.to_owned());
        }
        let mut turns = Vec::new();
        for place in &updated_places {
            turns.push(self.updated_places.take(place).await?);
        }
        Ok(DestinationTurns {
            _updated_places: turns,
            _buckets: self.buckets.take(buckets).await?,
        })
    }
}
