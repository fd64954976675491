//! A run's inputs as a tree of files, which takes no space for their contents.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use s3diode_types::{Context, Result, RunId};

use super::Cache;
use crate::{Input, Manifest, files};

/// No bucket has capitals and a dot like these.
const NOTE: &str = "NOT-HERE.txt";

/// It is removed on drop, and by the next eviction if its process dies.
#[derive(Debug)]
pub struct Tree {
    cache: Cache,
    path: PathBuf,
    /// It lies in a folder that only the owner can enter, so this opens it to the sandbox alone.
    pub is_for_others: bool,
    _lock: File,
}

impl Cache {
    /// An empty one.
    pub fn tree(&self, run: &RunId) -> Result<Tree> {
        let (_no_eviction, path) = (self.begin_freeze()?, self.root.join("trees").join(run.as_str()));
        let create = || {
            files::if_present(fs::remove_dir_all(&path))?;
            files::create_dirs(&path)?;
            File::open(&path).and_then(|lock| lock.lock().map(|()| lock))
        };
        let lock = create().context(|| self.cannot("write to"))?;
        Ok(Tree { cache: self.clone(), path, is_for_others: false, _lock: lock })
    }
}

impl Tree {
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Gives the paths that no file can have: `a//b`, `a/../b`, a part that is too long, or `a/b` beside `a`.
    pub fn fill<'a>(&self, manifest: &'a Manifest) -> io::Result<Vec<&'a str>> {
        self.open_up(&self.path, 0o755)?;
        let (mut left_out, mut made) = (Vec::new(), "");
        for input in manifest.from("") {
            let (folder, name) = input.path.rsplit_once('/').unwrap_or_default();
            let is_plain = |part: &str| !["", ".", ".."].contains(&part) && !part.contains('\0');
            let is_marker = name.is_empty() && input.size == 0;
            let mut add = || {
                if folder != made {
                    DirBuilder::new().recursive(true).mode(0o700).create(self.path.join(folder))?;
                    let above = Path::new(folder).ancestors().filter(|_| self.is_for_others);
                    above.into_iter().try_for_each(|one| self.open_up(&self.path.join(one), 0o755))?;
                    made = folder;
                }
                if is_marker { Ok(()) } else { self.link(&input) }
            };
            let is_file_name = folder.split('/').all(is_plain) && (is_marker || is_plain(name));
            match is_file_name.then(&mut add) {
                Some(Ok(())) => {}
                Some(Err(cause)) if !is_of_the_name(cause.kind()) => return Err(cause),
                _ => left_out.extend((!is_marker).then_some(input.path)),
            }
        }
        Ok(left_out)
    }

    /// Puts a note in the place of the files, since code would take some of them for all.
    pub fn give_up(&self, why: &str) -> io::Result<()> {
        files::children(&self.path)?.into_iter().try_for_each(fs::remove_dir_all)?;
        let path = self.path.join(NOTE);
        io::Write::write_all(
            &mut files::private().create_new(true).open(&path)?,
            format!("{why}\n").as_bytes(),
        )?;
        self.open_up(&path, 0o644).and_then(|()| self.open_up(&self.path, 0o755))
    }

    fn link(&self, input: &Input<'_>) -> io::Result<()> {
        let (object, path) = (self.cache.object_path(input.sha256), self.path.join(input.path));
        match fs::hard_link(&object, &path) {
            // Tens of thousands of keys can have the same contents.
            Err(cause) if cause.kind() == ErrorKind::TooManyLinks => fs::copy(&object, &path).map(drop),
            linked => linked,
        }?;
        self.open_up(&path, 0o644)
    }

    fn open_up(&self, path: &Path, mode: u32) -> io::Result<()> {
        if self.is_for_others { fs::set_permissions(path, Permissions::from_mode(mode)) } else { Ok(()) }
    }
}

fn is_of_the_name(kind: ErrorKind) -> bool {
    matches!(kind, ErrorKind::AlreadyExists | ErrorKind::NotADirectory | ErrorKind::InvalidFilename)
}

impl Drop for Tree {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.path);
    }
}
