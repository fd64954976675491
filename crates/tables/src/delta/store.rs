//! A table's log as the read-only object store that the kernel's default engine expects.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use bytes::Bytes;
use delta_kernel::object_store::path::Path;
use delta_kernel::object_store::{
    self, Attributes, CopyOptions, GetOptions, GetResult, GetResultPayload, ListResult,
    MultipartUpload, ObjectMeta, ObjectStore, PutMultipartOptions, PutOptions, PutPayload,
    PutResult,
};
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use s3diode_types::Result;

use super::log;
use super::paths::STORE_ROOT;
use crate::files::{Files, LogEntry, MAX_READS_AT_ONCE};

/// The kernel reads a file several times. Up to this many bytes stay in memory for that.
const MAX_REMEMBERED_BYTES: u64 = 256 << 20;
const STORE_NAME: &str = "the table's place";

#[derive(Debug)]
pub struct LogStore {
    /// The files of the log that have a version. `_last_checkpoint` is not among them, so the kernel
    /// goes by the listing alone.
    listing: Vec<ObjectMeta>,
    files: Arc<dyn Files>,
    remembered: Mutex<Remembered>,
}

#[derive(Debug, Default)]
struct Remembered {
    by_name: HashMap<String, Bytes>,
    bytes: u64,
}

impl Remembered {
    fn insert(&mut self, name: &str, contents: Bytes) {
        if self.bytes > MAX_REMEMBERED_BYTES {
            *self = Self::default();
        }
        self.bytes += contents.len() as u64;
        self.by_name.insert(name.to_owned(), contents);
    }
}

impl LogStore {
    pub fn new(log: &[LogEntry], files: Arc<dyn Files>) -> Self {
        let mut listing = Vec::new();
        for entry in log {
            if log::parse(entry).is_some() {
                let location = Path::from(format!("{STORE_ROOT}{}", entry.name));
                listing.push(describe(location, entry.size));
            }
        }
        Self {
            listing,
            files,
            remembered: Mutex::default(),
        }
    }

    /// Reads these files many at a time, which the kernel would read one by one. It starts with the
    /// last, as the kernel does, and stops when the memory for files is full.
    pub fn read_ahead(&self, entries: &[&LogEntry]) -> Result<()> {
        let mut remembered = self
            .remembered
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        for batch in entries.rchunks(MAX_READS_AT_ONCE) {
            let sizes = batch.iter().map(|entry| entry.size);
            if sizes.fold(remembered.bytes, u64::saturating_add) > MAX_REMEMBERED_BYTES {
                break;
            }
            let names: Vec<String> = batch.iter().map(|entry| entry.name.clone()).collect();
            for (name, contents) in names.iter().zip(self.files.read(&names)?) {
                remembered.insert(name, contents.into());
            }
        }
        Ok(())
    }

    fn contents(&self, name: &str) -> Result<Bytes> {
        let mut remembered = self
            .remembered
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        if let Some(contents) = remembered.by_name.get(name) {
            return Ok(contents.clone());
        }
        let contents = Bytes::from(self.files.read_one(name)?);
        remembered.insert(name, contents.clone());
        Ok(contents)
    }
}

impl fmt::Display for LogStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(STORE_NAME)
    }
}

#[async_trait]
impl ObjectStore for LogStore {
    async fn get_opts(
        &self,
        location: &Path,
        options: GetOptions,
    ) -> object_store::Result<GetResult> {
        let name = match location.as_ref().strip_prefix(STORE_ROOT) {
            Some(name) if name != log::HINT => name,
            _ => {
                return Err(object_store::Error::NotFound {
                    path: location.to_string(),
                    source: "the kernel is not shown this file".into(),
                });
            }
        };
        let contents = self.contents(name).map_err(failure)?;
        let size = contents.len() as u64;
        let range = match options.range {
            Some(range) => range.as_range(size).map_err(failure)?,
            None => 0..size,
        };
        let part = contents.slice(range.start as usize..range.end as usize);
        Ok(GetResult {
            payload: GetResultPayload::Stream(stream::iter([Ok(part)]).boxed()),
            meta: describe(location.clone(), size),
            range,
            attributes: Attributes::new(),
        })
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, object_store::Result<ObjectMeta>> {
        let mut listing = self.listing.clone();
        if let Some(prefix) = prefix {
            listing.retain(|file| file.location.prefix_matches(prefix));
        }
        stream::iter(listing).map(Ok).boxed()
    }

    async fn list_with_delimiter(&self, _: Option<&Path>) -> object_store::Result<ListResult> {
        Err(not_needed())
    }

    async fn put_opts(
        &self,
        _: &Path,
        _: PutPayload,
        _: PutOptions,
    ) -> object_store::Result<PutResult> {
        Err(not_needed())
    }

    async fn put_multipart_opts(
        &self,
        _: &Path,
        _: PutMultipartOptions,
    ) -> object_store::Result<Box<dyn MultipartUpload>> {
        Err(not_needed())
    }

    fn delete_stream(
        &self,
        _: BoxStream<'static, object_store::Result<Path>>,
    ) -> BoxStream<'static, object_store::Result<Path>> {
        stream::iter([Err(not_needed())]).boxed()
    }

    async fn copy_opts(&self, _: &Path, _: &Path, _: CopyOptions) -> object_store::Result<()> {
        Err(not_needed())
    }
}

/// The time of a file does not decide which files a version has, so it is left out.
fn describe(location: Path, size: u64) -> ObjectMeta {
    ObjectMeta {
        location,
        last_modified: Default::default(),
        size,
        e_tag: None,
        version: None,
    }
}

fn failure(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> object_store::Error {
    object_store::Error::Generic {
        store: STORE_NAME,
        source: cause.into(),
    }
}

fn not_needed() -> object_store::Error {
    failure("a log is only listed and read")
}
