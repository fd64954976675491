//! The writes that have begun and not ended, which the end of a sandbox would break off.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use s3diode_types::S3Url;
use s3diode_wire::Target;

use crate::{Gateway, locked};

/// The `bucket/key` of each PUT that is being answered.
#[derive(Debug, Default)]
pub(crate) struct Puts {
    paths: Mutex<BTreeMap<u64, String>>,
    next_number: AtomicU64,
}

/// Keeps a PUT among the unfinished ones until it is dropped.
pub(crate) struct PutUnderWay<'a> {
    puts: &'a Puts,
    number: u64,
}

impl Puts {
    pub fn begin(&self, target: &Target) -> PutUnderWay<'_> {
        let number = self.next_number.fetch_add(1, Ordering::Relaxed);
        locked(&self.paths).insert(number, target.path().to_owned());
        PutUnderWay { puts: self, number }
    }
}

impl Drop for PutUnderWay<'_> {
    fn drop(&mut self) {
        locked(&self.puts.paths).remove(&self.number);
    }
}

impl Gateway {
    /// The objects whose contents, or a part of them, are arriving now.
    pub fn arriving_objects(&self) -> BTreeSet<S3Url> {
        urls_of(locked(&self.puts.paths).values())
    }

    /// The objects with a multipart upload that is neither completed nor aborted.
    pub fn objects_with_open_uploads(&self) -> BTreeSet<S3Url> {
        urls_of(self.uploads.open_paths().iter())
    }
}

fn urls_of<'a>(paths: impl Iterator<Item = &'a String>) -> BTreeSet<S3Url> {
    paths
        .filter_map(|path| S3Url::from_path(path).ok())
        .collect()
}
