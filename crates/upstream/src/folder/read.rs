//! Listing and copying the regular files of a folder.

use std::fs::{self, File, Metadata};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use s3diode_types::{Context, Digest, Md5, RESERVED_PREFIX, Result};

use super::Folder;
use crate::{Fetched, Listed, Visitor, changed, content_type};

impl Folder {
    pub fn list(&self, visitor: &mut impl Visitor) -> Result<()> {
        let mut folders = vec![String::new()];
        while let Some(folder) = folders.pop() {
            let path = self.root.join(&folder);
            let cannot = || format!("cannot list {}", path.display());
            let entries = match fs::read_dir(&path) {
                // A place to write to need not exist yet.
                Err(cause) if cause.kind() == io::ErrorKind::NotFound && folder.is_empty() => {
                    return Ok(());
                }
                other => other.context(cannot)?,
            };
            for entry in entries {
                let entry = entry.context(cannot)?;
                let name = format!("{folder}{}", entry.file_name().display());
                // Another release's temporary file can be gone by now.
                if visitor.leaves_out(&name)
                    || entry
                        .file_name()
                        .as_bytes()
                        .starts_with(RESERVED_PREFIX.as_bytes())
                {
                    continue;
                }
                let mut found = entry.metadata().context(cannot)?;
                if found.is_dir() && visitor.leaves_out(&format!("{name}/")) {
                    continue;
                }
                if found.is_symlink() {
                    let target = self.target_of(&entry.path());
                    match target.filter(|target| {
                        target
                            .to_str()
                            .is_some_and(|target| !visitor.leaves_out(target))
                    }) {
                        Some(target) => {
                            found = fs::metadata(self.root.join(target)).context(cannot)?
                        }
                        None => {
                            visitor.skipped(&name, "it links to nothing inside the input");
                            continue;
                        }
                    }
                    if found.is_dir() {
                        visitor.skipped(&name, "it links to a folder");
                        continue;
                    }
                }
                if entry.file_name().to_str().is_none() {
                    visitor.skipped(&name, "its name is not UTF-8");
                } else if found.is_dir() {
                    folders.push(name + "/");
                } else if found.is_file() {
                    visitor.object(Listed {
                        name,
                        size: found.size(),
                        modified: found.mtime(),
                        version: version(&found),
                        revision: 0,
                    })?;
                } else {
                    visitor.skipped(&name, "it is not a regular file");
                }
            }
        }
        Ok(())
    }

    /// Where a path leads, if that is in the folder.
    fn target_of(&self, path: &Path) -> Option<PathBuf> {
        Some(
            path.canonicalize()
                .ok()?
                .strip_prefix(&self.root)
                .ok()?
                .to_owned(),
        )
    }

    /// The file that has the name now, if it has that size.
    pub fn current(&self, object: Listed) -> Result<Listed> {
        let found = fs::metadata(self.root.join(&object.name))
            .ok()
            .filter(|found| found.is_file() && found.size() == object.size);
        Ok(Listed {
            version: version(&found.ok_or_else(changed)?),
            ..object
        })
    }

    pub fn hash(&self, object: &Listed) -> Result<Digest> {
        Ok(Digest::of_reader(self.open_listed(object)?)?)
    }

    fn open_listed(&self, object: &Listed) -> Result<File> {
        let name = Path::new(&object.name);
        let opened = self
            .open(name)
            .or_else(|cause| self.open(&self.target_of(&self.root.join(name)).ok_or(cause)?));
        match opened {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Err(changed()),
            other => Ok(other?),
        }
    }

    pub fn fetch(&self, object: &Listed, sink: &mut impl Write) -> Result<Fetched> {
        let file = self.open_listed(object)?;
        // The version names the very file that was listed, so no swap of a path goes unnoticed.
        let unchanged = || match file.metadata()? {
            found if version(&found) == object.version => Ok(found),
            _ => Err(changed()),
        };
        unchanged()?;
        let (mut md5, mut left) = (Md5::default(), object.size);
        let mut buffer = vec![0; left.min(256 << 10) as usize];
        while left > 0 {
            let length = left.min(buffer.len() as u64) as usize;
            (&file)
                .read_exact(&mut buffer[..length])
                .or_else(|cause| unchanged().and(Err(cause.into())))?;
            md5.update(&buffer[..length]);
            sink.write_all(&buffer[..length])
                .context(|| "cannot write to the cache")?;
            left -= length as u64;
        }
        unchanged()?;
        // Nothing rests on a file's version alone: see `Remote::still_has`.
        let attributes = vec![(
            "content-type".to_owned(),
            content_type(&object.name).to_owned(),
        )];
        Ok(Fetched {
            etag: hex::encode(md5.finish()),
            attributes,
            version_id: None,
            version_is_reliable: true,
        })
    }
}

/// The change time is in it because, unlike the modification time, no program can set it back.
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
