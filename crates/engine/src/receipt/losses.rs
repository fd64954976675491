//! Whether a release could remove the only copy of an object, because a write did not reach the outbox.
//!
//! A move is a write and a delete, and nothing says which belong together. So after any missing write,
//! each frozen object that the run removes may be an object that the code meant to move.

use std::collections::HashSet;

use s3diode_gateway::Denials;
use s3diode_types::Error;

use super::changes::{Change, Delete};
use super::lists::Receipt;

/// The operations that make an object.
const WRITES: [&str; 6] = [
    "PutObject",
    "CopyObject",
    "CreateMultipartUpload",
    "UploadPart",
    "UploadPartCopy",
    "CompleteMultipartUpload",
];
/// Stands for the unknown request of a connection beyond the limit.
const CONNECT: &str = "Connect";

impl Receipt {
    /// The error for a run that deletes or replaces an object, although the gateway has refused a
    /// write that S3 might have accepted. The code was told, but may have gone on.
    pub(crate) fn refused_write_error(&self) -> Option<Error> {
        let cause = refused_write(&self.record.denied_requests)?;
        let deleted = self.deletes.iter().find(|delete| would_remove_data(delete));
        let mut outputs = self.outputs.iter();
        let replaced = outputs.find(|output| output.change == Some(Change::Replaced));
        let removal = match (deleted, replaced) {
            (Some(delete), _) => format!("deletes {}", delete.url),
            (None, Some(output)) => format!("replaces {}", output.url),
            (None, None) => return None,
        };
        let error = Error::refused(format!(
            "nothing was sent: the run {removal}, which the code may have meant to move, and {cause}"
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

    /// The error for releasing a whole run that has lost a write and still has an object to delete.
    pub(crate) fn lost_write_error(&self) -> Option<Error> {
        if !self.has_lost_write() {
            return None;
        }
        let delete = self
            .deletes
            .iter()
            .find(|delete| would_remove_data(delete))?;
        let error = Error::refused(format!(
            "nothing was sent: the run deletes {}, and has lost a write to which the code may have moved it",
            delete.url
        ));
        Some(error.help(
            "run the command again; or review the run, release its writes with --only '**', \
             and release a delete with --only and its s3:// URL",
        ))
    }

    /// The indices of the deletes that leave only if an operator selects them by URL.
    pub(crate) fn doubtful_deletes(&self) -> HashSet<usize> {
        let mut indices = HashSet::new();
        if !self.has_lost_write() {
            return indices;
        }
        for (position, delete) in self.deletes.iter().enumerate() {
            if would_remove_data(delete) {
                indices.insert(self.outputs.len() + position);
            }
        }
        indices
    }
}

fn would_remove_data(delete: &Delete) -> bool {
    delete.bytes > 0 && !delete.released
}

/// A clause about the first write that the gateway has denied, if it has denied any.
fn refused_write(denials: &Denials) -> Option<String> {
    for denial in &denials.requests {
        if denial.operation == CONNECT {
            return Some("a connection was refused".to_owned());
        }
        // A directory marker has no contents.
        if WRITES.contains(&denial.operation.as_str()) && !denial.url.ends_with('/') {
            return Some(format!("a write to {} was refused", denial.url));
        }
    }
    let listed: u64 = denials.requests.iter().map(|denial| denial.count).sum();
    if listed < denials.count {
        return Some("more requests were denied than the receipt lists".to_owned());
    }
    None
}
