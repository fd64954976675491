//! Which objects of an updated table were left out of the freeze, because they are not in its snapshot.
//!
//! The freeze keeps no list of those objects, and a lock has none. So every unfrozen object counts as left
//! out, unless it continues the table's log. Another writer's new data files count too, which does no
//! harm: they are not part of the table until a commit names them, and that commit is a conflict.
//! `table_base.rs` finds the commits that came after the freeze and have an earlier version.

use super::changes::Changes;
use super::target::Target;
use crate::table_formats::LogFile;

const DELTA_LOG_FOLDER: &str = "_delta_log/";
const ICEBERG_METADATA_FOLDER: &str = "metadata/";

/// Every path is a `bucket/key`, as the code sees it.
pub struct LeftOut<'a> {
    changes: &'a Changes,
    /// The path of the table.
    root: String,
    /// The latest version among the frozen files of the table's log.
    frozen_version: Option<u64>,
}

impl<'a> LeftOut<'a> {
    /// `None` if the freeze took the whole place, which it also does for a table that is still empty.
    pub fn of(changes: &'a Changes, target: &Target) -> Option<Self> {
        if !target.to.table {
            return None;
        }
        let root = target.to.url.path();
        let mut is_empty = true;
        let mut frozen_version = None;
        for (path, _) in changes.originals.objects.range(root.clone()..) {
            if !path.starts_with(&root) {
                break;
            }
            is_empty = false;
            frozen_version = frozen_version.max(log_version(&root, path));
        }
        if is_empty {
            return None;
        }
        Some(Self {
            changes,
            root,
            frozen_version,
        })
    }

    pub fn has(&self, path: &str) -> bool {
        if self.changes.originals.objects.contains_key(path) {
            return false;
        }
        log_version(&self.root, path) <= self.frozen_version
    }

    /// Whether the path is outside the table's log. Ordinary writers list the log to find the latest
    /// version, and earlier files of the log do not change what they find.
    pub fn is_data(&self, path: &str) -> bool {
        let name = path.strip_prefix(&self.root).unwrap_or(path);
        !name.starts_with(DELTA_LOG_FOLDER) && !name.starts_with(ICEBERG_METADATA_FOLDER)
    }
}

/// The version in the path, if it is a file of the log of the table at `root`.
fn log_version(root: &str, path: &str) -> Option<u64> {
    let file = LogFile::of(path)?;
    if file.table != root {
        return None;
    }
    file.version
}
