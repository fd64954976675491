//! Finding the files in the mounts that usually hold credentials, to show them as empty.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use s3diode_types::secret::{is_activate_script, is_secret, may_be_secret};
use s3diode_types::{Error, Result};

use super::View;
use super::layout::outermost;
use crate::stranger;

const MAX_SEARCHED: u64 = 2_000_000;
/// Each takes up to four of the 9,000 arguments that bubblewrap accepts.
const MAX_MASKS: usize = 1000;
/// Where an installation keeps what its packages brought, which is large and is nobody's own settings.
const PACKAGE_FOLDERS: [&str; 5] = ["include", "lib", "lib64", "pkgs", "share"];
/// What the scripts of a new environment set.
const STOCK_VARIABLES: [&str; 8] = [
    "PATH",
    "PKG_CONFIG_PATH",
    "PS1",
    "PYTHONHOME",
    "TCL_LIBRARY",
    "TK_LIBRARY",
    "VIRTUAL_ENV",
    "_OLD_",
];

#[derive(Clone, Debug)]
pub struct Masked {
    pub path: PathBuf,
    /// Every environment has such a script, so it is not worth a notice.
    pub is_stock: bool,
}

impl View {
    /// Call it once everything is mounted.
    pub fn mask_secrets(&mut self) -> Result<Vec<Masked>> {
        let mut search = Search {
            named: self.exposed.iter().map(|one| one.real.as_path()).collect(),
            installations: self
                .prefixes
                .iter()
                .filter_map(|prefix| prefix.canonicalize().ok())
                .collect(),
            found: Vec::new(),
            searched: 0,
        };
        let mut tops = self.searched_paths();
        let below = Vec::from_iter(tops.iter().flat_map(|top| self.guard.mounts_below(top)));
        // The sandbox has the rights of each file system's own top folder, so each one is searched with those.
        tops.extend(below);
        tops.retain(|top| {
            !self.masks.iter().any(|mask| top.starts_with(mask)) || self.is_mounted(top)
        });
        for top in &tops {
            let owner = if self.is_system(top) {
                None
            } else {
                top.metadata().ok().map(|found| found.uid())
            };
            search
                .below(top, owner, &tops)
                .map_err(|error| error.within(format_args!("cannot mount {}", top.display())))?;
        }
        // A link can lead out of the mounts, to a file that the code cannot see anyway.
        let found = search
            .found
            .into_iter()
            .filter(|path| self.is_mounted(path) || self.is_system(path));
        self.secrets = outermost(found);
        Ok(self
            .secrets
            .iter()
            .map(|path| Masked {
                path: path.clone(),
                is_stock: is_stock(path),
            })
            .collect())
    }

    /// A project may lie in a system folder, as `/usr/src/app` does, and then shows without being mounted.
    fn searched_paths(&self) -> Vec<PathBuf> {
        let project = Some(&self.current_folder).filter(|folder| self.is_system(folder));
        outermost(
            self.exposed
                .iter()
                .map(|one| &one.real)
                .chain(project)
                .cloned(),
        )
    }

    fn is_mounted(&self, path: &Path) -> bool {
        let mut mounts = self.exposed.iter().filter(|one| !self.is_system(&one.real));
        mounts.any(|mount| path.starts_with(&mount.real))
    }
}

struct Search<'a> {
    /// The paths that were mounted one by one.
    named: Vec<&'a Path>,
    installations: Vec<PathBuf>,
    found: Vec<PathBuf>,
    searched: u64,
}

