//! Showing objects as files in one area: the frozen objects of an updated place, and the objects
//! that the code has written by URL or in another area.

use std::collections::BTreeSet;
use std::io::{self, BufReader};
use std::time::{Duration, UNIX_EPOCH};

use s3diode_config::Limits;
use s3diode_gateway::{Gateway, Opened, Visible};
use s3diode_sandbox::{Editor, FileId, Stamp};
use s3diode_store::Origin;
use s3diode_types::{Error, Result, S3Url};

use super::area::{Area, Known, Midway};
use super::local::block_other_paths;
use super::room::{MAX_COPIES, Room, too_many_copies};
use super::work::kind_of_failed_restore;

const COPY_BUFFER_BYTES: usize = 256 << 10;

impl Area {
    /// Fills the area before the code starts. Returns a notice for each updated place that is not shown.
    pub fn show_destinations(
        &mut self,
        gateway: &Gateway,
        editor: &dyn Editor,
        room: &mut Room,
    ) -> Result<Vec<String>> {
        let mut notices = Vec::new();
        for destination in self.destinations.clone() {
            let place = &destination.url;
            // `/out` has every destination, so this happens once for each.
            if self.is_out() {
                block_other_paths(&destination, editor);
            }
            self.restore_earlier_files(gateway, editor, place)?;
            if destination.update
                && let Err(why) = self.show_frozen(gateway, editor, place, room)
            {
                notices.push(format!(
                    "read and write {place} by its URLs, since its objects are not in {}: {why}",
                    self.path
                ));
            }
        }
        Ok(notices)
    }

    /// Puts back the files that an earlier connection to the conversation wrote in this area. All of
    /// them must be back, because code that appended to a missing file would replace its object.
    fn restore_earlier_files(
        &mut self,
        gateway: &Gateway,
        editor: &dyn Editor,
        place: &S3Url,
    ) -> Result<()> {
        for object in gateway.written_in(place) {
            let Some(Origin::File { path, .. }) = &object.origin else {
                continue;
            };
            let Some(name) = self.name_of(path) else {
                continue;
            };
            if self.url_of(name) != object.url {
                continue;
            }
            match self.copy_object(gateway, editor, name, &object.url) {
                // The code made this file, so it takes none of the room for copies.
                Ok(known) => known.is_copy = false,
                Err(cause) => {
                    let kind = kind_of_failed_restore(&cause);
                    let error = Error::of_kind(kind, format!("cannot put {path} back: {cause}"));
                    return Err(error.help("raise --max-work-size, or free the disk of --scratch"));
                }
            }
        }
        Ok(())
    }

    /// Copies in the frozen objects of an updated place. It copies all or none, because the code
    /// would take some of the objects for the whole place. The error says why none are there.
    fn show_frozen(
        &mut self,
        gateway: &Gateway,
        editor: &dyn Editor,
        place: &S3Url,
        room: &mut Room,
    ) -> Result<(), String> {
        // This spares a huge place the list below. The manifest also has directory markers and
        // deleted objects, which need no copy, so the exact count comes later.
        let mut in_manifest = gateway.manifest().within(place);
        if in_manifest.nth(2 * MAX_COPIES).is_some() {
            return Err(too_many_copies());
        }
        let mut in_manifest = gateway.manifest().within(place);
        if in_manifest.any(|input| gateway.is_staged(&input)) {
            return Err("its objects are on the stage, and are not downloaded".to_owned());
        }
        let mut wanted = Vec::new();
        for object in gateway.frozen_in(place) {
            let Some(name) = self.name_for(&object.url) else {
                return Err(format!("{} is no file's name", object.url));
            };
            wanted.push((name, object));
        }
        let sizes: Vec<u64> = wanted.iter().map(|(_, object)| object.size).collect();
        room.take(&sizes)?;

        for (index, (name, object)) in wanted.iter().enumerate() {
            // If the command line names this file, a copy from the host is in the way.
            if self.given.remove(name).is_some() {
                self.remove_file(editor, name);
            }
            if let Err(cause) = self.copy_object(gateway, editor, name, &object.url) {
                for (copied, _) in &wanted[..index] {
                    self.remove_file(editor, copied);
                }
                return Err(format!("{} cannot be a file: {cause}", object.url));
            }
            gateway.check_opened(&object.url);
        }
        self.shown.insert(place.clone());
        Ok(())
    }

