//! Making one file of an area follow the write or the delete of its object, while a command runs.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;

use s3diode_config::Limits;
use s3diode_gateway::Gateway;
use s3diode_sandbox::{Editor, FileId, Stamp};
use s3diode_types::{MAX_KEY_BYTES, S3Url};

use super::area::{Area, Clash, Known, Midway};

/// A folder stays when its files are deleted, so requests may make only this many in one area.
const MAX_MADE_FOLDERS: u64 = 10_000;

impl Area {
    /// Makes, replaces or removes the file for `url`. Where that is not possible, the file and the
    /// object stay out of step, and a collection refuses a later change to the file.
    ///
    /// The files in `open` were open for writing when the command began.
    pub fn follow(
        &mut self,
        gateway: &Gateway,
        editor: &dyn Editor,
        url: &S3Url,
        open: &BTreeSet<FileId>,
        limits: &Limits,
    ) {
        let Some(name) = self.name_to_follow(url) else {
            return;
        };
        match self.folder.open(&name) {
            Ok(file) => {
                let Ok(stamp) = Stamp::of(&file) else {
                    return;
                };
                let is_equal = self.keep_if_equal(gateway, &name, stamp, url);
                // The host's copy lacks what was written to the file that the copy replaced, so an
                // upload of the copy does not make up for those writes.
                if is_equal && self.is_unchanged_copy(&name, stamp) {
                    return;
                }
                self.replaced.settle(&name);
                if is_equal || self.keep_if_longer(gateway, &name, stamp, url) {
                    return;
                }
                if open.contains(&stamp.file) {
                    self.note_if_outdated(gateway, &name);
                    return;
                }
                let path = self.path_of(&name);
                let remove = || editor.remove_file(&path);
                if self.replaced.remove(&name, &file, limits, remove).is_err() {
                    self.replaced.note_stuck(&name);
                    self.note_if_outdated(gateway, &name);
                    return;
                }
            }
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => self.replaced.settle(&name),
            // A link or a folder is in the way. A copy made through a link would look like a removed file.
            Err(_) => return,
        }
        self.forget(&name);
        self.copy_if_it_fits(gateway, editor, &name, url);
    }

    /// Whether there is no file for `url` to remove, and no copy to make.
    pub fn has_nothing_to_edit(&self, gateway: &Gateway, url: &S3Url) -> bool {
        let Some(name) = self.name_to_follow(url) else {
            return true;
        };
        let object = gateway.open(url, 0..0);
        let gets_copy = object.is_some_and(|object| self.room.holds(object.size));
        !gets_copy && !self.folder.has(&name)
    }

    /// The name of the file for `url`, if this area is to have that file.
    fn name_to_follow(&self, url: &S3Url) -> Option<String> {
        let mut destinations = self.destinations.iter();
        let destination = destinations.find(|destination| destination.url.contains(url))?;
        // The code would take a few files for the whole of an updated place.
        let is_hidden_update = destination.update && !self.shows(url);
        let name = self.name_for(url)?;
        if is_hidden_update && !self.known.contains_key(&name) {
            return None;
        }
        // A new file would bring the bucket's folder back, and its other files would count as deleted.
        if name.len() > MAX_KEY_BYTES || self.is_in_bucket_removed_whole(&name) {
            return None;
        }
        Some(name)
    }

    /// If the file already has the object's contents, records that the two are in step.
    fn keep_if_equal(&mut self, gateway: &Gateway, name: &str, stamp: Stamp, url: &S3Url) -> bool {
        let Some(object) = gateway.open(url, 0..0) else {
            return false;
        };
        if object.size != stamp.size || !self.matches_object(gateway, name, url) {
            return false;
        }
        // Another request may have written the object during the comparison.
        let etag_now = gateway.open(url, 0..0).map(|object| object.etag);
        if etag_now.as_ref() != Some(&object.etag) {
            return false;
        }
        let is_copy = self.is_unchanged_copy(name, stamp);
        let known = Known {
            url: url.clone(),
            etag: object.etag,
            stamp: Some(stamp),
            spell: None,
            is_cut_short: false,
            is_copy,
            is_counted_on: true,
            midway: Midway {
                was_uploaded: !is_copy,
                ..Midway::default()
            },
        };
        self.known.insert(name.to_owned(), known);
        self.outdated.forget(name);
        self.given.remove(name);
        self.clashes.remove(name);
        self.unshown.remove(url);
        true
    }

    /// Keeps a file that the code is working on, if the object is only the file's beginning.
    ///
    /// The object may be a snapshot of a growing file, or the code may have meant to shorten it. So
    /// the two are recorded as a clash, which the next write to the file or to the URL resolves.
    fn keep_if_longer(&mut self, gateway: &Gateway, name: &str, stamp: Stamp, url: &S3Url) -> bool {
        let Some(object) = gateway.open(url, 0..0) else {
            return false;
        };
        if object.size >= stamp.size
            || !self.is_in_use_by_command(name, stamp)
            || !self.extends_object(gateway, name, url)
        {
            return false;
        }
        let clash = Clash {
            stamp,
            etag: Some(object.etag),
            why: "only its beginning was then written to its URL; upload the whole file, or remove it to keep the shorter object",
        };
        self.clashes.insert(name.to_owned(), clash);
        self.known.remove(name);
        self.given.remove(name);
        self.unshown.remove(url);
        true
    }

    /// Whether the file has changes that no collection has taken, or has been uploaded since the last one.
    fn is_in_use_by_command(&self, name: &str, stamp: Stamp) -> bool {
        let Some(known) = self.known.get(name) else {
            return !self.looks_as_given(name, stamp);
        };
        known.stamp != Some(stamp) || known.midway.was_imported || known.midway.was_uploaded
    }

    /// Whether the host made the file, and the code has not written to it.
    fn is_unchanged_copy(&self, name: &str, stamp: Stamp) -> bool {
        let known = self.known.get(name);
        known.is_some_and(|known| known.is_copy && known.stamp == Some(stamp))
    }

    /// Forgets all about a file that is gone.
    fn forget(&mut self, name: &str) {
        self.given.remove(name);
        self.clashes.remove(name);
        if let Some(known) = self.known.remove(name)
            && known.is_copy
        {
            self.room
                .give_back(known.stamp.map_or(0, |stamp| stamp.size));
        }
    }

    fn copy_if_it_fits(&mut self, gateway: &Gateway, editor: &dyn Editor, name: &str, url: &S3Url) {
        self.unshown.remove(url);
        let Some(object) = gateway.open(url, 0..u64::MAX) else {
            return;
        };
        let size = object.size;
        if self.room.take(&[size]).is_err() {
            return;
        }
        let new_folders = self.count_missing_folders(name);
        if self.made_folders + new_folders > MAX_MADE_FOLDERS {
            self.room.give_back(size);
            return;
        }
        self.made_folders += new_folders;
        if self
            .copy_opened(gateway, editor, name, url, object)
            .is_err()
        {
            self.room.give_back(size);
        }
    }

    /// How many of the folders above `name` do not exist.
    fn count_missing_folders(&self, name: &str) -> u64 {
        let mut count = 0;
        for folder in Path::new(name).ancestors().skip(1) {
            let folder = folder.to_string_lossy();
            if folder.is_empty() || self.folder.has(&folder) {
                break;
            }
            count += 1;
        }
        count
    }
}
