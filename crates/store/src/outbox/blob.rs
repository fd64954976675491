//! The bytes of one Put or one part.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use serde::{Deserialize, Serialize};

use super::extent::Extent;
use super::quota::{Charge, OutboxLimits, Quota, Refusal};
use crate::files;
use crate::footprint::Growth;

pub(crate) fn folder(outbox: &Path) -> PathBuf {
    outbox.join("blobs")
}

#[derive(Debug)]
pub(super) struct Blobs {
    pub outbox: PathBuf,
    next_id: AtomicU64,
    pub quota: Quota,
    pub growth: Growth,
}

impl Blobs {
    pub fn new(outbox: &Path, limits: OutboxLimits) -> Self {
        Self {
            outbox: outbox.to_owned(),
            next_id: AtomicU64::new(0),
            quota: Quota::new(limits),
            growth: Growth::default(),
        }
    }
}

/// A blob as the log and the seal name it. An empty blob has no file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct BlobRef {
    pub id: u64,
    pub size: u64,
    #[serde(with = "hex::serde")]
    pub md5: [u8; 16],
}

impl BlobRef {
    pub fn extent(&self, outbox: &Path) -> Extent {
        Extent {
            path: folder(outbox).join(self.id.to_string()),
            range: 0..self.size,
        }
    }
}

/// Finished bytes. Their file and their share of the quota last until nothing uses them, and a
/// committed blob's file outlasts the process.
#[derive(Debug)]
pub struct Blob {
    blobs: Arc<Blobs>,
    id: u64,
    md5: [u8; 16],
    committed: AtomicBool,
    /// The earlier seal names this blob, so only the next seal may remove its file (`earlier.rs`).
    is_adopted: bool,
    bytes: Charge,
    _memory: Charge,
}

impl Blob {
    pub fn size(&self) -> u64 {
        self.bytes.amount()
    }

    pub fn md5(&self) -> [u8; 16] {
        self.md5
    }

    pub fn extent(&self) -> Extent {
        self.reference().extent(&self.blobs.outbox)
    }

    pub(super) fn reference(&self) -> BlobRef {
        BlobRef {
            id: self.id,
            size: self.size(),
            md5: self.md5,
        }
    }

    pub(super) fn set_committed(&self, committed: bool) {
        self.committed.store(committed, Ordering::Release);
    }
}

impl Blobs {
    /// Takes a sealed blob into use again.
    pub fn adopt(
        self: &Arc<Self>,
        BlobRef { id, size, md5 }: BlobRef,
    ) -> Result<Arc<Blob>, Refusal> {
        self.next_id.fetch_max(id + 1, Ordering::Relaxed);
        let mut bytes = self.quota.bytes(size)?;
        let memory = self.quota.memory(0)?;
        self.quota.more_bytes(&mut bytes, size)?;
        Ok(Arc::new(Blob {
            blobs: self.clone(),
            id,
            md5,
            committed: AtomicBool::new(true),
            is_adopted: true,
            bytes,
            _memory: memory,
        }))
    }
}

impl Drop for Blob {
    fn drop(&mut self) {
        if self.size() > 0 && !*self.committed.get_mut() && !self.is_adopted {
            let _ = fs::remove_file(self.extent().path);
            self.blobs.growth.resize(self.size(), 0);
        }
    }
}

/// A write under way. Dropping it leaves nothing behind.
#[derive(Debug)]
pub struct NewBlob {
    blob: Blob,
    file: Option<File>,
}

impl NewBlob {
    pub(super) fn new(blobs: &Arc<Blobs>, announced: Option<u64>) -> Result<Self, Refusal> {
        let blob = Blob {
            bytes: blobs.quota.bytes(announced.unwrap_or(0))?,
            _memory: blobs.quota.memory(0)?,
            id: blobs.next_id.fetch_add(1, Ordering::Relaxed),
            blobs: blobs.clone(),
            md5: [0; 16],
            committed: AtomicBool::new(false),
            is_adopted: false,
        };
        Ok(Self { blob, file: None })
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<(), Refusal> {
        if bytes.is_empty() {
            return Ok(());
        }
        let quota = &self.blob.blobs.quota;
        let old_size = self.blob.size();
        quota.more_bytes(&mut self.blob.bytes, bytes.len() as u64)?;
        self.blob.blobs.growth.resize(old_size, self.blob.size());
        let file = match &mut self.file {
            Some(file) => file,
            None => {
                let path = self.blob.extent().path;
                let file = files::private().create_new(true).open(path)?;
                self.file.insert(file)
            }
        };
        Ok(file.write_all(bytes)?)
    }

    pub fn finish(mut self, md5: [u8; 16]) -> Arc<Blob> {
        self.blob.md5 = md5;
        Arc::new(self.blob)
    }
}
