//! Copies of a run's inputs as a tree of files, for a machine without FUSE.

use std::fs::{self, File, FileTimes, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use s3diode_types::{Context, Result, RunId};

use super::folder::{BLOCK_BYTES, Cache};
use super::pack::MAX_PACKED_BYTES;
use super::small::SmallReader;
use crate::files;
use crate::manifest::{Input, Manifest};

/// A tree is removed on drop, or by the next eviction if its process dies.
///
/// Its files are readable by all, so that the sandbox's user can read them. No other user can, because
/// the tree lies in a folder that only the owner can enter.
#[derive(Debug)]
pub struct Tree {
    cache: Cache,
    path: PathBuf,
    /// Tells an eviction that the run is alive.
    _flock: File,
}

impl Cache {
    /// Makes an empty tree for a run.
    pub fn tree(&self, run: &RunId) -> Result<Tree> {
        let _no_eviction = self.hold_off_eviction().context(|| self.cannot("lock"))?;
        let path = self.root.join("trees").join(run.as_str());
        let create = || -> io::Result<File> {
            files::if_present(fs::remove_dir_all(&path))?;
            create_folder(&path)?;
            let flock = File::open(&path)?;
            flock.lock()?;
            Ok(flock)
        };
        let flock = create().context(|| self.cannot("write to"))?;
        Ok(Tree {
            cache: self.clone(),
            path,
            _flock: flock,
        })
    }
}

impl Tree {
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Whether the copies would leave half of the disk's free space for the run's outputs and for others.
    pub fn has_room(&self, manifest: &Manifest) -> bool {
        let needed = manifest
            .bytes()
            .saturating_add(manifest.len() as u64 * BLOCK_BYTES);
        self.cache.free_bytes().is_ok_and(|free| needed <= free / 2)
    }

    /// Copies what the manifest shows as files. `on_copy` is called after each file, and
    /// its error ends the work.
    pub fn fill(
        &self,
        manifest: &Manifest,
        on_copy: impl Fn(&Input<'_>) -> io::Result<()>,
    ) -> io::Result<()> {
        let small = SmallReader::default();
        let mut folders = vec![None];
        while let Some(folder) = folders.pop() {
            for (node, _) in manifest.children(folder, 0) {
                let path = self.path.join(node.path);
                if node.is_file() {
                    let copied = self.copy(&node.input, &path, &small);
                    // Damage may be why the copy has failed, and `on_copy` is what records damage.
                    on_copy(&node.input)?;
                    copied?;
                } else {
                    create_folder(&path)?;
                    folders.push(Some(node));
                }
            }
        }
        Ok(())
    }

    /// Empties the tree, and puts one text file in it.
    pub fn replace_with(&self, name: &str, text: &str) -> io::Result<()> {
        for bucket in files::children(&self.path)? {
            fs::remove_dir_all(bucket)?;
        }
        create_file(&self.path.join(name))?.write_all(text.as_bytes())
    }

    /// On a file system that can share blocks between files, this takes no space.
    fn copy(&self, input: &Input<'_>, path: &Path, small: &SmallReader) -> io::Result<()> {
        let mut copy = create_file(path)?;
        if input.size <= MAX_PACKED_BYTES {
            let bytes = small.read(&self.cache, input)?;
            copy.write_all(&bytes.ok_or(io::ErrorKind::InvalidData)?)?;
        } else {
            let mut original = File::open(self.cache.object_path(input.sha256))?;
            io::copy(&mut original, &mut copy)?;
        }
        let time = input.time();
        copy.set_times(FileTimes::new().set_accessed(time).set_modified(time))
    }
}

fn create_folder(path: &Path) -> io::Result<()> {
    fs::create_dir(path)?;
    fs::set_permissions(path, Permissions::from_mode(0o755))
}

fn create_file(path: &Path) -> io::Result<File> {
    let file = File::create_new(path)?;
    file.set_permissions(Permissions::from_mode(0o644))?;
    Ok(file)
}

impl Drop for Tree {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.path);
    }
}
