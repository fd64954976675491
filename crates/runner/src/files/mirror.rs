//! The gateway's mirror: it keeps the areas and the outbox in step while a conversation's command runs.
//!
//! A request takes the mutex of the [`Files`], and then either the editor's mutex or the outbox's.
//! The editor needs no session, and nothing takes these mutexes in another order.

use std::ops::Range;
use std::sync::{Mutex, PoisonError, Weak};

use s3diode_gateway::{Gateway, Mirror};
use s3diode_sandbox::SharedEditor;
use s3diode_types::S3Url;

use super::area::Area;
use super::folders::Files;

#[derive(Debug)]
pub struct AreaMirror {
    /// The gateway outlives the sandbox, and must not keep the sandbox's folders in memory.
    pub files: Weak<Mutex<Files>>,
    pub editor: SharedEditor,
}

impl AreaMirror {
    /// Work that waits or copies must not hold up the runtime's other tasks, such as the run's clock.
    /// Moving those tasks to another thread costs as much as a small request, so `is_quick` says for
    /// each area whether that can be spared. Its answer changes nothing else.
    fn with_files(&self, is_quick: impl Fn(&mut Area) -> bool, work: impl FnOnce(&mut Files)) {
        let Some(files) = self.files.upgrade() else {
            return;
        };
        let work_unless_over = |files: &mut Files| {
            if !files.has_had_last_collection() {
                work(files);
            }
        };
        if let Ok(mut files) = files.try_lock()
            && files.areas_mut().iter_mut().all(is_quick)
        {
            work_unless_over(&mut files);
            return;
        }
        tokio::task::block_in_place(|| {
            work_unless_over(&mut files.lock().unwrap_or_else(PoisonError::into_inner));
        });
    }
}

impl Mirror for AreaMirror {
    fn before_lookup(&self, gateway: &Gateway, url: &S3Url) {
        let is_quick = |area: &mut Area| area.has_nothing_to_read(url);
        self.with_files(is_quick, |files| files.collect_url(gateway, url));
    }

    fn before_range(&self, gateway: &Gateway, url: &S3Url, range: Range<u64>) {
        let is_quick = |area: &mut Area| area.has_nothing_to_read(url);
        self.with_files(is_quick, |files| files.collect_range(gateway, url, &range));
    }

    fn before_listing(&self, gateway: &Gateway, prefix: &S3Url, is_shallow: bool) {
        let is_quick = |_: &mut Area| false;
        self.with_files(is_quick, |files| {
            files.collect_prefix(gateway, prefix, is_shallow)
        });
    }

    fn after_change(&self, gateway: &Gateway, url: &S3Url) {
        let is_quick = |area: &mut Area| area.has_nothing_to_edit(gateway, url);
        self.with_files(is_quick, |files| {
            files.show_change(gateway, &self.editor, url)
        });
    }
}
