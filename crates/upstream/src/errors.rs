//! The errors that buckets and folders have in common.

use s3diode_types::Error;

pub fn interrupted() -> Error {
    Error::interrupted("it was interrupted")
}

/// An object is no longer as it was listed. No other error of a fetch has the kind `Conflict`, so a
/// caller can tell this error by its kind.
pub fn changed() -> Error {
    Error::conflict("it changed or vanished while it was being read")
        .help("try again once nothing is writing to it")
}
