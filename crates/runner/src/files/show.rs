//! Showing objects as files: the frozen ones of an updated place, and those that the code has written in another way.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufReader, Write};
use std::path::PathBuf;
use std::time::{Duration, UNIX_EPOCH};

use s3diode_gateway::{Gateway, Visible};
use s3diode_sandbox::{Edit, Editor, FileId, Stamp};
use s3diode_store::Origin;
use s3diode_types::{Context, Error, Location, OUT, Result, S3Url, Size};

use super::Files;
use super::area::{Area, Known};
use s3diode_config::Destination;
use s3diode_config::Limits;

/// Each takes a request to init, and a look after every command.
const MAX_COPIES: usize = 10_000;
const PAGE_BYTES: u64 = 4096;

/// What is left of one file system for copies of objects.
struct Room {
    files: usize,
    bytes: u64,
}

impl Room {
    /// The other half of the bytes is for the code.
    fn new(limits: &Limits) -> Self {
        Self {
            files: MAX_COPIES,
            bytes: limits.work_bytes / 2,
        }
    }

    fn take(&mut self, sizes: &[u64]) -> Result<(), String> {
        let bytes: u64 = sizes
            .iter()
            .map(|size| size.next_multiple_of(PAGE_BYTES))
            .sum();
        if sizes.len() > self.files {
            return Err(format!("there are over {MAX_COPIES}"));
        }
        if bytes > self.bytes {
            return Err(format!(
                "they take {}, and half of --max-work-size does not hold that",
                Size(bytes)
            ));
        }
        self.files -= sizes.len();
        self.bytes -= bytes;
        Ok(())
    }
}

impl Files {
    /// Call it before the code starts. It says which updated places are not there as files.
    pub fn show(&mut self, gateway: &Gateway, editor: &dyn Editor) -> Result<Vec<String>> {
        let mut out_room = Room::new(&self.limits);
        let mut work_room = Room::new(&self.limits);
        let mut notices = Vec::new();
        for mut area in std::mem::take(&mut self.areas) {
            let room = if area.path == OUT {
                &mut out_room
            } else {
                &mut work_room
            };
            let mut lack = None;
            for to in area.destinations.clone() {
                if area.path == OUT {
                    block_other_paths(&to, editor);
                }
                area.restore_own(gateway, editor, &gateway.written_in(&to.url))?;
                if to.update
                    && let Err(why) = area.show_place(gateway, editor, &to.url, room)
                {
                    lack = Some(format!(
                        "read and write {} by its URLs, since its objects are not in {}: {why}",
                        to.url, area.path
                    ));
                    notices.extend(lack.clone());
                }
            }
            // An empty folder would pass for the place. With a note under its name, every use of it fails.
            if let Some(lack) = lack.filter(|_| area.path != OUT && area.known.is_empty())
                && let Ok(mut note) = editor.create_file(&area.path)
            {
                let _ = writeln!(note, "{lack}");
                self.work.leave_out(&area.path, Stamp::of(&note)?);
                continue;
            }
            let made = editor.edit(Edit::CreateFolder(area.path.clone()));
            made.context(|| format!("cannot make {} in the sandbox", area.path))?;
            area.show_written(gateway, editor, &self.limits);
            self.areas.push(area);
        }
        Ok(notices)
    }
}

/// A local destination's full path, or one through `..`, may lead into the sandbox's own `/tmp`, where what the code
/// wrote would be lost. With a note under that name, every use of it fails. Anywhere else it fails anyway.
fn block_other_paths(to: &Destination, editor: &dyn Editor) {
    let Location::Folder(real) = &to.location else {
        return;
    };
    let is_outside_work = |path: &&PathBuf| path.is_absolute() || path.starts_with("..");
    for path in [real]
        .into_iter()
        .chain(&to.spelled)
        .filter(is_outside_work)
    {
        let path: PathBuf = path.components().collect();
        if let Ok(mut note) = editor.create_file(&path.to_string_lossy()) {
            let _ = writeln!(
                note,
                "this folder is not here in the sandbox: use {OUT} or {}",
                to.url
            );
        }
    }
}

impl Area {
    /// The files that an earlier connection left here. Without one of them, an append would lose its start.
    fn restore_own(
        &mut self,
        gateway: &Gateway,
        editor: &dyn Editor,
        written: &[Visible],
    ) -> Result<()> {
        for object in written {
            if let Some(Origin::File { path, .. }) = &object.origin
                && let Some(name) = self
                    .name_of(path)
                    .filter(|name| self.url_of(name) == object.url)
            {
                let cannot = |cause| {
                    Error::io(format!("cannot put {path} back: {cause}"))
                        .help("raise --max-work-size")
                };
                let known = self
                    .copy(gateway, editor, name, &object.url)
                    .map_err(cannot)?;
                known.is_copy = false;
            }
        }
        Ok(())
    }

