//! Noticing a write to a file that the host has removed from an area while a command ran.
//!
//! A process may still have the file open, and what it writes then reaches no object. Asking the
//! sandbox for its open files is too slow for each request, so the kernel watches the file instead.
//! An inotify watch does not keep a removed file in memory, and ends when the file is gone. It does
//! not see a write through a memory mapping, which `lingering.rs` looks for.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, OwnedFd};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use s3diode_config::Limits;
use s3diode_sandbox::{Stamp, has_writer};

use super::lingering::{Budget, LingeringFiles, may_have_writer};

/// The code can keep removed files open, and each watch counts against a limit of the host's user.
const MAX_WATCHES: usize = 2000;

#[derive(Debug, Default)]
pub struct ReplacedFiles {
    /// It is made at its first use, because closing it takes the kernel some milliseconds.
    inotify: Option<OwnedFd>,
    /// The name that each watched file had, by the number of its watch.
    names: HashMap<i32, String>,
    lingering: LingeringFiles,
    written: BTreeSet<String>,
    stuck: BTreeSet<String>,
}

impl ReplacedFiles {
    /// Removes the file with `remove`, such that a later write to the file is noticed. After an error,
    /// the file is still there.
    pub fn remove(
        &mut self,
        name: &str,
        file: &File,
        limits: &Limits,
        remove: impl FnOnce() -> io::Result<()>,
    ) -> io::Result<()> {
        let Err(cause) = self.watch(name, file, WatchFlags::MODIFY) else {
            self.watch_mappings(name, file, limits)?;
            return remove();
        };
        // Other programs can use up the user's watches. A file without a writer needs none.
        let before = Stamp::of(file)?;
        if may_have_writer(file) {
            return Err(cause);
        }
        remove()?;
        // A process may have opened the file just before its removal.
        let is_open = may_have_writer(file);
        let is_unchanged = Stamp::of(file)
            .is_ok_and(|after| after.size == before.size && after.modified == before.modified);
        if is_open || !is_unchanged {
            self.written.insert(name.to_owned());
        }
        Ok(())
    }

    /// Counts the file as written at the first of `events`. This replaces an earlier watch of the file.
    fn watch(&mut self, name: &str, file: &File, events: WatchFlags) -> io::Result<()> {
        self.read_events();
        if self.names.len() >= MAX_WATCHES {
            return Err(io::ErrorKind::QuotaExceeded.into());
        }
        let inotify = match self.inotify.take() {
            Some(inotify) => inotify,
            None => inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?,
        };
        let inotify = self.inotify.insert(inotify);
        let path = format!("/proc/self/fd/{}", file.as_raw_fd());
        let number = inotify::add_watch(inotify, path, events | WatchFlags::ONESHOT)?;
        self.names.insert(number, name.to_owned());
        Ok(())
    }

    /// Looks out for writes through a memory mapping. Call it before removing the file. After an
    /// error, the file has to stay.
    pub fn watch_mappings(&mut self, name: &str, file: &File, limits: &Limits) -> io::Result<()> {
        match has_writer(file) {
            Ok(false) => Ok(()),
            Ok(true) => self.lingering.keep(name, file, Budget::whole(limits)),
            Err(_) => {
                let budget = Budget::without_leases(limits);
                if self.lingering.keep(name, file, budget).is_ok() {
                    return Ok(());
                }
                // The end of a writable mapping closes its file, at the latest when the process
                // dies. Without a hash, every writer has to count as having written.
                self.watch(name, file, WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE)
            }
        }
    }

    /// Records that a request has changed the file's object, and that the file could not be removed.
    pub fn note_stuck(&mut self, name: &str) {
        self.stuck.insert(name.to_owned());
    }

    /// The names of the files from which the code may have read old contents.
    pub fn stuck(&self) -> &BTreeSet<String> {
        &self.stuck
    }

    /// The names of the files that were written after their removal.
    pub fn written(&mut self) -> BTreeSet<String> {
        self.read_events();
        self.lingering.check(|_| true, &mut self.written);
        self.written.clone()
    }

    /// The code has written or deleted this name again, so the writes that were lost no longer matter.
    pub fn settle(&mut self, name: &str) {
        self.read_events();
        self.lingering
            .check(|other| other == name, &mut self.written);
        self.written.remove(name);
        self.stuck.remove(name);
    }

    fn read_events(&mut self) {
        let Some(inotify) = &self.inotify else {
            return;
        };
        let mut buffer = [MaybeUninit::uninit(); 1024];
        let mut events = inotify::Reader::new(inotify, &mut buffer);
        while let Ok(event) = events.next() {
            if event.events().contains(ReadFlags::QUEUE_OVERFLOW) {
                // Any of the files may have been written.
                self.written.extend(self.names.values().cloned());
            }
            // A watch's first event is a write or the file's end, and the watch ends with either.
            if let Some(name) = self.names.remove(&event.wd())
                && event
                    .events()
                    .intersects(ReadFlags::MODIFY | ReadFlags::CLOSE_WRITE)
            {
                self.written.insert(name);
            }
        }
    }
}
