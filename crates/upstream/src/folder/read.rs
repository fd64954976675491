//! Examining the entries of a folder, and copying its regular files.

use std::fs::{self, DirEntry, File, Metadata, ReadDir};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::io::Errno;
use s3diode_types::{Context, Digest, Error, ErrorKind, Md5, RESERVED_PREFIX, Result};

use super::Folder;
use crate::blocking::blocking;
use crate::errors::changed;
use crate::object::{Fetched, Listed, Newest, Refusal, Unfetched, Visitor, content_type};

/// The pauses between the tries double, and add up to about three seconds.
const TRIES_OF_A_CHANGING_FILE: u32 = 8;
const FIRST_PAUSE: Duration = Duration::from_millis(25);
/// A file that has just changed may be half written. It has to stay the same for this long before its copy.
const QUIET_TIME: Duration = Duration::from_millis(20);

/// What one entry of a folder is to a listing.
pub(super) enum Found {
    File(Metadata),
    Folder,
    /// The entry cannot be an object, and the visitor is told why.
    Skipped(&'static str),
    /// The entry is treated as absent.
    LeftOut,
    /// Another program has just removed or renamed the entry. The visitor has been told.
    Gone,
}

impl Folder {
    /// Returns `None` if the folder is not there.
    pub(super) fn entries(
        &self,
        folder: &str,
        visitor: &mut impl Visitor,
    ) -> Result<Option<ReadDir>> {
        let is_root = folder.is_empty();
        match fs::read_dir(self.root.join(folder)) {
            // A place to write to need not exist yet.
            Err(cause) if is_root && cause.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(cause) if !is_root && is_gone(&cause) => {
                visitor.missed(folder);
                Ok(None)
            }
            other => other.map(Some).context(|| self.cannot_list(folder)),
        }
    }

    pub(super) fn cannot_list(&self, folder: &str) -> String {
        format!("cannot list {}", self.root.join(folder).display())
    }

    /// Classifies an entry, and tells the visitor if the entry has gone since its folder was read.
    pub(super) fn examine(
        &self,
        entry: &DirEntry,
        name: &str,
        visitor: &mut impl Visitor,
    ) -> io::Result<Found> {
        match self.classify(entry, name, visitor) {
            Ok(Found::Folder) if !visitor.enters(&format!("{name}/")) => return Ok(Found::LeftOut),
            Err(cause) if is_gone(&cause) => {}
            other => return other,
        }
        // Some file systems do not give the type with the name. The entry may then have been a folder.
        let is_file = entry.file_type().is_ok_and(|kind| !kind.is_dir());
        if is_file {
            visitor.missed(name);
        } else {
            visitor.missed(&format!("{name}/"));
        }
        Ok(Found::Gone)
    }

    fn classify(&self, entry: &DirEntry, name: &str, visitor: &impl Visitor) -> io::Result<Found> {
        let file_name = entry.file_name();
        // This comes before any look at the file, since another release's temporary file can be gone by now.
        let is_temporary = file_name.as_bytes().starts_with(RESERVED_PREFIX.as_bytes());
        if visitor.leaves_out(name) || is_temporary {
            return Ok(Found::LeftOut);
        }
        let mut metadata = entry.metadata()?;
        if metadata.is_dir() && visitor.leaves_out(&format!("{name}/")) {
            return Ok(Found::LeftOut);
        }
        if metadata.is_symlink() {
            let target = self.target_of(&entry.path());
            match target.as_deref().and_then(Path::to_str) {
                Some(target) if visitor.excludes(target) => {
                    return Ok(Found::Skipped("it links to something that is excluded"));
                }
                Some(target) if !visitor.leaves_out(target) => {
                    metadata = fs::metadata(self.root.join(target))?;
                }
                _ => return Ok(Found::Skipped("it links to nothing inside the input")),
            }
            if metadata.is_dir() {
                return Ok(Found::Skipped("it links to a folder"));
            }
        }
        if file_name.to_str().is_none() {
            Ok(Found::Skipped("its name is not UTF-8"))
        } else if metadata.is_dir() {
            Ok(Found::Folder)
        } else if metadata.is_file() {
            Ok(Found::File(metadata))
        } else {
            Ok(Found::Skipped("it is not a regular file"))
        }
    }

    /// The name that a path leads to once its links are followed, if that name is below the root.
    fn target_of(&self, path: &Path) -> Option<PathBuf> {
        let target = path.canonicalize().ok()?;
        let name = target.strip_prefix(&self.root).ok()?;
        Some(name.to_owned())
    }

    /// The file that has the object's name now. It must have the object's size.
    pub fn current(&self, object: Listed) -> Result<Listed> {
        match fs::metadata(self.root.join(&object.name)) {
            Ok(metadata) if metadata.is_file() && metadata.size() == object.size => Ok(Listed {
                version: version(&metadata),
                ..object
            }),
            _ => Err(changed()),
        }
    }

    pub fn hash(&self, object: &Listed) -> Result<Digest> {
        Ok(Digest::of_reader(self.open_listed(object)?)?)
    }

    pub fn probe(&self, object: &Listed) -> Result<(), Unfetched> {
        self.open_listed(object)?;
        Ok(())
    }

