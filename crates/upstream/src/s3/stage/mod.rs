//! A stage: a private prefix that holds copies of inputs. The engine chooses the names in it.

mod access;
mod copy;
mod documents;
mod parts;
mod route;
mod uploads;

use std::ops::Range;
use std::sync::Arc;

use aws_sdk_s3::types::ServerSideEncryption;
use bytes::Bytes;
use s3diode_types::{Result, S3Url};
use tokio::sync::{OnceCell, Semaphore};

pub use self::access::{BucketAcl, BucketPolicy};
pub use self::copy::CopyFrom;
pub use self::route::Route;
use super::prefix::Prefix;
use crate::object::{Listed, Version, Visitor};

/// How many copy requests may be under way, for whole objects and parts together.
const COPIES_AT_ONCE: usize = 64;
/// How many bytes may be in memory on their way from another server.
const RELAY_MEMORY_BYTES: u32 = 96 << 20;
/// Every copy has this type, whatever its source has.
const CONTENT_TYPE: &str = "application/octet-stream";

/// Clones share their connections and their limits.
#[derive(Clone, Debug)]
pub struct Stage {
    prefix: Prefix,
    /// Has a permit for each copy request.
    copy_requests: Arc<Semaphore>,
    /// Has a permit for each byte that passes through the host.
    relay_memory: Arc<Semaphore>,
    /// Whether the server is known to refuse a copy whose source has another ETag.
    checks_copy_conditions: Arc<OnceCell<bool>>,
}

/// Passes each object of a listing to a function.
struct EachObject<F>(F);

impl<F: FnMut(Listed)> Visitor for EachObject<F> {
    fn leaves_out(&self, _: &str) -> bool {
        false
    }

    fn object(&mut self, object: Listed) -> Result<()> {
        (self.0)(object);
        Ok(())
    }

    fn skipped(&mut self, _: &str, _: &'static str) {}
}

impl Stage {
    pub(crate) fn new(prefix: Prefix) -> Self {
        Self {
            prefix,
            copy_requests: Arc::new(Semaphore::new(COPIES_AT_ONCE)),
            relay_memory: Arc::new(Semaphore::new(RELAY_MEMORY_BYTES as usize)),
            checks_copy_conditions: Arc::default(),
        }
    }

    pub fn url(&self) -> &S3Url {
        &self.prefix.url
    }

    /// Visits the objects whose names start with `start`. Each is given its whole name in the stage.
    pub async fn list(&self, start: &str, mut visit: impl FnMut(Listed)) -> Result<()> {
        let mut visitor = EachObject(|mut object: Listed| {
            object.name.insert_str(0, start);
            visit(object);
        });
        Box::pin(self.prefix.below(start).list_prefix(&mut visitor)).await
    }

    /// Reads a range of a copy. It fails with the kind `Conflict` if the copy has changed or is gone.
    pub async fn read(&self, copy: &Version, range: Range<u64>) -> Result<Vec<Bytes>> {
        Ok(Box::pin(self.prefix.fetch_range(copy, range)).await?)
    }

    fn kms_key(&self) -> Option<String> {
        self.prefix.settings.access.kms_key.clone()
    }

    fn encryption(&self) -> Option<ServerSideEncryption> {
        self.kms_key().map(|_| ServerSideEncryption::AwsKms)
    }
}
