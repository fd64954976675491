//! A run's way to its stage. This is the only code that sends a request while the code runs.

use std::sync::Arc;

use bytes::Bytes;
use s3diode_gateway::{BLOCK_BYTES, BlockSource, Blocks, FetchedBlocks, StageAccess};
use s3diode_store::{Manifest, Ring};
use s3diode_types::{Error, ErrorKind, Result};
use s3diode_upstream::{CancellationToken, Stage, Version, interrupted};

use crate::engine::Engine;
use crate::freeze::Snapshot;
use crate::plan::Kind;
use crate::runs::Runs;

/// The memory for blocks on their way, and the most disk space for blocks that have come.
const MEMORY_BYTES: u32 = 64 << 20;
const MAX_RING_BYTES: u64 = 4 << 30;
/// The same for a served run, of which one process has many.
const SERVED_MEMORY_BYTES: u32 = 12 << 20;
const MAX_SERVED_RING_BYTES: u64 = 128 << 20;
/// One run takes at most this share of the cache's cap.
const RUNS_PER_CACHE: u64 = 4;

/// Turns the number of an object and of its blocks into a conditional request to the stage.
#[derive(Clone, Debug)]
struct StagedBlocks {
    stage: Stage,
    manifest: Arc<Manifest>,
}

impl BlockSource for StagedBlocks {
    fn fetch(&self, blocks: Blocks) -> FetchedBlocks {
        Box::pin(self.clone().read(blocks))
    }
}

impl StagedBlocks {
    async fn read(self, blocks: Blocks) -> Result<Vec<Bytes>> {
        let not_staged = || Error::bug("a block of an input that is not staged");
        let input = self.manifest.at(blocks.object).ok_or_else(not_staged)?;
        let copy = self.manifest.staged_copy(&input).ok_or_else(not_staged)?;
        let version = Version {
            name: copy.name.to_string(),
            size: input.size,
            etag: copy.etag.to_string(),
            id: None,
            is_encoded: false,
        };
        let start = blocks.numbers.start * BLOCK_BYTES;
        let end = input.size.min(blocks.numbers.end * BLOCK_BYTES);
        match self.stage.read(&version, start..end).await {
            Err(error) if error.kind == ErrorKind::Conflict => {
                let url = self.stage.url().join(&copy.name);
                Err(Error::conflict(format!("{url} has changed or is gone")))
            }
            other => other,
        }
    }
}

/// What the gateway needs for the staged inputs of a freeze, if there are any.
///
/// The room in the cache is taken whole and at once. What the code reads therefore causes no
/// eviction, which S3 would see when a later freeze downloads an object again.
pub(crate) fn access_for_run(
    engine: &Engine,
    snapshot: &Snapshot,
    kind: Kind,
    stop: &CancellationToken,
) -> Result<Option<StageAccess>> {
    let (Some(stage), Some(staged)) = (&snapshot.stage, &snapshot.summary.stage) else {
        return Ok(None);
    };
    let (memory_bytes, max_ring_bytes) = match kind {
        Kind::Served => (SERVED_MEMORY_BYTES, MAX_SERVED_RING_BYTES),
        _ => (MEMORY_BYTES, MAX_RING_BYTES),
    };
    // Inputs that fit in the memory, where each takes whole blocks, need no ring.
    let bytes_in_memory = staged.bytes.saturating_add(staged.objects * BLOCK_BYTES);
    let mut ring = None;
    if bytes_in_memory > memory_bytes.into() {
        let share = engine.cache.cap()? / RUNS_PER_CACHE;
        ring = reserve_ring(engine, staged.bytes.min(share).min(max_ring_bytes), stop)?;
    }
    let source = StagedBlocks {
        stage: stage.clone(),
        manifest: snapshot.manifest.clone(),
    };
    Ok(Some(StageAccess {
        source: Box::new(source),
        ring,
        memory_bytes,
        runtime: engine.runtime.clone(),
    }))
}

/// Returns `None` if the cache has no room. The run then only fetches some blocks more than once.
fn reserve_ring(engine: &Engine, bytes: u64, stop: &CancellationToken) -> Result<Option<Ring>> {
    if bytes == 0 {
        return Ok(None);
    }
    let kept = || Runs::of(engine).freezes_of_conversations();
    let mut while_waiting = || {
        if stop.is_cancelled() {
            return Err(interrupted());
        }
        Ok(())
    };
    match engine.cache.reserve_file(bytes, &kept, &mut while_waiting) {
        Ok(file) => Ok(Some(Ring::new(file, bytes))),
        Err(error) if error.kind == ErrorKind::Limit => Ok(None),
        Err(error) => Err(error),
    }
}
