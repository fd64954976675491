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

use super::lingering::LingeringFiles;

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
}

impl ReplacedFiles {
    /// Call it before removing the file. After an error, the file has to stay.
    pub fn watch(&mut self, name: &str, file: &File) -> io::Result<()> {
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
        let number = inotify::add_watch(inotify, path, WatchFlags::MODIFY | WatchFlags::ONESHOT)?;
        self.names.insert(number, name.to_owned());
        Ok(())
    }

    /// Does the same for writes through a memory mapping.
    pub fn watch_mappings(&mut self, name: &str, file: &File, limits: &Limits) -> io::Result<()> {
        self.lingering.keep_if_open(name, file, limits.work_bytes)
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
                && event.events().contains(ReadFlags::MODIFY)
            {
                self.written.insert(name);
            }
        }
    }
}
