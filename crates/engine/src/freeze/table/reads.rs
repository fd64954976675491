//! Fetching the metadata that a table's process asks for, within limits.

use futures_util::future::try_join_all;
use s3diode_tables::MAX_FILE_BYTES;
use s3diode_types::{Error, Result, Size};
use s3diode_upstream::{Listed, Remote, Wanted};
use tokio::sync::{Semaphore, SemaphorePermit};

/// The limits for all the reads of one selection. A file that is read twice counts twice.
const MAX_READS: u64 = 100_000;
const MAX_TOTAL_BYTES: u64 = 16 << 30;
/// Files are fetched together up to this size. A larger file is fetched alone.
const GROUP_BYTES: u64 = 64 << 20;

/// One permit for each byte of metadata in this s3diode's memory, whatever the number of freezes.
static MEMORY: Semaphore = Semaphore::const_new(2 * MAX_FILE_BYTES as usize);

/// What one selection has read so far.
#[derive(Default)]
pub struct Budget {
    reads: u64,
    bytes: u64,
}

impl Budget {
    /// Counts a read of this object, or refuses it.
    pub fn spend(&mut self, object: &Listed) -> Result<()> {
        if object.size > MAX_FILE_BYTES {
            let most = Size(MAX_FILE_BYTES);
            return Err(over_limit(format!(
                "its metadata file {:?} is larger than {most}",
                object.name
            )));
        }
        self.reads += 1;
        self.bytes += object.size;
        if self.reads > MAX_READS || self.bytes > MAX_TOTAL_BYTES {
            let most = Size(MAX_TOTAL_BYTES);
            return Err(over_limit(format!(
                "its snapshot has over {MAX_READS} files or {most} of metadata"
            )));
        }
        Ok(())
    }
}

pub fn over_limit(message: String) -> Error {
    Error::limit(message).help("compact the table's metadata, or freeze the whole place with --in")
}

/// The contents of some objects, which count against [`MEMORY`] until this is dropped.
pub struct Group {
    pub contents: Vec<Vec<u8>>,
    _permit: SemaphorePermit<'static>,
}

/// Fetches the first of `objects`, and as many of the next as fit one group. Each has passed
/// [`Budget::spend`]. An object that has changed since the listing is an error of the kind `Conflict`.
pub async fn fetch_group(objects: &[&Listed], remote: &Remote) -> Result<Group> {
    let mut fetches = Vec::new();
    let mut bytes = 0;
    for object in objects {
        if !fetches.is_empty() && bytes + object.size > GROUP_BYTES {
            break;
        }
        bytes += object.size;
        fetches.push(fetch(object, remote));
    }
    let permits = u32::try_from(bytes).map_err(Error::bug)?;
    let permit = MEMORY.acquire_many(permits).await.map_err(Error::bug)?;
    Ok(Group {
        contents: try_join_all(fetches).await?,
        _permit: permit,
    })
}

async fn fetch(object: &Listed, remote: &Remote) -> Result<Vec<u8>> {
    let open_sink = || Ok(Vec::with_capacity(object.size as usize));
    match remote
        .fetch(object.clone(), Wanted::Listed, open_sink)
        .await
    {
        Ok((contents, _)) => Ok(contents),
        Err(failure) => Err(failure
            .error
            .within(format!("cannot read {:?}", object.name))),
    }
}
