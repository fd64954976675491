//! The file `usage`, which counts the bytes in the cache.
//!
//! A freeze adds its objects to the count before it fetches them, so the count is never too low.
//! Each eviction sets it right, and keeps the room that freezes under way have reserved. It leaves
//! out the trees of live runs.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;

use super::folder::Cache;
use crate::files;

const HEADER: &str = "s3diode usage 1 ";

impl Cache {
    /// Adds `more` to the count and returns true. It returns false, and adds nothing, if the count
    /// is not known or would go over `most`.
    pub(super) fn add_usage(&self, more: u64, most: u64) -> io::Result<bool> {
        let mut file = self.open_usage()?;
        let Some(used) = self.read_usage(&mut file) else {
            return Ok(false);
        };
        let total = used.saturating_add(more);
        if total > most {
            return Ok(false);
        }
        self.write_usage(&file, total)?;
        Ok(true)
    }

    /// Takes `less` off the count, if the count is known.
    pub(super) fn subtract_usage(&self, less: u64) -> io::Result<()> {
        let mut file = self.open_usage()?;
        match self.read_usage(&mut file) {
            Some(used) => self.write_usage(&file, used.saturating_sub(less)),
            None => Ok(()),
        }
    }

    /// The count, if it is known.
    pub(super) fn usage(&self) -> Option<u64> {
        let mut file = self.open_usage().ok()?;
        self.read_usage(&mut file)
    }

    pub(super) fn set_usage(&self, bytes: u64) -> io::Result<()> {
        self.write_usage(&self.open_usage()?, bytes)
    }

    /// The file comes with an exclusive flock.
    fn open_usage(&self) -> io::Result<File> {
        let file = files::private()
            .create(true)
            .truncate(false)
            .open(self.root.join("usage"))?;
        file.lock()?;
        Ok(file)
    }

    /// A count from before a restart is not known, since a power cut may have lost its last change.
    fn read_usage(&self, file: &mut File) -> Option<u64> {
        let mut text = String::new();
        let _ = file.read_to_string(&mut text);
        let has_packs = self.packs_folder().exists();
        if has_packs && !self.packs_counted_path().exists() {
            return None;
        }
        let is_new_cache =
            text.is_empty() && !has_packs && fs::metadata(self.root.join("objects")).is_err();
        if is_new_cache {
            return Some(0);
        }
        let digits = text.strip_prefix(&self.usage_header())?;
        digits.trim().parse().ok()
    }

    /// The line always has the same length, so writing it needs no new block on a full disk.
    fn write_usage(&self, file: &File, bytes: u64) -> io::Result<()> {
        let line = format!("{}{bytes:020}\n", self.usage_header());
        file.write_all_at(line.as_bytes(), 0)
    }

    fn usage_header(&self) -> String {
        format!("{HEADER}{:010} ", self.stamp)
    }
}