impl Search<'_> {
    /// `owner` is the user whose rights root's sandbox has there. The other `tops` are searched by themselves.
    fn below(&mut self, top: &Path, owner: Option<u32>, tops: &[PathBuf]) -> Result<()> {
        // Each folder comes with whether it is part of a secret, of which some other part was named.
        let mut folders = Vec::from_iter(top.is_dir().then(|| (top.to_owned(), false)));
        while let Some((folder, is_in_secret)) = folders.pop() {
            let is_another_top = folder != top && !is_in_secret && tops.contains(&folder);
            if is_another_top
                || self.is_of_packages(&folder)
                || is_closed_to_stranger(&folder, owner)
            {
                continue;
            }
            let Ok(entries) = fs::read_dir(&folder) else {
                // The code could still open a file in it by name.
                if folder.join(".").exists() {
                    self.add(folder)?;
                }
                continue;
            };
            for entry in entries {
                let entry = entry?;
                self.count()?;
                let is_folder = entry.file_type()?.is_dir();
                let is_suspect =
                    is_in_secret || entry.file_name().to_str().is_some_and(may_be_secret);
                if !is_folder && !is_suspect {
                    continue;
                }
                let path = entry.path();
                let Some(real) = self.secret_at(&path, is_suspect, is_in_secret) else {
                    folders.extend(is_folder.then_some((path, false)));
                    continue;
                };
                if self.named.iter().any(|named| named.starts_with(&real)) {
                    folders.push((real, true));
                } else {
                    self.add(real)?;
                }
            }
        }
        Ok(())
    }

    /// What has to be masked for this path, which for a link is its target.
    fn secret_at(&self, path: &Path, is_suspect: bool, is_in_secret: bool) -> Option<PathBuf> {
        let is_secret = is_in_secret || (is_suspect && is_secret(path));
        let real = is_secret.then(|| path.canonicalize().ok()).flatten()?;
        let is_named = self.named.contains(&real.as_path());
        (!is_named && (real.is_file() || real.is_dir())).then_some(real)
    }

    fn is_of_packages(&self, folder: &Path) -> bool {
        let is_in_installation = self
            .installations
            .iter()
            .any(|prefix| folder.parent() == Some(prefix));
        (is_in_installation && PACKAGE_FOLDERS.iter().any(|name| folder.ends_with(name)))
            || folder.ends_with("site-packages")
            || folder.ends_with(".git/objects")
    }

    fn count(&mut self) -> Result<()> {
        self.searched += 1;
        if self.searched > MAX_SEARCHED {
            return Err(Error::new(format!(
                "the mounts hold over {MAX_SEARCHED} files to search for secrets"
            ))
            .help("mount a narrower path, or pass data with --in"));
        }
        Ok(())
    }

    fn add(&mut self, path: PathBuf) -> Result<()> {
        if self.found.len() == MAX_MASKS {
            return Err(Error::new(format!(
                "the mounts hold over {MAX_MASKS} files that may hold secrets"
            ))
            .help("mount a narrower path"));
        }
        self.found.push(path);
        Ok(())
    }
}

/// Root can search a folder that its sandbox, with the rights of the mount's owner, cannot enter.
fn is_closed_to_stranger(folder: &Path, owner: Option<u32>) -> bool {
    let Ok(found) = fs::metadata(folder) else {
        return false;
    };
    let is_open = match owner {
        Some(owner) => found.uid() == owner || found.mode() & (libc::S_IXGRP | libc::S_IXOTH) != 0,
        None => found.mode() & libc::S_IXOTH != 0,
    };
    !is_open && stranger::id().is_some()
}

/// Whether a path is an activation script that exports nothing of the user's.
fn is_stock(path: &Path) -> bool {
    let is_small = path.metadata().is_ok_and(|found| found.len() <= 64 << 10);
    if !is_activate_script(path) || !is_small {
        return false;
    }
    let Ok(script) = fs::read_to_string(path) else {
        return false;
    };
    script.split(['\n', ';']).all(|command| {
        let exported = ["export ", "setenv ", "set -gx "]
            .iter()
            .find_map(|verb| command.trim().strip_prefix(verb));
        exported.is_none_or(|name| STOCK_VARIABLES.iter().any(|stock| name.starts_with(stock)))
    })
}
