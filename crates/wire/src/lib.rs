//! The S3 protocol: HTTP to a typed [`Operation`], and answers back to XML.
//!
//! Everything here reads hostile input, does no I/O and holds a bounded amount of memory.

#![forbid(unsafe_code)]

mod checksum;
mod chunked;
mod conditions;
mod error;
mod headers;
mod operation;
mod payload;
mod range;
pub mod reply;
mod route;
pub mod sigv4;
mod target;
pub mod xml;

pub use checksum::{Algorithm, Checksum, ChecksumType, Hasher, UploadChecksum};
pub use conditions::{ReadConditions, WriteConditions};
pub use error::{Code, S3Error};
pub use headers::SETTINGS;
pub use operation::{
    Complete, CopySource, Get, List, ListBuckets, ListStyle, ListUploads, Operation, PartOf,
};
pub use payload::{Payload, PayloadReader, Verified};
pub use range::ByteRange;
pub use target::Target;

/// The most that S3 takes in one PutObject, UploadPart or CopyObject.
pub const MAX_PUT_BYTES: u64 = 5 << 30;
/// The most parts that an upload may have.
pub const MAX_PARTS: u32 = 10_000;
/// The least that S3 takes for every part but the last.
pub const MIN_PART_BYTES: u64 = 5 << 20;

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
