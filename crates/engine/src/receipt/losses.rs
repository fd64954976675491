//! Whether a release could remove the only copy of an object, because a write did not reach the outbox.
//!
//! A move is a write and a delete, and nothing says which belong together. So after any missing write,
//! each frozen object that the run removes may be an object that the code meant to move.

use std::collections::HashSet;

use s3diode_types::Error;

use super::changes::Change;
use super::lists::Receipt;

impl Receipt {
    /// The error for a run that deletes or replaces an object, although the gateway has refused a
    /// write that S3 might have accepted. The code was told, but may have gone on.
    pub(crate) fn refused_write_error(&self) -> Option<Error> {
        if !self.record.denied_requests.has_writes {
            return None;
        }
        let removal = self.first_removal()?;
        let error = Error::refused(format!(
            "nothing was sent: the run {removal}, which the code may have meant to move, and a write was refused"
        ));
        Some(error.help(
            "mend the cause that the denied requests give, and run the command again; \
             or review the run and release it anyway",
        ))
    }

    /// Whether something that the code has written is missing from the outbox, in whole or in part.
    fn has_lost_write(&self) -> bool {
        let record = &self.record;
        record.left_out_files > 0
            || record.outbox.damaged > 0
            || !record.lost_files.is_empty()
            || self.outputs.iter().any(|output| output.cut_short)
    }

    /// The error for releasing a whole run that has lost a write and still has an object to remove.
    pub(crate) fn lost_write_error(&self) -> Option<Error> {
        if !self.has_lost_write() {
            return None;
        }
        let removal = self.first_removal()?;
        let error = Error::refused(format!(
            "nothing was sent: the run {removal}, and has lost a write to which the code may have moved it"
        ));
        Some(error.help(
            "run the command again; or review the run, release its additions with --only '**', \
             and release a delete or a replacement with --only and its s3:// URL",
        ))
    }

    /// The indices of the changes that leave only if an operator selects them by URL.
    pub(crate) fn doubtful_removals(&self) -> HashSet<usize> {
        if !self.has_lost_write() {
            return HashSet::new();
        }
        HashSet::from_iter(self.removals())
    }

    /// The indices of the replacements and deletes that would remove data, and have not been released.
    fn removals(&self) -> Vec<usize> {
        let mut indices = Vec::new();
        for (index, output) in self.outputs.iter().enumerate() {
            if output.change == Some(Change::Replaced) && !output.released {
                indices.push(index);
            }
        }
        for (position, delete) in self.deletes.iter().enumerate() {
            if delete.bytes > 0 && !delete.released {
                indices.push(self.outputs.len() + position);
            }
        }
        indices
    }

    /// A clause such as "deletes s3://lake/a".
    fn first_removal(&self) -> Option<String> {
        let index = *self.removals().first()?;
        let url = self.urls().nth(index)?;
        if index < self.outputs.len() {
            Some(format!("replaces {url}"))
        } else {
            Some(format!("deletes {url}"))
        }
    }
}
