//! Running work that waits for a disk, or hashes, off the async threads.

use s3diode_types::{Error, Result};

pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(Error::bug)?
}
