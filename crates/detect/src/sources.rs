//! Files, folders, standard input and S3 prefixes, as one stream of files.

use std::collections::HashSet;
use std::fs;
use std::io::{self, Read, Seek};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use futures_util::{StreamExt, stream};
use s3diode_types::{Access, Context, Error, Location, Result, S3Url, expand_tilde};
use s3diode_upstream::{Listed, Remote, Upstream, Visitor, Wanted};
use tempfile::SpooledTempFile;
use tokio::sync::mpsc;
use walkdir::WalkDir;

use crate::limits;
use crate::moment::Window;

const FETCHES_AT_ONCE: usize = 32;
/// A larger object waits in a temporary file.
const IN_MEMORY: usize = 4 << 20;
/// An object cannot hold events from after it was stored. This allows for wrong clocks.
const SLACK_SECONDS: i64 = 86_400;

pub trait Progress: Send + Sync + 'static {
    /// So many more stored bytes have been read.
    fn advance(&self, bytes: u64);
}

#[derive(Debug, Default)]
pub struct Sources {
    has_stdin: bool,
    files: Vec<(PathBuf, Option<Error>)>,
    objects: Vec<(Remote, Location, Vec<Listed>)>,
    bytes: u64,
    count: usize,
    /// By device and inode.
    seen: HashSet<(u64, u64)>,
    empty: Vec<String>,
}

pub(crate) struct File {
    pub name: String,
    pub contents: Result<Box<dyn Read + Send>>,
}

impl Sources {
    /// Lists all that is to be read. A path that is not there is an error.
    pub async fn find(paths: &[PathBuf], window: Window) -> Result<Self> {
        let (mut sources, upstream) = (Self::default(), Upstream::default());
        for path in paths {
            let url = path.to_str().filter(|text| {
                text.get(..5)
                    .is_some_and(|start| start.eq_ignore_ascii_case("s3://"))
            });
            let has_files = match url {
                Some(url) => sources.add_url(&upstream, url, window).await,
                None if path == Path::new("-") => {
                    sources.has_stdin = true;
                    Ok(true)
                }
                None => sources.add_path(path),
            };
            if !has_files.context(|| format!("cannot read {}", path.display()))? {
                sources.empty.push(path.display().to_string());
            }
        }
        Ok(sources)
    }

    /// None if some are of unknown size.
    pub fn bytes(&self) -> Option<u64> {
        Some(self.bytes).filter(|bytes| *bytes > 0 && !self.has_stdin)
    }

    fn count(&mut self, bytes: u64) -> Result<()> {
        (self.count, self.bytes) = (self.count + 1, self.bytes + bytes);
        match self.count > limits::FILES {
            true => Err(
                Error::new(format!("there are over {} files", limits::FILES))
                    .help("give fewer days at a time"),
            ),
            false => Ok(()),
        }
    }

    fn add_path(&mut self, path: &Path) -> Result<bool> {
        let path = expand_tilde(path);
        fs::metadata(&path).map_err(|cause| Error::from(cause).help("check the path"))?;
        let mut has_files = false;
        let mut walk = WalkDir::new(&path).follow_links(true).into_iter();
        while let Some(entry) = walk.next() {
            match entry.and_then(|entry| Ok((entry.metadata()?, entry))) {
                Ok((about, entry)) => {
                    // A pipe is read only if it was asked for by name, since it may never end.
                    let is_log = entry.depth() == 0
                        || about.is_file() && !is_litter(entry.file_name().as_encoded_bytes());
                    let is_new = self.seen.insert((about.dev(), about.ino()));
                    has_files |= !is_new || is_log && !about.is_dir();
                    if about.is_dir() && !is_new {
                        walk.skip_current_dir();
                    } else if !about.is_dir() && is_new && is_log {
                        self.count(about.len())?;
                        self.files.push((entry.into_path(), None));
                    }
                }
                Err(cause) if cause.loop_ancestor().is_some() => {}
                Err(cause) => {
                    let place = cause.path().unwrap_or(&path).to_owned();
                    self.files
                        .push((place, cause.into_io_error().map(Error::from)));
                }
            }
        }
        Ok(has_files)
    }

