//! Finding a freeze's small objects in the cache's packs.
//!
//! Each step takes all the objects at once, so that it goes through the packs only once.

use rayon::prelude::*;
use s3diode_store::{Freezing, MAX_PACKED_BYTES};
use s3diode_types::{Digest, Result};
use s3diode_upstream::{CancellationToken, interrupted};

use super::work::Work;

impl Work<'_> {
    /// Fills in the objects that the packs have, and returns the other indices in their order.
    pub(super) fn look_up_in_packs(
        &mut self,
        cache: &Freezing,
        mut indices: Vec<usize>,
        stop: &CancellationToken,
    ) -> Result<Vec<usize>> {
        let mut candidates = Vec::new();
        if !indices.is_empty() && cache.may_have_packs() {
            candidates.clone_from(&indices);
            candidates.retain(|index| self.builder.listed(*index).size <= MAX_PACKED_BYTES);
        }
        if candidates.is_empty() {
            return Ok(indices);
        }
        // Objects are found by where they came from. A hash alone would let a lock read what the
        // cache has from any other place.
        if !self.is_lock_proven {
            candidates = self.recall_hashes(cache, &candidates, stop);
        }

        let mut is_found = vec![false; self.builder.count()];
        let mut unfilled = Vec::new();
        for index in self.whole_in_packs(cache, &candidates, stop) {
            if self.is_pinned(index) {
                is_found[index] = true;
            } else {
                unfilled.push(index);
            }
        }
        drop(candidates);
        let unchanged = unfilled.into_par_iter().filter(|index| {
            let sha256 = self.builder.listed(*index).sha256;
            let remote = &self.listing_of(*index).remote;
            !stop.is_cancelled() && remote.still_has(&self.object(*index), sha256)
        });
        let unchanged: Vec<usize> = unchanged.collect();
        self.fill_from_notes(cache, &unchanged, &mut is_found, stop)?;

        if stop.is_cancelled() {
            return Err(interrupted());
        }
        indices.retain(|index| !is_found[*index]);
        indices.shrink_to_fit();
        Ok(indices)
    }

    fn is_pinned(&self, index: usize) -> bool {
        self.listing_of(index).source.pinned.is_some()
    }

    fn origins(&self, indices: &[usize]) -> Vec<Digest> {
        let origin = |index: &usize| self.listing_of(*index).remote.origin(&self.object(*index));
        indices.par_iter().map(origin).collect()
    }

    /// Returns the objects that a pack has a note on. Each then has the note's hash in the builder.
    fn recall_hashes(
        &mut self,
        cache: &Freezing,
        indices: &[usize],
        stop: &CancellationToken,
    ) -> Vec<usize> {
        let mut recalled = Vec::new();
        let origins = self.origins(indices);
        cache.recall_packed(&origins, &|| stop.is_cancelled(), |position, cached| {
            let index = indices[position];
            if !self.is_pinned(index) {
                self.builder.presume(index, cached.sha256);
            }
            if self.builder.listed(index).sha256 == cached.sha256 {
                recalled.push(index);
            }
        });
        // Local files are read faster in the order of their listing.
        recalled.sort_unstable();
        recalled
    }

    fn whole_in_packs(
        &self,
        cache: &Freezing,
        indices: &[usize],
        stop: &CancellationToken,
    ) -> Vec<usize> {
        let object_at = |position: usize| {
            let input = self.builder.listed(indices[position]);
            (input.sha256, input.size)
        };
        let is_whole = cache.holds_packed(indices.len(), &object_at, &|| stop.is_cancelled());
        let mut whole = Vec::new();
        for (index, is_whole) in indices.iter().zip(is_whole) {
            if is_whole {
                whole.push(*index);
            }
        }
        whole
    }

    /// Reads the notes a second time, since a million of them would take much memory.
    fn fill_from_notes(
        &mut self,
        cache: &Freezing,
        indices: &[usize],
        is_found: &mut [bool],
        stop: &CancellationToken,
    ) -> Result<()> {
        if indices.is_empty() {
            return Ok(());
        }
        let origins = self.origins(indices);
        let mut filled = Ok(());
        cache.recall_packed(&origins, &|| stop.is_cancelled(), |position, cached| {
            let index = indices[position];
            // Another freeze may have written a later note, whose contents have not been checked.
            if filled.is_ok() && cached.sha256 == self.builder.listed(index).sha256 {
                filled = self.fill(index, cached);
                is_found[index] = true;
            }
        });
        filled
    }
}
