//! The order in which a freeze asks for objects.

use super::work::Work;
use crate::table_formats::folder_of;

/// About this many objects, from all over the listings, come first.
const SAMPLE: usize = 256;

impl Work<'_> {
    /// Puts an even sample first, and then one object of each folder. Rights and keys mostly differ
    /// by folder, so this order meets a refusal early without any further request.
    ///
    /// Only objects that have changed before go ahead of these, since they may soon change again.
    pub(super) fn widest_first(&self, indices: &[usize]) -> Vec<usize> {
        let step = indices.len().div_ceil(SAMPLE);
        let mut refetched = Vec::new();
        let mut sample = Vec::new();
        let mut first_of_folders = Vec::new();
        let mut rest = Vec::new();
        let mut previous_folder = "";
        for (position, &index) in indices.iter().enumerate() {
            let folder = folder_of(self.builder.listed(index).path);
            if self.changes.refetched.contains(&index) {
                refetched.push(index);
            } else if position % step == 0 {
                sample.push(index);
            } else if folder != previous_folder {
                first_of_folders.push(index);
            } else {
                rest.push(index);
            }
            previous_folder = folder;
        }
        [refetched, sample, first_of_folders, rest].concat()
    }
}
