//! Noticing data that the code has moved from an updated place into the work folder. A release would delete the
//! original, and a work file is not kept for good.

use std::collections::{HashMap, HashSet};

use s3diode_gateway::Gateway;
use s3diode_store::{Input, SealedOutbox};
use s3diode_types::{Digest, Error};

use super::Work;
use crate::receipt::Receipt;

const HELP: &str = "give the folder that it goes to with --out, and run the command again; or review the run and release it anyway";

/// The frozen objects that a run removes, as far as the work folder has their contents.
#[derive(Debug)]
pub struct Copies {
    /// Each with the object's `bucket/key`, and the path of the work file.
    found: HashMap<Digest, (String, String)>,
    /// The run deletes objects, and some of the work folder could not be looked at.
    may_be_more: bool,
}

impl Work {
    /// Call it after [`Work::keep`]. The copy of an object that is only replaced is a backup, and counts if it is not kept.
    pub fn copies_of_updated(&self, gateway: &Gateway, receipt: &Receipt) -> Copies {
        let manifest = gateway.manifest();
        let deleted = Vec::from_iter(
            gateway
                .deleted()
                .iter()
                .filter_map(|url| manifest.get(&url.path())),
        );
        let replaced = Vec::from_iter(
            gateway
                .written()
                .iter()
                .filter_map(|(url, _)| manifest.get(&url.path())),
        );
        let mut copies = Copies {
            found: HashMap::new(),
            may_be_more: false,
        };
        if deleted.is_empty() && replaced.is_empty() {
            return copies;
        }
        let (files, is_whole) = self.list();
        copies.may_be_more = !is_whole && !deleted.is_empty();

        let sizes: HashSet<u64> = deleted
            .iter()
            .chain(&replaced)
            .map(|input| input.size)
            .collect();
        let deleted = by_contents(&deleted);
        let replaced = by_contents(&replaced);
        let kept: HashSet<&str> = receipt
            .work_files
            .iter()
            .filter(|file| file.kept)
            .map(|file| &*file.path)
            .collect();
        // Hard links and holes could make this read far more than the folder holds.
        let mut left = self.most_bytes;
        for (path, stamp) in files
            .iter()
            .filter(|(_, stamp)| stamp.size > 0 && sizes.contains(&stamp.size))
        {
            let hash = (stamp.size <= left)
                .then(|| self.open(path).and_then(Digest::of_reader).ok())
                .flatten();
            let Some(hash) = hash else {
                copies.may_be_more = true;
                continue;
            };
            left -= stamp.size;
            let is_kept = kept.contains(path.as_str());
            if let Some(original) = deleted
                .get(&hash)
                .or(replaced.get(&hash).filter(|_| !is_kept))
            {
                copies
                    .found
                    .insert(hash, ((*original).to_owned(), path.clone()));
            }
        }
        copies
    }
}

fn by_contents<'a>(inputs: &[Input<'a>]) -> HashMap<Digest, &'a str> {
    inputs
        .iter()
        .map(|input| (input.sha256, input.path))
        .collect()
}

impl Copies {
    /// Why the release would lose data, if it would.
    pub fn loss(mut self, sealed: &SealedOutbox) -> Option<Error> {
        for object in sealed.objects() {
            self.found.remove(&object.sha256);
        }
        let cause = match self.found.values().min() {
            Some((original, path)) => {
                format!("s3://{original} was moved to the work file {path}, which no release sends")
            }
            None if self.may_be_more => {
                "the run removes objects, and may have moved them to work files that are not kept"
                    .to_owned()
            }
            None => return None,
        };
        Some(Error::new(format!("nothing was sent: {cause}")).help(HELP))
    }
}
