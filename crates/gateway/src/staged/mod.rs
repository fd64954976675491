//! Reading the inputs that are on a stage.
//!
//! The gateway has no S3 client. It asks a [`BlockSource`] for blocks of an object of the manifest,
//! and can say nothing else. The blocks are kept for this run alone: in a cache that runs shared, one
//! run could tell from the speed of its reads what another had read.

mod admission;
mod ahead;
mod fetching;
mod reader;
mod serve;
mod spans;
#[cfg(test)]
mod tests;

use std::fmt::Debug;
use std::ops::Range;
use std::pin::Pin;

use bytes::Bytes;
use s3diode_store::Ring;
use s3diode_types::{Error, Result};

pub(crate) use self::fetching::StagedInputs;
pub(crate) use self::reader::StagedReader;

/// The unit in which inputs are read from a stage. An object's last block may be shorter.
pub const BLOCK_BYTES: u64 = 64 << 10;

/// Adjacent blocks of one input.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Blocks {
    /// The input's position in the manifest.
    pub object: usize,
    /// The numbers of the blocks, from 0.
    pub numbers: Range<u64>,
}

/// The bytes of some blocks, in pieces of any size.
pub type FetchedBlocks = Pin<Box<dyn Future<Output = Result<Vec<Bytes>>> + Send>>;

pub trait BlockSource: Debug + Send + Sync {
    /// Gives exactly the bytes that were frozen, or fails. The error has the kind `Conflict` if the
    /// stage no longer has those bytes.
    fn fetch(&self, blocks: Blocks) -> FetchedBlocks;
}

/// What a gateway needs in order to serve staged inputs.
#[derive(Debug)]
pub struct StageAccess {
    pub source: Box<dyn BlockSource>,
    /// Where the fetched blocks are kept. Without a ring, only those in memory are.
    pub ring: Option<Ring>,
    /// The memory for blocks that are on their way. As much again holds the blocks that came last.
    pub memory_bytes: u32,
    /// The runtime on which the fetches run.
    pub runtime: tokio::runtime::Handle,
}

/// The first staged input that could not be read.
#[derive(Clone, Debug)]
pub struct StageFailure {
    /// The input's `bucket/key`, as the code sees it.
    pub path: String,
    pub cause: Error,
}

/// One staged input.
#[derive(Clone, Copy, Debug)]
pub(crate) struct StagedObject {
    /// The input's position in the manifest.
    pub position: usize,
    pub size: u64,
}
