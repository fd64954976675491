//! Files, folders, standard input and S3 prefixes, as one stream of files.

use std::collections::HashSet;
use std::fs;
use std::io::{self, Read, Seek};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use futures_util::{StreamExt, stream};
use s3diode_types::{Access, Context, Error, ErrorKind, Location, Result, S3Url, expand_tilde};
use s3diode_upstream::{Listed, Remote, Upstream, Visitor, Wanted};
use tempfile::SpooledTempFile;
use tokio::sync::mpsc;
use walkdir::WalkDir;

use crate::limits;
use crate::moment::Window;

const FETCHES_AT_ONCE: usize = 32;
/// A fetched object that is larger than this waits in a temporary file.
const IN_MEMORY_BYTES: usize = 4 << 20;
/// An object cannot hold events from after it was stored, so one from before `--since` is not
/// fetched. This margin allows for wrong clocks.
const CLOCK_MARGIN_SECONDS: i64 = 86_400;

/// Is told how far reading has got.
pub trait Progress: Send + Sync + 'static {
    /// Reports that this many more stored bytes have been read.
    fn advance(&self, bytes: u64);
}

/// Everything that is to be read, listed but not yet opened.
#[derive(Debug, Default)]
pub struct Sources {
    has_stdin: bool,
    local_files: Vec<LocalFile>,
    listings: Vec<S3Listing>,
    total_bytes: u64,
    file_count: usize,
    /// The device and inode of each file and folder so far, so that none is read twice.
    visited: HashSet<(u64, u64)>,
    empty_paths: Vec<String>,
}

#[derive(Debug)]
struct LocalFile {
    path: PathBuf,
    /// Why the walk could not look at it. The report then counts it as unreadable.
    failure: Option<Error>,
}

/// The log objects at one S3 URL.
#[derive(Debug)]
struct S3Listing {
    remote: Remote,
    location: Location,
    objects: Vec<Listed>,
}

type Contents = Box<dyn Read + Send>;

/// One log file, opened for reading.
pub(crate) struct File {
    /// What the report calls it.
    pub name: String,
    pub contents: Result<Contents>,
}

impl Sources {
    /// Lists all that is to be read. A path that is not there is an error.
    pub async fn find(paths: &[PathBuf], window: Window) -> Result<Self> {
        let mut sources = Self::default();
        let upstream = Upstream::default();
        for path in paths {
            let added = if let Some(url) = as_s3_url(path) {
                sources.add_url(&upstream, url, window).await
            } else if path == Path::new("-") {
                sources.has_stdin = true;
                Ok(true)
            } else {
                sources.add_path(path)
            };
            let has_files = added.context(|| format!("cannot read {}", path.display()))?;
            if !has_files {
                sources.empty_paths.push(path.display().to_string());
            }
        }
        Ok(sources)
    }

    /// The stored size of all files, or `None` if that is not known.
    pub fn bytes(&self) -> Option<u64> {
        if self.has_stdin || self.total_bytes == 0 {
            return None;
        }
        Some(self.total_bytes)
    }

    /// The paths that the user gave and that hold no log file.
    pub(crate) fn empty_paths(&self) -> &[String] {
        &self.empty_paths
    }

    fn count_file(&mut self, bytes: u64) -> Result<()> {
        self.file_count += 1;
        self.total_bytes += bytes;
        if self.file_count > limits::FILES {
            let message = format!("there are over {} files", limits::FILES);
            return Err(Error::limit(message).help("give fewer days at a time"));
        }
        Ok(())
    }

    /// Adds a file, or the files below a folder. Returns whether there are any.
    fn add_path(&mut self, path: &Path) -> Result<bool> {
        let root = expand_tilde(path);
        fs::metadata(&root).map_err(unusable_path)?;
        let mut has_files = false;
        let mut walk = WalkDir::new(&root).follow_links(true).into_iter();
        while let Some(entry) = walk.next() {
            let (metadata, entry) = match entry.and_then(|entry| Ok((entry.metadata()?, entry))) {
                Ok(found) => found,
                Err(cause) => {
                    self.add_walk_failure(&root, cause);
                    continue;
                }
            };
            let is_new = self.visited.insert((metadata.dev(), metadata.ino()));
            if !is_new {
                // An earlier path or a link has added it already.
                has_files = true;
                if metadata.is_dir() {
                    walk.skip_current_dir();
                }
                continue;
            }
            // A pipe may never end, so it is read only if the user named it.
            let is_named = entry.depth() == 0;
            let is_log = metadata.is_file() && !is_side_file(entry.file_name().as_encoded_bytes());
            if !metadata.is_dir() && (is_named || is_log) {
                has_files = true;
                self.count_file(metadata.len())?;
                self.local_files.push(LocalFile {
                    path: entry.into_path(),
                    failure: None,
                });
            }
        }
        Ok(has_files)
    }

    fn add_walk_failure(&mut self, root: &Path, cause: walkdir::Error) {
        // A link to a folder above it hides nothing, since the walk reads that folder anyway.
        if cause.loop_ancestor().is_some() {
            return;
        }
        self.local_files.push(LocalFile {
            path: cause.path().unwrap_or(root).to_owned(),
            failure: cause.into_io_error().map(Error::from),
        });
    }

