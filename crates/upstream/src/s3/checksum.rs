//! Choosing the checksum with which a server verifies the bytes of an upload.
//!
//! Every server checks `Content-MD5`, but MD5 costs as much as all the other work on a byte. A CRC32
//! costs almost nothing, and Object Lock accepts either. Some servers refuse a CRC32 and others
//! ignore it, so a CRC32 is offered only to servers that are known to take it, and replaces MD5 only
//! once the server has confirmed it. A signed request also carries the SHA-256 of its bytes.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use aws_sdk_s3::config::interceptors::BeforeDeserializationInterceptorContextRef;
use aws_sdk_s3::config::{ConfigBag, Intercept, RuntimeComponents};
use aws_sdk_s3::error::BoxError;
use aws_sdk_s3::types::ChecksumAlgorithm;

/// The `Server` headers of the servers that are offered a CRC32.
const KNOWN_SERVERS: [&str; 2] = ["AmazonS3", "MinIO"];

/// The checksums that a request carries for its bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Checksums {
    Md5,
    Crc32,
    /// The upload has named CRC32, so its parts have to carry it, but the server may ignore it.
    Both,
}

impl Checksums {
    /// The algorithm that the SDK is to compute and send.
    pub fn algorithm(self) -> Option<ChecksumAlgorithm> {
        match self {
            Self::Md5 => None,
            Self::Crc32 | Self::Both => Some(ChecksumAlgorithm::Crc32),
        }
    }

    pub fn has_md5(self) -> bool {
        self != Self::Crc32
    }

    /// The checksums for the parts of an upload, given the algorithm that the server has named in
    /// its answer to CreateMultipartUpload.
    pub fn after_confirmation(self, confirmed: Option<&ChecksumAlgorithm>) -> Self {
        if self == Self::Both && confirmed == Some(&ChecksumAlgorithm::Crc32) {
            return Self::Crc32;
        }
        self
    }
}

/// Notes whether an answer has come from a server that is known to take a CRC32. A release looks at
/// its destination before it uploads, so finding that out takes no request of its own.
#[derive(Clone, Debug, Default)]
pub(super) struct KnownServer(Arc<AtomicBool>);

impl KnownServer {
    pub fn takes_crc32(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

impl Intercept for KnownServer {
    fn name(&self) -> &'static str {
        "KnownServer"
    }

    fn read_before_deserialization(
        &self,
        context: &BeforeDeserializationInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        if let Some(name) = context.response().headers().get("server")
            && KNOWN_SERVERS.contains(&name)
        {
            self.0.store(true, Ordering::Relaxed);
        }
        Ok(())
    }
}
