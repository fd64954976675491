//! Listing and copying the regular files of a folder.

use std::fs::{self, DirEntry, File, Metadata, ReadDir};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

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
/// A folder can change twice within one tick of its file system's clock, and then keeps its version.
/// FAT has the longest tick.
const LONGEST_TICK: Duration = Duration::from_secs(2);

/// What one entry of a folder is to a listing.
enum Found {
    File(Metadata),
    Folder,
    /// The entry cannot be an object, and the visitor is told why.
    Skipped(&'static str),
    /// The entry is treated as absent.
    LeftOut,
    /// Another program has just removed or renamed the entry. The visitor has been told.
    Gone,
}

/// What a listing has seen of one folder.
struct Seen {
    /// The name ends in a slash, but for the root's, which is empty.
    folder: String,
    /// The folder's version before it was read, if any later change is sure to give another version.
    version: Option<String>,
    /// The hashes of the entries' names, which take less memory than the names.
    names: Vec<u64>,
}

impl Seen {
    fn nothing_of(folder: String) -> Self {
        Self {
            folder,
            version: None,
            names: Vec::new(),
        }
    }
}

impl Folder {
    pub fn list(&self, visitor: &mut impl Visitor) -> Result<()> {
        let began = SystemTime::now();
        let mut unread = vec![String::new()];
        let mut all_seen = Vec::new();
        while let Some(folder) = unread.pop() {
            let mut seen = Seen::nothing_of(folder);
            if visitor.needs_moved_files() {
                seen.version = self.reliable_version(&seen.folder);
            }
            self.list_folder(&mut seen, &mut unread, visitor)?;
            if visitor.needs_moved_files() {
                all_seen.push(seen);
            }
        }
        self.report_moved_files(all_seen, began, visitor)
    }

    /// Gives the visitor the files of one folder, and adds its subfolders to `unread`.
    fn list_folder(
        &self,
        seen: &mut Seen,
        unread: &mut Vec<String>,
        visitor: &mut impl Visitor,
    ) -> Result<()> {
        let Some(entries) = self.entries(&seen.folder, visitor)? else {
            return Ok(());
        };
        for entry in entries {
            let entry = entry.context(|| self.cannot_list(&seen.folder))?;
            seen.names.push(hash_of_name(&entry));
            let name = format!("{}{}", seen.folder, entry.file_name().display());
            let found = self.examine(&entry, &name, visitor);
            match found.context(|| self.cannot_list(&seen.folder))? {
                Found::File(metadata) => visitor.object(Listed {
                    name,
                    size: metadata.size(),
                    modified: metadata.mtime(),
                    version: version(&metadata),
                    revision: 0,
                    expected_refusal: None,
                })?,
                Found::Folder => unread.push(name + "/"),
                Found::Skipped(why) => visitor.skipped(&name, why),
                Found::LeftOut | Found::Gone => {}
            }
        }
        Ok(())
    }

    /// A file that moves from an unread part of the tree to a part that has been read causes no
    /// error. So each folder that may have changed is read again, for older files under new names.
    ///
    /// Files that were created after the listing `began` are not reported. A writer that only adds
    /// files would otherwise keep every listing from being whole.
    fn report_moved_files(
        &self,
        mut all_seen: Vec<Seen>,
        began: SystemTime,
        visitor: &mut impl Visitor,
    ) -> Result<()> {
        while let Some(mut seen) = all_seen.pop() {
            if seen.version.is_some() && seen.version == self.reliable_version(&seen.folder) {
                continue;
            }
            let Some(entries) = self.entries(&seen.folder, visitor)? else {
                continue;
            };
            seen.names.sort_unstable();
            for entry in entries {
                let entry = entry.context(|| self.cannot_list(&seen.folder))?;
                if seen.names.binary_search(&hash_of_name(&entry)).is_ok() {
                    continue;
                }
                let name = format!("{}{}", seen.folder, entry.file_name().display());
                let found = self.examine(&entry, &name, visitor);
                match found.context(|| self.cannot_list(&seen.folder))? {
                    Found::File(metadata) if existed_at(&metadata, began) => visitor.missed(&name),
                    Found::Folder => all_seen.push(Seen::nothing_of(name + "/")),
                    Found::File(_) | Found::Skipped(_) | Found::LeftOut | Found::Gone => {}
                }
            }
        }
        Ok(())
    }

    /// Returns `None` if the folder is absent, or has changed too recently for its version to tell.
    fn reliable_version(&self, folder: &str) -> Option<String> {
        let metadata = fs::metadata(self.root.join(folder)).ok()?;
        let seconds = u64::try_from(metadata.ctime()).ok()?;
        let changed = SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(seconds))?;
        if changed.elapsed().ok()? <= LONGEST_TICK {
            return None;
        }
        Some(version(&metadata))
    }

    /// Returns `None` if the folder is not there.
    fn entries(&self, folder: &str, visitor: &mut impl Visitor) -> Result<Option<ReadDir>> {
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

    fn cannot_list(&self, folder: &str) -> String {
        format!("cannot list {}", self.root.join(folder).display())
    }

    /// Classifies an entry, and tells the visitor if the entry has gone since its folder was read.
    fn examine(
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

fn hash_of_name(entry: &DirEntry) -> u64 {
    let mut hasher = DefaultHasher::new();
    entry.file_name().hash(&mut hasher);
    hasher.finish()
}

/// A rename keeps both of these times. Not every file system records when a file was created.
fn existed_at(file: &Metadata, time: SystemTime) -> bool {
    match file.created().or_else(|_| file.modified()) {
        Ok(created) => created <= time,
        Err(_) => true,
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
fn version(file: &Metadata) -> String {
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
