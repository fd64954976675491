//! The files that runs left in their work folders.
//!
//! `work/RUN` is one line of JSON that names them, and then their bytes in that order. No name that the code
//! chose ever becomes a path on the host.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use s3diode_types::{Context, Result, RunId};
use serde::{Deserialize, Serialize};

use crate::files::{self, Durability};
use crate::footprint::{Footprints, Growth, length};
use crate::format::{Format, damaged};
use crate::home::Home;

const FORMAT: Format = Format {
    kind: "work-files",
    version: 1,
};
/// A temporary file that is older than this was left by a process that died.
const LONGEST_SAVE: Duration = Duration::from_secs(3600);

#[derive(Clone, Debug)]
pub struct WorkStore {
    root: PathBuf,
    footprints: Footprints,
}

/// One run's work files.
#[derive(Debug)]
pub struct Archive {
    pub files: Vec<ArchivedFile>,
    pub skeleton: Skeleton,
    file: File,
    /// Where the bytes of each file begin.
    starts: Vec<u64>,
}

/// The folders and symbolic links of a work folder. Only a named conversation stores them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Skeleton {
    pub folders: Vec<String>,
    /// The path of each link, and its target.
    pub links: Vec<(String, String)>,
}

impl Skeleton {
    fn is_empty(&self) -> bool {
        self.folders.is_empty() && self.links.is_empty()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ArchivedFile {
    pub path: String,
    pub bytes: u64,
    pub is_executable: bool,
}

/// An archive's age and size, which are known without opening it.
#[derive(Debug)]
pub struct StoredArchive {
    pub run: RunId,
    pub saved: SystemTime,
    pub bytes: u64,
}

#[derive(Serialize, Deserialize)]
struct Index {
    files: Vec<ArchivedFile>,
    #[serde(default, skip_serializing_if = "Skeleton::is_empty")]
    skeleton: Skeleton,
}

impl WorkStore {
    pub fn of(home: &Home) -> Self {
        Self {
            root: home.state.join("work"),
            footprints: Footprints::of(home),
        }
    }

    /// Replaces the run's archive. The run's footprint follows while the archive is written.
    pub fn save(
        &self,
        run: &RunId,
        files: &[ArchivedFile],
        skeleton: &Skeleton,
        open: impl Fn(&str) -> io::Result<File>,
    ) -> Result<()> {
        let path = self.path(run);
        let old_bytes = length(&path);
        let growth = Growth::of(self.footprints.get(run));
        let save = || {
            files::create_dirs(&self.root)?;
            files::replace(&path, Durability::Synced, |out| {
                let mut out = growth.count(out);
                let written = write_archive(&mut out, files, skeleton, open);
                if written.is_err() {
                    out.take_back();
                }
                written
            })
        };
        let saved = if files.is_empty() && skeleton.is_empty() {
            self.remove(run)
        } else {
            save().context(|| format!("cannot write {}", path.display()))
        };
        if saved.is_ok() {
            growth.resize(old_bytes, 0);
        }
        growth.finish();
        saved
    }

    pub fn open(&self, run: &RunId) -> Result<Option<Archive>> {
        let path = self.path(run);
        Archive::open(&path).context(|| format!("cannot read {}", path.display()))
    }

    pub fn has(&self, run: &RunId) -> bool {
        self.path(run).exists()
    }

    pub fn remove(&self, run: &RunId) -> Result<()> {
        let path = self.path(run);
        files::if_present(fs::remove_file(&path))
            .context(|| format!("cannot remove {}", path.display()))?;
        Ok(())
    }

    /// Lists the archives, the latest first. It also removes the temporary files of processes that
    /// died while saving.
    pub fn all(&self) -> Result<Vec<StoredArchive>> {
        let paths = files::children(&self.root)
            .context(|| format!("cannot list {}", self.root.display()))?;
        let mut all = Vec::new();
        for path in paths {
            // Another process may have removed the file since the listing.
            let Ok(found) = path.metadata() else { continue };
            let saved = found.modified()?;
            if let Some(run) = files::parse_name(&path) {
                all.push(StoredArchive {
                    run,
                    saved,
                    bytes: found.len(),
                });
            } else if saved.elapsed().is_ok_and(|age| age > LONGEST_SAVE) {
                files::if_present(fs::remove_file(path))?;
            }
        }
        all.sort_by_key(|archive| std::cmp::Reverse(archive.saved));
        Ok(all)
    }

    fn path(&self, run: &RunId) -> PathBuf {
        self.root.join(run.as_str())
    }
}

fn write_archive(
    out: &mut impl Write,
    files: &[ArchivedFile],
    skeleton: &Skeleton,
    open: impl Fn(&str) -> io::Result<File>,
) -> io::Result<()> {
    let index = Index {
        files: files.to_vec(),
        skeleton: skeleton.clone(),
    };
    FORMAT.write_line(out, index)?;
    for file in files {
        let mut contents = open(&file.path)?.take(file.bytes);
        let copied = io::copy(&mut contents, out)?;
        if copied != file.bytes {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(())
}

impl Archive {
    fn open(path: &Path) -> Result<Option<Self>> {
        let Some(file) = files::if_present(File::open(path))? else {
            return Ok(None);
        };
        let mut line = String::new();
        let start = BufReader::new(&file).read_line(&mut line)? as u64;
        let Index { files, skeleton } = FORMAT.parse(&line, "remove it")?;
        let mut length = start;
        let mut starts = Vec::new();
        for archived in &files {
            starts.push(length);
            length = length.saturating_add(archived.bytes);
        }
        if file.metadata()?.len() != length {
            return Err(damaged("its length is wrong").help("remove it"));
        }
        Ok(Some(Self {
            files,
            skeleton,
            file,
            starts,
        }))
    }

    /// The bytes of `files[index]`. All readers share one offset, so finish with a reader before
    /// taking the next.
    pub fn read(&self, index: usize) -> io::Result<impl Read + use<>> {
        let bytes = self.files.get(index).ok_or(io::ErrorKind::NotFound)?.bytes;
        let mut file = self.file.try_clone()?;
        file.seek(SeekFrom::Start(self.starts[index]))?;
        Ok(file.take(bytes))
    }
}
