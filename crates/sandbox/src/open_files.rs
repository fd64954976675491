//! The files that the code has open for writing, as init reports them.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::path::Path;

use s3diode_types::Backend;
use serde::{Deserialize, Serialize};

use crate::usage::Meter;
use crate::view::{OUT, TMP};
use crate::{FileId, Folder, Stamp};

#[derive(Debug, Serialize, Deserialize)]
pub enum OpenFiles {
    ById(BTreeSet<FileId>),
    /// gVisor numbers its files in its own way, so the guest's init gives their paths.
    ByPath(BTreeSet<String>),
}

impl OpenFiles {
    /// Init's side: looks for the files that are on the file systems of `/tmp` and `/out`. That
    /// leaves out pipes, sockets and devices.
    pub fn find(backend: Backend, has_out: bool) -> io::Result<Self> {
        let meter = Meter {
            proc: File::open("/proc")?.into(),
            folders: Vec::new(),
        };
        let mut folders = vec![TMP];
        if has_out {
            folders.push(OUT);
        }
        if backend == Backend::Gvisor {
            let mut paths = meter.paths_open_for_writing();
            paths.retain(|path| {
                folders
                    .iter()
                    .any(|folder| Path::new(path).starts_with(folder))
            });
            return Ok(Self::ByPath(paths));
        }
        let mut folder_ids = Vec::new();
        for folder in folders {
            folder_ids.push(FileId::of(&rustix::fs::stat(folder)?));
        }
        let mut files = meter.files_open_for_writing();
        files.retain(|file| folder_ids.iter().any(|folder| file.shares_device(folder)));
        Ok(Self::ById(files))
    }

    pub fn is_empty(&self) -> bool {
        match self {
            Self::ById(files) => files.is_empty(),
            Self::ByPath(paths) => paths.is_empty(),
        }
    }

    /// The supervisor's side: finds the files in the sandbox's `/tmp` and `/out`.
    pub fn identify(self, tmp: &Folder, out: Option<&Folder>) -> BTreeSet<FileId> {
        let paths = match self {
            Self::ById(files) => return files,
            Self::ByPath(paths) => paths,
        };
        let mut files = BTreeSet::new();
        for path in &paths {
            files.extend(id_in(tmp, TMP, path));
            if let Some(out) = out {
                files.extend(id_in(out, OUT, path));
            }
        }
        files
    }
}

/// The file at `path`, if that lies in `folder`, which the sandbox has at `mount_point`.
fn id_in(folder: &Folder, mount_point: &str, path: &str) -> Option<FileId> {
    let name = path.strip_prefix(mount_point)?.strip_prefix('/')?;
    let file = folder.open(name).ok()?;
    Some(Stamp::of(&file).ok()?.file)
}
