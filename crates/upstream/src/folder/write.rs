//! Writing a released object into a folder, whole or not at all, and deleting one.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{AtFlags, FileType, Mode, OFlags, RenameFlags};
use rustix::io::Errno;
use s3diode_types::{Digest, Error, RESERVED_PREFIX, Result};

use super::Folder;
use crate::{CancellationToken, Existing, Expected, Fingerprint, Upload, Written, interrupted};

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
        let same = found.is_file()
            && found.len() == contents.size
            && Digest::of_reader(file)? == contents.sha256;
        Ok(if same {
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
        // The same on every attempt, so that a repeated release clears up after a killed one.
        let temporary = format!(
            "{RESERVED_PREFIX}{}-{}.tmp",
            upload.run,
            hex::encode(&Digest::of(upload.name.as_bytes()).0[..8])
        );
        let remove_temporary = || _ = rustix::fs::unlinkat(&folder, &temporary, AtFlags::empty());
        remove_temporary();

        let mut write = || {
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            let mut file = File::from(rustix::fs::openat(
                &folder,
                &temporary,
                flags,
                Mode::from(0o666),
            )?);
            // A private file stays private when it is replaced.
            if let Ok(old) = rustix::fs::statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW)
                && FileType::from_raw_mode(old.st_mode).is_file()
            {
                rustix::fs::fchmod(&file, Mode::from(old.st_mode & 0o666))?;
            }
            let mut piece = Vec::new();
            loop {
                piece = upload.contents.next(1 << 20, piece)?;
                file.write_all(&piece).map_err(explain)?;
                if cancel.is_cancelled() {
                    return Err(interrupted());
                } else if upload.contents.left() == 0 {
                    break;
                }
            }
            file.sync_all().map_err(explain)?;
            if let Expected::Frozen(frozen) = &upload.expected
                && self.compare(&upload.name, &frozen.contents)? != Existing::Same
            {
                return Ok(UNEXPECTED);
            }
            let may_replace = !matches!(upload.expected, Expected::Nothing);
            match publish(&folder, &temporary, name, may_replace) {
                Err(Errno::EXIST) => return Ok(UNEXPECTED),
                other => other.map_err(|cause| explain(cause.into()))?,
            }
            rustix::fs::fsync(&folder)?;
            Ok(Written::Done)
        };
        let written = write();
        remove_temporary();
        written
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
        // As in a bucket, a folder goes with its last object. The first one that is not empty ends this.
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

    fn create_root(&self) -> io::Result<()> {
        let missing = self
            .root
            .ancestors()
            .take_while(|folder| !folder.exists())
            .count();
        fs::create_dir_all(&self.root)?;
        self.root
            .ancestors()
            .skip(1)
            .take(missing)
            .try_for_each(|folder| File::open(folder)?.sync_all())
    }
}

fn publish(folder: &OwnedFd, temporary: &str, name: &Path, overwrite: bool) -> Result<(), Errno> {
    if overwrite {
        return rustix::fs::renameat(folder, temporary, folder, name);
    }
    match rustix::fs::renameat_with(folder, temporary, folder, name, RenameFlags::NOREPLACE) {
        // NFS has no such rename, but its links do not replace either.
        Err(Errno::INVAL | Errno::NOSYS) => {
            rustix::fs::linkat(folder, temporary, folder, name, AtFlags::empty())
        }
        other => other,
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
    Error::new(in_the_way).help("move that out of the way, then release the run again")
}
