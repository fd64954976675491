//! Choosing a part of a run without globs, which a name that the code chose could widen.

use std::collections::HashSet;

use s3diode_types::{Error, Result};

use super::review::Selection;
use crate::receipt::Receipt;

/// A part of a run, as indices of its receipt. An index stands for one name only together with the
/// outbox's digest, so the release has to expect the digest of that receipt.
#[derive(Clone, Debug)]
pub struct ExactPart {
    pub indices: Vec<usize>,
    /// The changes among `indices` that a reviewer has picked one by one, and not with a filter.
    pub ticked: Vec<usize>,
}

impl Selection {
    /// The changes of `part`. After a lost write, only a tick selects a delete or a replacement.
    pub fn exactly(receipt: &Receipt, part: &ExactPart) -> Result<Self> {
        let mut indices = part.indices.clone();
        indices.sort_unstable();
        indices.dedup();
        let Some(last) = indices.last() else {
            return Err(Error::invalid("no change is selected").help("select at least one"));
        };
        if *last >= receipt.changes() {
            let run = &receipt.record.run;
            let error = Error::invalid(format!("run {run} has no change with the index {last}"));
            return Err(error.help("select the changes again"));
        }
        let mut unticked = Self::needing_a_tick(receipt);
        for index in &part.ticked {
            unticked.remove(index);
        }
        for (index, url) in receipt.urls().enumerate() {
            if unticked.contains(&index) && indices.binary_search(&index).is_ok() {
                let error = Error::refused(format!(
                    "nothing was sent: the run removes {url}, and has lost a write to which the code may have moved it"
                ));
                return Err(error.help("tick that change if the object may go"));
            }
        }
        Ok(Self { indices })
    }

    /// The indices of the deletes and replacements that may remove the only copy of an object.
    pub fn needing_a_tick(receipt: &Receipt) -> HashSet<usize> {
        receipt.doubtful_removals()
    }
}