    fn open_listed(&self, object: &Listed) -> Result<File, Unfetched> {
        let name = Path::new(&object.name);
        let mut opened = self.open(name);
        // `open` follows no link, so a link to a file in the folder is opened by its target's name.
        if opened.is_err()
            && let Some(target) = self.target_of(&self.root.join(name))
        {
            opened = self.open(&target);
        }
        opened.map_err(cannot_open)
    }

    pub fn fetch(&self, object: &Listed, sink: &mut impl Write) -> Result<Fetched> {
        let file = self.open_listed(object)?;
        let check = || check_unchanged(&file, object);
        copy(&file, &object.name, object.size, sink, check)
    }

    /// Copies the file that has this name now, and starts again if the file changes meanwhile.
    pub async fn fetch_newest<W: Write + Send + 'static>(
        &self,
        name: &str,
        open: impl Fn(u64) -> Result<W>,
    ) -> Result<Option<Newest<W>>, Unfetched> {
        let mut pause = FIRST_PAUSE;
        for _ in 1..TRIES_OF_A_CHANGING_FILE {
            match self.try_newest(name, &open).await {
                Err(failure) if failure.error.kind == ErrorKind::Conflict => {}
                other => return other,
            }
            tokio::time::sleep(pause).await;
            pause *= 2;
        }
        self.try_newest(name, open).await
    }

    async fn try_newest<W: Write + Send + 'static>(
        &self,
        name: &str,
        open: impl Fn(u64) -> Result<W>,
    ) -> Result<Option<Newest<W>>, Unfetched> {
        // No link is followed here. Only a listing knows whether a link's target may be frozen.
        let file = match self.open(Path::new(name)) {
            Ok(file) => file,
            Err(cause) if is_gone(&cause) => return Ok(None),
            Err(cause) => return Err(cannot_open(cause)),
        };
        let before = file.metadata().map_err(Error::from)?;
        if !before.is_file() {
            return Ok(None);
        }
        tokio::time::sleep(QUIET_TIME).await;
        let mut sink = open(before.size())?;
        let name = name.to_owned();
        let newest = blocking(move || {
            let check = || check_same_contents(&file, &before);
            let fetched = copy(&file, &name, before.size(), &mut sink, check)?;
            Ok(Newest {
                sink,
                size: before.size(),
                modified: before.mtime(),
                fetched,
            })
        });
        Ok(Some(newest.await?))
    }
}

/// `check` fails if the file has changed. It runs before and after the copy.
fn copy(
    mut file: &File,
    name: &str,
    size: u64,
    sink: &mut impl Write,
    check: impl Fn() -> Result<()>,
) -> Result<Fetched> {
    check()?;
    let mut md5 = Md5::default();
    let mut left = size;
    let mut buffer = vec![0; left.min(256 << 10) as usize];
    while left > 0 {
        let length = left.min(buffer.len() as u64) as usize;
        let chunk = &mut buffer[..length];
        if let Err(cause) = file.read_exact(chunk) {
            // If the file has shrunk, that is the better explanation.
            check()?;
            return Err(cause.into());
        }
        md5.update(&*chunk);
        sink.write_all(chunk)
            .context(|| "cannot write to the cache")?;
        left -= length as u64;
    }
    check()?;
    let content_type = content_type(name).to_owned();
    Ok(Fetched {
        etag: hex::encode(md5.finish()),
        attributes: vec![("content-type".to_owned(), content_type)],
        version_id: None,
        // Nothing rests on a file's version alone, because `Remote::still_has` hashes the file.
        version_is_reliable: true,
    })
}

/// Whether a path is absent, or has a link or a file where the listing found something else.
fn is_gone(cause: &io::Error) -> bool {
    matches!(
        Errno::from_io_error(cause),
        Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP)
    )
}

fn cannot_open(cause: io::Error) -> Unfetched {
    if is_gone(&cause) {
        return changed().into();
    }
    let mut refusal = None;
    if cause.kind() == io::ErrorKind::PermissionDenied {
        refusal = Some(Refusal::FilePermissions);
    }
    Unfetched {
        error: cause.into(),
        refusal,
    }
}

/// A file that a rename has replaced gets a new change time, but keeps its contents for its reader.
fn check_same_contents(file: &File, before: &Metadata) -> Result<()> {
    let now = file.metadata()?;
    let is_only_replaced =
        now.nlink() == 0 && now.size() == before.size() && now.modified()? == before.modified()?;
    if version(&now) != version(before) && !is_only_replaced {
        return Err(changed());
    }
    Ok(())
}

/// The version names the very file that was listed, so this also notices a swapped path.
fn check_unchanged(file: &File, object: &Listed) -> Result<()> {
    if version(&file.metadata()?) != object.version {
        return Err(changed());
    }
    Ok(())
}

/// The version covers the change time because, unlike the modification time, no program can set it back.
pub(super) fn version(file: &Metadata) -> String {
    let facts = (
        file.dev(),
        file.ino(),
        file.size(),
        file.mtime(),
        file.mtime_nsec(),
        file.ctime(),
        file.ctime_nsec(),
    );
    hex::encode(&Digest::of(format!("{facts:?}").as_bytes()).0[..16])
}
