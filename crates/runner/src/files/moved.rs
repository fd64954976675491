//! Noticing data that the code has moved from an updated place into the work folder. A release would
//! delete the original, and a work file is not kept for good.

use std::collections::{HashMap, HashSet};

use s3diode_engine::{Likeness, MovedObject, MovedObjects, WorkFile};
use s3diode_gateway::Gateway;
use s3diode_store::{Input, Manifest};
use s3diode_types::{Digest, S3Url};

use super::work::Work;

impl Work {
    /// Searches the work folder for the contents of the objects that the run deletes or replaces.
    /// The copy of a replaced object is only a backup, so it counts only if it is not among the
    /// `work_files` that are kept.
    pub fn find_moved_objects(&self, gateway: &Gateway, work_files: &[WorkFile]) -> MovedObjects {
        let manifest = gateway.manifest();
        let deleted = frozen_at(manifest, gateway.deleted().iter());
        let replaced = frozen_at(manifest, gateway.written().iter().map(|(url, _size)| url));
        let mut moved = MovedObjects::default();
        if deleted.is_empty() && replaced.is_empty() {
            return moved;
        }
        let (files, is_whole) = self.list();
        moved.may_be_more = !is_whole && !deleted.is_empty();

        let originals = deleted.values().chain(replaced.values());
        let sizes: HashSet<u64> = originals.map(|input| input.size).collect();
        let kept_files = work_files.iter().filter(|file| file.kept);
        let kept: HashSet<&str> = kept_files.map(|file| file.path.as_str()).collect();
        // Hard links and holes could make this read far more than the folder holds.
        let mut bytes_left = self.max_bytes;
        for (path, stamp) in files {
            if stamp.size == 0 || !sizes.contains(&stamp.size) {
                continue;
            }
            if stamp.size > bytes_left {
                moved.may_be_more = true;
                continue;
            }
            let Ok(hash) = self.open(&path).and_then(Digest::of_reader) else {
                moved.may_be_more = true;
                continue;
            };
            bytes_left -= stamp.size;

            let mut found = Likeness::find(&deleted, hash, stamp.size);
            if found.is_none() && !kept.contains(path.as_str()) {
                found = Likeness::find(&replaced, hash, stamp.size);
            }
            if let Some((likeness, original)) = found {
                let object = MovedObject {
                    is_guess: !likeness.is_certain(),
                    original: original.path.to_owned(),
                    work_file: path,
                };
                moved.found.insert(hash, object);
            }
        }
        moved
    }
}

/// The frozen objects at these URLs, by what is known of their contents.
fn frozen_at<'m, 'u>(
    manifest: &'m Manifest,
    urls: impl Iterator<Item = &'u S3Url>,
) -> HashMap<Likeness, Input<'m>> {
    let mut objects = HashMap::new();
    for url in urls {
        if let Some(input) = manifest.get(&url.path()) {
            objects.insert(Likeness::of(&input, manifest), input);
        }
    }
    objects
}
