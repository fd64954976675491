//! The file `all-pinned`, which spares freezes an eviction that could free nothing.
//!
//! An eviction reads every pin and lists every object. While live runs pin more than the cache should
//! hold, each new run would repeat that in vain. So an eviction that leaves only pinned objects says so.
//!
//! The note is only a hint, since runs end without changing it. It never decides whether a freeze is
//! refused.

use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::folder::Cache;
use crate::files;

/// After this long, runs may have ended, and a freeze tries an eviction again.
const TRUSTED_FOR: Duration = Duration::from_secs(60);

#[derive(Serialize, Deserialize)]
struct AllPinned {
    usage: u64,
    user_cap: Option<u64>,
}

impl Cache {
    /// Notes that all of `usage` is pinned. Without the note, an eviction only comes sooner.
    pub(super) fn note_all_pinned(&self, usage: u64) {
        let note = AllPinned {
            usage,
            user_cap: self.user_cap,
        };
        let mut options = files::private();
        if let Ok(text) = serde_json::to_vec(&note)
            && let Ok(mut file) = options.create(true).truncate(true).open(self.note_path())
        {
            let _ = file.write_all(&text);
        }
    }

    pub(super) fn forget_all_pinned(&self) {
        let _ = fs::remove_file(self.note_path());
    }

    /// Whether the last eviction left only pinned objects, and did so within this time.
    pub(super) fn was_all_pinned_within(&self, time: Duration) -> bool {
        let Ok(noted) = fs::metadata(self.note_path()).and_then(|note| note.modified()) else {
            return false;
        };
        noted.elapsed().is_ok_and(|age| age < time)
    }

    /// Whether an eviction is not worth trying before `needed` more bytes join the cache.
    ///
    /// The next eviction comes once the cache has grown by a tenth. Its cost is thus spread over a
    /// number of freezes that grows with the cache.
    pub(super) fn is_eviction_futile(&self, needed: u64) -> bool {
        if !self.was_all_pinned_within(TRUSTED_FOR) {
            return false;
        }
        let text = fs::read(self.note_path()).unwrap_or_default();
        let Ok(note) = serde_json::from_slice::<AllPinned>(&text) else {
            return false;
        };
        let Some(usage) = self.usage() else {
            return false;
        };
        let next_eviction_at = note.usage.saturating_add(note.usage / 10);
        note.user_cap == self.user_cap && usage.saturating_add(needed) <= next_eviction_at
    }

    fn note_path(&self) -> PathBuf {
        self.root.join("all-pinned")
    }
}
