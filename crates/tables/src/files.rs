//! The only way from this crate to a table's objects.

use std::fmt::{Debug, Display};

use s3diode_types::{Error, Result};
use serde::{Deserialize, Serialize};

/// The largest file of metadata that is read. The limit also applies to gzip once it is unpacked.
pub const MAX_FILE_BYTES: u64 = 512 << 20;
/// The most names in one call of [`Files::read`].
pub const MAX_READS_AT_ONCE: usize = 32;

/// The objects of one place, by their names below the place.
pub trait Files: Debug + Send + Sync {
    /// Returns the contents of each object, in the order of `names`.
    fn read(&self, names: &[String]) -> Result<Vec<Vec<u8>>>;

    /// Adds an object to the snapshot. The selection fails if the place lacks the object.
    fn keep(&self, name: &str) -> Result<()>;

    /// Adds an object that readers can do without, if the place has the object.
    fn keep_if_listed(&self, name: &str) -> Result<()>;

    fn read_one(&self, name: &str) -> Result<Vec<u8>> {
        let mut contents = self.read(&[name.to_owned()])?;
        contents
            .pop()
            .ok_or_else(|| Error::bug("a read without an answer"))
    }
}

/// An object in a table's log folder, as the listing shows it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LogEntry {
    /// The name below the table's place, such as `_delta_log/_last_checkpoint`.
    pub name: String,
    pub size: u64,
    /// Seconds since the epoch.
    pub modified: i64,
}

/// The error for metadata that a library has refused. `what` names the file or the log.
pub fn unreadable(what: impl Display, cause: impl Display) -> Error {
    Error::invalid(format!("{what} cannot be read: {cause}"))
        .help("repair the table, or freeze the whole place with --in")
}
