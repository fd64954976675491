//! Writing a released object into a folder, whole or not at all, and deleting one.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{AtFlags, FileType, Mode, OFlags, RenameFlags};
use rustix::io::Errno;
use s3diode_types::{Digest, Error, RESERVED_PREFIX, Result};
use tokio_util::sync::CancellationToken;

use super::Folder;
use crate::contents::Contents;
use crate::errors::interrupted;
use crate::object::{Existing, Expected, Fingerprint, Upload, Written};

const UNEXPECTED: Written = Written::Unexpected { was_retried: false };

impl Folder {
    pub fn compare(&self, name: &str, contents: &Fingerprint) -> Result<Existing> {
        let file = match self.open(Path::new(name)) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(Existing::Absent),
            // The last part is a link, which counts as other contents and is never followed.
            Err(cause) if Errno::from_io_error(&cause) == Some(Errno::LOOP) => {
                return Ok(Existing::Different);
            }
            other => other.map_err(explain)?,
        };
        let found = file.metadata()?;
        if found.is_dir() {
            return Err(explain(Errno::ISDIR.into()));
        }
        let is_same = found.is_file()
            && found.len() == contents.size
            && Digest::of_reader(file)? == contents.sha256;
        Ok(if is_same {
            Existing::Same
        } else {
            Existing::Different
        })
    }

    pub fn upload(&self, mut upload: Upload, cancel: &CancellationToken) -> Result<Written> {
        self.create_root().map_err(explain)?;
        let (folder, name) = self
            .parent_of(Path::new(&upload.name), true)
            .map_err(explain)?;
        // The name is the same on every attempt, so that a repeated release removes the file that a
        // killed release left.
        let name_hash = hex::encode(&Digest::of(upload.name.as_bytes()).0[..8]);
        let temporary = Temporary {
            folder: &folder,
            name: format!("{RESERVED_PREFIX}{}-{name_hash}.tmp", upload.run),
        };
        temporary.remove();
        let file = temporary.create_for(name)?;
        write_contents(file, &mut upload.contents, cancel)?;

        if let Expected::Frozen(frozen) = &upload.expected
            && self.compare(&upload.name, &frozen.contents)? != Existing::Same
        {
            return Ok(UNEXPECTED);
        }
        let published = match upload.expected {
            Expected::Nothing => temporary.publish_as_new(name),
            Expected::Anything | Expected::Frozen(_) => temporary.publish_over(name),
        };
        match published {
            Ok(()) => {}
            Err(Errno::EXIST) => return Ok(UNEXPECTED),
            Err(cause) => return Err(explain(cause.into())),
        }
        rustix::fs::fsync(&folder)?;
        Ok(Written::Done)
    }

    pub fn delete(&self, name: &str, contents: &Fingerprint) -> Result<Written> {
        match self.compare(name, contents)? {
            Existing::Absent => return Ok(Written::Done),
            Existing::Different | Existing::Unknown => return Ok(UNEXPECTED),
            Existing::Same => {}
        }
        let (folder, last) = self.parent_of(Path::new(name), false).map_err(explain)?;
        rustix::fs::unlinkat(&folder, last, AtFlags::empty())?;
        rustix::fs::fsync(&folder)?;
        // As in a bucket, a folder goes with its last object. The first folder that is not empty
        // ends the loop.
        for above in Path::new(name).ancestors().skip(1) {
            let Ok((folder, last)) = self.parent_of(above, false) else {
                break;
            };
            if rustix::fs::unlinkat(&folder, last, AtFlags::REMOVEDIR).is_err() {
                break;
            }
        }
        Ok(Written::Done)
    }

    /// Makes the root and its missing ancestors, and syncs the folder that holds each new folder.
    fn create_root(&self) -> io::Result<()> {
        let missing = self
            .root
            .ancestors()
            .take_while(|folder| !folder.exists())
            .count();
        fs::create_dir_all(&self.root)?;
        for parent in self.root.ancestors().skip(1).take(missing) {
            File::open(parent)?.sync_all()?;
        }
        Ok(())
    }
}

/// The name under which a file is written before it is published. The name is removed on drop.
struct Temporary<'a> {
    folder: &'a OwnedFd,
    name: String,
}

impl Temporary<'_> {
    /// Creates the file that is to become `target`.
    fn create_for(&self, target: &Path) -> Result<File> {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = rustix::fs::openat(self.folder, &self.name, flags, Mode::from(0o666))?;
        // A private file stays private when it is replaced.
        if let Ok(old) = rustix::fs::statat(self.folder, target, AtFlags::SYMLINK_NOFOLLOW)
            && FileType::from_raw_mode(old.st_mode).is_file()
        {
            rustix::fs::fchmod(&file, Mode::from(old.st_mode & 0o666))?;
        }
        Ok(file.into())
    }

    fn publish_over(&self, target: &Path) -> Result<(), Errno> {
        rustix::fs::renameat(self.folder, &self.name, self.folder, target)
    }

    /// Fails with `EXIST` if `target` is taken.
    fn publish_as_new(&self, target: &Path) -> Result<(), Errno> {
        let folder = self.folder;
        match rustix::fs::renameat_with(folder, &self.name, folder, target, RenameFlags::NOREPLACE)
        {
            // NFS has no such rename, but a new link does not replace a file either. Linux reports
            // the lack as INVAL or NOSYS, and macOS as NOTSUP.
            Err(Errno::INVAL | Errno::NOSYS | Errno::NOTSUP) => {
                rustix::fs::linkat(folder, &self.name, folder, target, AtFlags::empty())
            }
            other => other,
        }
    }

    fn remove(&self) {
        let _ = rustix::fs::unlinkat(self.folder, &self.name, AtFlags::empty());
    }
}

impl Drop for Temporary<'_> {
    fn drop(&mut self) {
        self.remove();
    }
}

fn write_contents(
    mut file: File,
    contents: &mut Contents,
    cancel: &CancellationToken,
) -> Result<()> {
    let mut piece = Vec::new();
    // Empty contents are read once too, so that their hash is checked.
    loop {
        piece = contents.next(1 << 20, piece)?;
        file.write_all(&piece).map_err(explain)?;
        if cancel.is_cancelled() {
            return Err(interrupted());
        }
        if contents.left() == 0 {
            return file.sync_all().map_err(explain);
        }
    }
}

fn explain(cause: io::Error) -> Error {
    let in_the_way = match Errno::from_io_error(&cause) {
        Some(Errno::NOTDIR | Errno::LOOP | Errno::EXIST) => {
            "one of its folders is a file or a symbolic link"
        }
        Some(Errno::ISDIR) => "a folder has its name",
        Some(Errno::NOSPC | Errno::DQUOT) => {
            return Error::from(cause)
                .help("free some space on the destination's disk, then release the run again");
        }
        _ => return cause.into(),
    };
    Error::conflict(in_the_way).help("move that out of the way, then release the run again")
}