    /// Replaces or removes the files whose objects the code has changed by URL or in another area.
    /// Otherwise the next write to such a file would undo that change.
    ///
    /// A file in `open` has to stay, or its writer would go on writing to a file without a name.
    pub fn refresh(
        &mut self,
        gateway: &Gateway,
        editor: &dyn Editor,
        open: &BTreeSet<FileId>,
        limits: &Limits,
    ) {
        let mut out_of_date = Vec::new();
        let mut staying = Vec::new();
        self.unshown.clear();
        for (name, known) in &mut self.known {
            let is_in_step = gateway
                .open(&known.url, 0..0)
                .is_some_and(|object| object.etag == known.etag);
            if is_in_step {
                known.is_cut_short = gateway.is_cut_short(&known.url);
                continue;
            }
            // A file without a stamp has changes that the outbox lacks, so it has to stay too.
            match known.stamp {
                Some(stamp) if !open.contains(&stamp.file) => out_of_date.push(name.clone()),
                _ => {
                    self.unshown.insert(known.url.clone());
                    staying.push(name.clone());
                }
            }
        }
        for name in out_of_date {
            // `open` lacks a file that a process has mapped and has no descriptor for.
            if let Ok(file) = self.folder.open(&name)
                && self.replaced.watch_mappings(&name, &file, limits).is_err()
            {
                self.unshown.insert(self.url_of(&name));
                staying.push(name);
                continue;
            }
            self.remove_file(editor, &name);
        }
        for name in staying {
            self.note_if_outdated(gateway, &name);
        }
        self.show_written(gateway, editor, limits);
    }

    /// Copies in the written objects that have no file here, as far as they fit.
    pub fn show_written(&mut self, gateway: &Gateway, editor: &dyn Editor, limits: &Limits) {
        let mut room = self.room_beside_copies(limits);
        for destination in self.destinations.clone() {
            for Visible { url, size, .. } in gateway.written_in(&destination.url) {
                let Some(name) = self.name_for(&url) else {
                    continue;
                };
                if self.known.contains_key(&name) {
                    continue;
                }
                // A new file would bring the bucket's folder back, and its other files would count as deleted.
                if self.is_in_bucket_removed_whole(&name) {
                    continue;
                }
                if room.take(&[size]).is_err() {
                    self.unshown.insert(url);
                    continue;
                }
                // If the code's own file has that name, the next collection deals with the clash.
                if let Err(cause) = self.copy_object(gateway, editor, &name, &url)
                    && cause.kind() != io::ErrorKind::AlreadyExists
                {
                    self.unshown.insert(url);
                }
            }
        }
        self.room = room;
    }

    /// The room that the copies in this area leave for more.
    fn room_beside_copies(&self, limits: &Limits) -> Room {
        let mut room = Room::new(limits);
        for known in self.known.values() {
            if known.is_copy {
                let size = known.stamp.map_or(0, |stamp| stamp.size);
                // A copy that exists stays, even if it is over the limit.
                let _ = room.take(&[size]);
            }
        }
        room
    }

    /// Makes a new file from the object at `url`, and records that the two are in step.
    fn copy_object(
        &mut self,
        gateway: &Gateway,
        editor: &dyn Editor,
        name: &str,
        url: &S3Url,
    ) -> io::Result<&mut Known> {
        let Some(object) = gateway.open(url, 0..u64::MAX) else {
            return Err(io::ErrorKind::NotFound.into());
        };
        self.copy_opened(gateway, editor, name, url, object)
    }

    /// Does the same for an object that is already open from its first byte to its last.
    pub fn copy_opened(
        &mut self,
        gateway: &Gateway,
        editor: &dyn Editor,
        name: &str,
        url: &S3Url,
        object: Opened,
    ) -> io::Result<&mut Known> {
        let etag = object.etag.clone();
        let modified_seconds = u64::try_from(object.modified).unwrap_or(0);
        let mut file = editor.create_file(&self.path_of(name))?;
        let mut contents = BufReader::with_capacity(COPY_BUFFER_BYTES, object);
        if let Err(cause) = io::copy(&mut contents, &mut file) {
            self.remove_file(editor, name);
            return Err(cause);
        }
        // Root without CAP_FOWNER may not set the time, and the copy is of use without it.
        let _ = file.set_modified(UNIX_EPOCH + Duration::from_secs(modified_seconds));
        let known = Known {
            url: url.clone(),
            etag,
            stamp: Some(Stamp::of(&file)?),
            spell: None,
            is_cut_short: gateway.is_cut_short(url),
            is_copy: true,
            is_counted_on: gateway.is_written(url),
            midway: Midway::default(),
        };
        let entry = self.known.entry(name.to_owned()).insert_entry(known);
        Ok(entry.into_mut())
    }

    fn remove_file(&mut self, editor: &dyn Editor, name: &str) {
        // A file that cannot be removed stays known, or a collection would take it for a new file.
        if editor.remove_file(&self.path_of(name)).is_ok() {
            self.known.remove(name);
        }
    }
}
