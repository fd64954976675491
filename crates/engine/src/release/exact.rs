//! Choosing a part of a run without globs, which a name that the code chose could widen.

use s3diode_types::{Error, Result};

use super::review::Selection;
use crate::receipt::Receipt;

impl Selection {
    /// The changes at these indices of the receipt. An index stands for one name only together with
    /// the outbox's digest, so the release has to expect the digest of this receipt.
    pub fn exactly(receipt: &Receipt, indices: &[usize]) -> Result<Self> {
        let mut indices = indices.to_vec();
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
        Ok(Self { indices })
    }
}