    /// All of an updated place or nothing, since code would take a part for all.
    fn show_place(
        &mut self,
        gateway: &Gateway,
        editor: &dyn Editor,
        place: &S3Url,
        room: &mut Room,
    ) -> Result<(), String> {
        if gateway
            .manifest()
            .within(place)
            .nth(2 * MAX_COPIES)
            .is_some()
        {
            return Err(format!("there are over {MAX_COPIES}"));
        }
        let mut wanted = Vec::new();
        for object in gateway.frozen_in(place) {
            let name = self
                .name_for(&object.url)
                .ok_or_else(|| format!("{} is no file's name", object.url))?;
            wanted.push((name, object));
        }
        room.take(&Vec::from_iter(
            wanted.iter().map(|(_, object)| object.size),
        ))?;
        for (index, (name, object)) in wanted.iter().enumerate() {
            // The command line may have named it, and then it was copied in.
            if self.given.remove(name).is_some() {
                self.remove(editor, name);
            }
            if let Err(cause) = self.copy(gateway, editor, name, &object.url) {
                for (name, _) in &wanted[..index] {
                    self.remove(editor, name);
                }
                return Err(format!("{} cannot be a file: {cause}", object.url));
            }
            gateway.check_opened(&object.url);
        }
        self.shown.insert(place.clone());
        Ok(())
    }

    /// Otherwise the next write to a file would undo what was done by URL or in another area. A file that is
    /// `open` has to stay, or its writer would go on writing to nowhere.
    pub fn refresh(
        &mut self,
        gateway: &Gateway,
        editor: &dyn Editor,
        open: &BTreeSet<FileId>,
        limits: &Limits,
    ) {
        let mut stale = Vec::new();
        self.unshown.clear();
        for (name, known) in &mut self.known {
            let is_in_step = gateway
                .open(&known.url, 0..0)
                .is_some_and(|object| object.etag == known.etag);
            if is_in_step {
                known.is_cut_short = gateway.is_cut_short(&known.url);
            } else if known.stamp.is_some_and(|stamp| !open.contains(&stamp.file)) {
                stale.push(name.clone());
            } else {
                self.unshown.insert(known.url.clone());
            }
        }
        for name in stale {
            self.remove(editor, &name);
        }
        self.show_written(gateway, editor, limits);
    }

    /// Copies in the written objects that are missing here, as far as they fit.
    fn show_written(&mut self, gateway: &Gateway, editor: &dyn Editor, limits: &Limits) {
        let mut room = Room::new(limits);
        for known in self.known.values().filter(|known| known.is_copy) {
            // What is there stays, even if it is over the limit.
            let _ = room.take(&[known.stamp.map_or(0, |stamp| stamp.size)]);
        }
        for to in self.destinations.clone() {
            for Visible { url, size, .. } in gateway.written_in(&to.url) {
                let Some(name) = self
                    .name_for(&url)
                    .filter(|name| !self.known.contains_key(name))
                else {
                    continue;
                };
                let is_shown = room.take(&[size]).is_ok()
                    && match self.copy(gateway, editor, &name, &url) {
                        Ok(_) => true,
                        // The code's own file is there, and the next collection deals with it.
                        Err(cause) => cause.kind() == io::ErrorKind::AlreadyExists,
                    };
                if !is_shown {
                    self.unshown.insert(url);
                }
            }
        }
    }

    fn copy(
        &mut self,
        gateway: &Gateway,
        editor: &dyn Editor,
        name: &str,
        url: &S3Url,
    ) -> io::Result<&mut Known> {
        let object = gateway
            .open(url, 0..u64::MAX)
            .ok_or(io::ErrorKind::NotFound)?;
        let etag = object.etag.clone();
        let modified = UNIX_EPOCH + Duration::from_secs(object.modified.try_into().unwrap_or(0));
        let mut file: File = editor.create_file(&self.path_of(name))?;
        if let Err(cause) = io::copy(&mut BufReader::with_capacity(256 << 10, object), &mut file) {
            self.remove(editor, name);
            return Err(cause);
        }
        // Root without CAP_FOWNER may not do this.
        let _ = file.set_modified(modified);
        let known = Known {
            url: url.clone(),
            etag,
            stamp: Some(Stamp::of(&file)?),
            is_settled: false,
            is_cut_short: gateway.is_cut_short(url),
            is_copy: true,
        };
        Ok(self
            .known
            .entry(name.to_owned())
            .insert_entry(known)
            .into_mut())
    }

    fn remove(&mut self, editor: &dyn Editor, name: &str) {
        // A file that stays has to stay known, or it would be taken for the code's own.
        if editor.remove_file(&self.path_of(name)).is_ok() {
            self.known.remove(name);
        }
    }
}
