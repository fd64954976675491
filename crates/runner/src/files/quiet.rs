//! Knowing that a file has not changed, without reading it.
//!
//! A file's times do not show a write through a memory mapping. But a writable mapping keeps its file
//! open for writing, and the kernel does tell of that: [`has_writer`] says whether a file is open
//! for writing now, and inotify reports each time that the file is opened or that a writer closes it.
//!
//! Whatever fails here, the file only counts as not quiet, and its contents are then compared.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use s3diode_sandbox::{FileId, Folder, Stamp, has_writer};

/// Each watched folder counts against a limit that all runs of the host's user share, and that can
/// be as low as 8,192.
const MAX_FOLDERS: usize = 256;

/// A span of time in which no process could write to one file. If two looks at a file find the same
/// spell, the file's contents have not changed in between.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Spell(u64);

#[derive(Debug)]
struct QuietFile {
    spell: Spell,
    stamp: Stamp,
    /// inotify does not say whether a file was opened for reading or for writing.
    was_opened: bool,
}

/// The files of one area that are in a quiet spell.
#[derive(Debug, Default)]
pub struct QuietFiles {
    /// It is made at its first use, because closing it takes the kernel some milliseconds.
    inotify: Option<OwnedFd>,
    /// The numbers of the watches.
    folders: HashSet<i32>,
    /// An event names a file by its folder's watch and its name in that folder.
    ids: HashMap<(i32, Vec<u8>), FileId>,
    files: BTreeMap<FileId, QuietFile>,
    spells_begun: u64,
}

impl QuietFiles {
    /// The spell that the file is in, or `None` if a process may be able to write to the file.
    /// Call it before reading the file, so that a write during the read ends the spell.
    pub fn spell_of(&mut self, folder: &Folder, name: &str, stamp: Stamp) -> Option<Spell> {
        self.read_events();
        if let Some(file) = self.files.get(&stamp.file)
            && file.stamp == stamp
            && !file.was_opened
        {
            return Some(file.spell);
        }
        if !matches!(self.watch_if_quiet(folder, name, stamp), Ok(true)) {
            self.files.remove(&stamp.file);
        }
        // A writer may have closed the file just before the kernel was asked.
        self.read_events();
        self.files.get(&stamp.file).map(|file| file.spell)
    }

    /// Begins or continues the file's spell, and returns whether the file is quiet at this moment.
    fn watch_if_quiet(&mut self, folder: &Folder, name: &str, stamp: Stamp) -> io::Result<bool> {
        let (parent, base_name) = name.rsplit_once('/').unwrap_or(("", name));
        let watch = self.watch_folder(folder, parent)?;
        let opened = folder.open(name)?;
        // A file with a hard link can be opened in a folder that has no watch.
        if Stamp::of(&opened)? != stamp || opened.metadata()?.nlink() != 1 {
            return Ok(false);
        }
        // This takes the event of the host's own open, and of every open that `has_writer` will see.
        self.read_events();
        let spell = match self.files.get(&stamp.file) {
            Some(file) if file.stamp == stamp => file.spell,
            _ => {
                self.spells_begun += 1;
                Spell(self.spells_begun)
            }
        };
        let file = QuietFile {
            spell,
            stamp,
            was_opened: false,
        };
        self.files.insert(stamp.file, file);
        self.ids.insert((watch, base_name.into()), stamp.file);
        Ok(!has_writer(&opened)?)
    }

    /// Returns the number of the watch. A folder that is watched already keeps its number.
    fn watch_folder(&mut self, folder: &Folder, name: &str) -> io::Result<i32> {
        let inotify = match self.inotify.take() {
            Some(inotify) => inotify,
            None => inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?,
        };
        let inotify = &*self.inotify.insert(inotify);
        let opened = folder.open_folder(name)?;
        let path = format!("/proc/self/fd/{}", opened.as_raw_fd());
        let events = WatchFlags::OPEN
            | WatchFlags::MODIFY
            | WatchFlags::CLOSE_WRITE
            | WatchFlags::MOVE
            | WatchFlags::DELETE;
        let watch = inotify::add_watch(inotify, path, events)?;
        if self.folders.len() >= MAX_FOLDERS && !self.folders.contains(&watch) {
            inotify::remove_watch(inotify, watch)?;
            return Err(io::ErrorKind::QuotaExceeded.into());
        }
        self.folders.insert(watch);
        Ok(watch)
    }

    fn read_events(&mut self) {
        // The code can make events without end, so one call reads only as many as a default queue holds.
        const MAX_EVENTS: usize = 16_384;

        let Some(inotify) = &self.inotify else {
            return;
        };
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut events = inotify::Reader::new(inotify, &mut buffer);
        for _ in 0..MAX_EVENTS {
            let event = match events.next() {
                Ok(event) if !event.events().contains(ReadFlags::QUEUE_OVERFLOW) => event,
                Err(rustix::io::Errno::AGAIN) => return,
                _ => break,
            };
            if event.events().contains(ReadFlags::IGNORED) {
                self.folders.remove(&event.wd());
            }
            let Some(name) = event.file_name() else {
                continue;
            };
            let key = (event.wd(), name.to_bytes().to_vec());
            if event.events().contains(ReadFlags::OPEN) {
                if let Some(id) = self.ids.get(&key)
                    && let Some(file) = self.files.get_mut(id)
                {
                    file.was_opened = true;
                }
            } else if let Some(id) = self.ids.remove(&key) {
                self.files.remove(&id);
            }
        }
        // Events have been missed, so any of the files may have been written.
        self.ids.clear();
        self.files.clear();
    }
}