    async fn add_url(&mut self, upstream: &Upstream, url: &str, window: Window) -> Result<bool> {
        let url: S3Url = url.parse()?;
        let found = self.add_place(upstream, url.clone(), window).await;
        if url.is_prefix() || matches!(found, Ok(true)) {
            return found;
        }
        match self.add_place(upstream, url.join("/"), window).await {
            Ok(true) => Ok(true),
            _ => found,
        }
    }

    async fn add_place(&mut self, upstream: &Upstream, url: S3Url, window: Window) -> Result<bool> {
        struct Objects<'a>(&'a mut Sources, Window, Vec<Listed>);
        impl Visitor for Objects<'_> {
            fn leaves_out(&self, _: &str) -> bool {
                false
            }

            fn object(&mut self, object: Listed) -> Result<()> {
                let is_old = self
                    .1
                    .since
                    .is_some_and(|since| object.modified + SLACK_SECONDS < since.0.into());
                let last_part = object.name.rsplit('/').next().unwrap_or_default();
                let is_log = !object.name.ends_with('/') && !is_litter(last_part.as_bytes());
                if !is_old && is_log && object.size > 0 {
                    self.0.count(object.size)?;
                    self.2.push(object);
                }
                Ok(())
            }

            fn skipped(&mut self, _: &str, _: &'static str) {}
        }
        let location = Location::S3(url);
        let remote = upstream.open(&location, &Access::default()).await;
        let mut objects = Objects(self, window, Vec::new());
        remote.list(&mut objects).await?;
        let Objects(_, _, objects) = objects;
        let has_files = !objects.is_empty();
        self.objects.push((remote, location, objects));
        Ok(has_files)
    }

    /// Starts the downloads. The files must be taken on a thread that may block. Also gives the paths without any.
    pub(crate) fn open(self) -> (impl Iterator<Item = File> + Send, Vec<String>) {
        let (sender, mut receiver) = mpsc::channel(FETCHES_AT_ONCE);
        tokio::spawn(async move {
            for (remote, location, objects) in self.objects {
                let mut files = stream::iter(objects)
                    .map(|object| fetch(&remote, location.describe(&object.name), object))
                    .buffer_unordered(FETCHES_AT_ONCE);
                while let Some(file) = files.next().await {
                    if sender.send(file).await.is_err() {
                        return;
                    }
                }
            }
        });
        let stdin = self.has_stdin.then(|| File {
            name: "standard input".into(),
            contents: Ok(Box::new(io::stdin())),
        });
        let files = self.files.into_iter().map(|(path, failure)| File {
            name: path.display().to_string(),
            contents: failure.map_or_else(|| Ok(Box::new(fs::File::open(&path)?) as _), Err),
        });
        (
            stdin
                .into_iter()
                .chain(files)
                .chain(std::iter::from_fn(move || receiver.blocking_recv())),
            self.empty,
        )
    }
}

async fn fetch(remote: &Remote, name: String, object: Listed) -> File {
    let contents = async {
        if object.size > limits::FILE_BYTES {
            return Err(crate::read::too_large().into());
        }
        let (mut file, _) = remote
            .fetch(object, Wanted::Listed, || {
                Ok(SpooledTempFile::new(IN_MEMORY))
            })
            .await?;
        file.rewind()?;
        Ok(Box::new(file) as Box<dyn Read + Send>)
    };
    File {
        name,
        contents: contents.await,
    }
}

/// What desktops leave in a folder, and what Athena and CloudTrail Lake put beside their results.
pub(crate) fn is_litter(name: &[u8]) -> bool {
    matches!(
        name,
        b".DS_Store" | b"Thumbs.db" | b"desktop.ini" | b"result_sign.json" | [b'.', b'_', ..]
    ) || name.ends_with(b".csv.metadata")
}
