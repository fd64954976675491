//! What the sandbox's folders held at the end, and whether a release would lose any of it.

use std::collections::HashMap;

use s3diode_store::SealedOutbox;
use s3diode_types::{Digest, Error};

use crate::receipt::WorkFile;

/// The files that the code has left outside the outbox. A served run has none.
#[derive(Debug, Default)]
pub struct FileReport {
    /// Sorted by path.
    pub work_files: Vec<WorkFile>,
    pub has_unnamed_work_files: bool,
    /// How many files with data were in an output's folder, and could not join the outbox.
    pub left_out: usize,
    pub moved: MovedObjects,
}

/// The frozen objects that a release would remove, and whose contents are in the work folder.
/// The code has moved those, and a work file is not kept for good.
#[derive(Debug, Default)]
pub struct MovedObjects {
    /// By the hash of their contents.
    pub found: HashMap<Digest, MovedObject>,
    /// The run removes objects, and a part of the work folder could not be searched.
    pub may_be_more: bool,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct MovedObject {
    /// The work file only has the size of a staged object. Such a find sorts after the certain ones.
    pub is_guess: bool,
    /// The frozen object's `bucket/key`.
    pub original: String,
    pub work_file: String,
}

impl MovedObjects {
    /// Why a release of this outbox would lose a moved object, if it would.
    pub(super) fn loss(mut self, outbox: &SealedOutbox) -> Option<Error> {
        // Contents that the release sends under any name are not lost.
        for object in outbox.objects() {
            self.found.remove(&object.sha256);
        }
        let cause = match self.found.values().min() {
            Some(moved) if moved.is_guess => format!(
                "the work file {} has the size of the staged object s3://{}, which the run removes, and no release sends a work file",
                moved.work_file, moved.original
            ),
            Some(moved) => format!(
                "s3://{} was moved to the work file {}, which no release sends",
                moved.original, moved.work_file
            ),
            None if self.may_be_more => {
                "the run removes objects, and may have moved them to work files that are not kept"
                    .to_owned()
            }
            None => return None,
        };
        Some(Error::refused(format!("nothing was sent: {cause}")).help(
            "give the folder that it goes to with --out, and run the command again; or review the run and release it anyway",
        ))
    }
}