    /// Adds an object, or the objects below a prefix. Returns whether there are any.
    async fn add_url(&mut self, upstream: &Upstream, url: &str, window: Window) -> Result<bool> {
        let url: S3Url = url.parse()?;
        let as_typed = self.add_listing(upstream, url.clone(), window).await;
        if url.is_prefix() || matches!(as_typed, Ok(true)) {
            return as_typed;
        }
        // No log has this key, so the user may have left the slash off a prefix.
        match self.add_listing(upstream, url.join("/"), window).await {
            Ok(true) => Ok(true),
            _ => as_typed,
        }
    }

    async fn add_listing(
        &mut self,
        upstream: &Upstream,
        url: S3Url,
        window: Window,
    ) -> Result<bool> {
        let location = Location::S3(url);
        let remote = upstream.open(&location, &Access::default()).await;
        let mut visitor = LogObjects {
            sources: self,
            window,
            objects: Vec::new(),
        };
        remote.list(&mut visitor).await?;
        let objects = visitor.objects;
        let has_files = !objects.is_empty();
        self.listings.push(S3Listing {
            remote,
            location,
            objects,
        });
        Ok(has_files)
    }

    /// Starts the downloads, and gives every file. The iterator waits for downloads, so it must be
    /// used on a thread that may block.
    pub(crate) fn open(self) -> impl Iterator<Item = File> + Send {
        let (sender, mut receiver) = mpsc::channel(FETCHES_AT_ONCE);
        tokio::spawn(download(self.listings, sender));
        let mut stdin = None;
        if self.has_stdin {
            stdin = Some(File {
                name: "standard input".into(),
                contents: Ok(Box::new(io::stdin())),
            });
        }
        let local_files = self.local_files.into_iter().map(|file| File {
            name: file.path.display().to_string(),
            contents: file.open(),
        });
        let downloads = std::iter::from_fn(move || receiver.blocking_recv());
        stdin.into_iter().chain(local_files).chain(downloads)
    }
}

impl LocalFile {
    fn open(self) -> Result<Contents> {
        if let Some(failure) = self.failure {
            return Err(failure);
        }
        Ok(Box::new(fs::File::open(&self.path)?))
    }
}

/// Keeps the objects of a listing that may be logs of the window.
struct LogObjects<'a> {
    sources: &'a mut Sources,
    window: Window,
    objects: Vec<Listed>,
}

impl Visitor for LogObjects<'_> {
    fn leaves_out(&self, _: &str) -> bool {
        false
    }

    fn object(&mut self, object: Listed) -> Result<()> {
        let latest_event = object.modified + CLOCK_MARGIN_SECONDS;
        let is_too_old = self
            .window
            .since
            .is_some_and(|since| latest_event < since.0.into());
        let file_name = object.name.rsplit('/').next().unwrap_or_default();
        let is_log = !object.name.ends_with('/') && !is_side_file(file_name.as_bytes());
        if !is_too_old && is_log && object.size > 0 {
            self.sources.count_file(object.size)?;
            self.objects.push(object);
        }
        Ok(())
    }

    fn skipped(&mut self, _: &str, _: &'static str) {}
}

fn as_s3_url(path: &Path) -> Option<&str> {
    let text = path.to_str()?;
    let scheme = text.get(.."s3://".len())?;
    if !scheme.eq_ignore_ascii_case("s3://") {
        return None;
    }
    Some(text)
}

/// The error for a path that the user named.
fn unusable_path(cause: io::Error) -> Error {
    let kind = match cause.kind() {
        io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => ErrorKind::NotFound,
        _ => ErrorKind::Io,
    };
    Error::from(cause).with_kind(kind).help("check the path")
}

/// Fetches every object and sends it on, until the reader has gone.
async fn download(listings: Vec<S3Listing>, sender: mpsc::Sender<File>) {
    for S3Listing {
        remote,
        location,
        objects,
    } in listings
    {
        let mut files = stream::iter(objects)
            .map(|object| fetch(&remote, &location, object))
            .buffer_unordered(FETCHES_AT_ONCE);
        while let Some(file) = files.next().await {
            if sender.send(file).await.is_err() {
                return;
            }
        }
    }
}

async fn fetch(remote: &Remote, location: &Location, object: Listed) -> File {
    File {
        name: location.describe(&object.name),
        contents: fetch_contents(remote, object).await,
    }
}

async fn fetch_contents(remote: &Remote, object: Listed) -> Result<Contents> {
    if object.size > limits::FILE_BYTES {
        return Err(Error::limit(limits::file_too_large().to_string()));
    }
    let new_file = || Ok(SpooledTempFile::new(IN_MEMORY_BYTES));
    let (mut file, _) = remote.fetch(object, Wanted::Listed, new_file).await?;
    file.rewind()?;
    Ok(Box::new(file))
}

/// Whether a file's name is one that desktops leave in a folder, or that Athena and CloudTrail Lake
/// put beside their results.
pub(crate) fn is_side_file(name: &[u8]) -> bool {
    matches!(
        name,
        b".DS_Store" | b"Thumbs.db" | b"desktop.ini" | b"result_sign.json"
    ) || name.starts_with(b"._")
        || name.ends_with(b".csv.metadata")
}
