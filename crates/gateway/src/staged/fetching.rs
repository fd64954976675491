//! Bringing the bytes of staged inputs, from memory, from the ring, or else from the stage.

use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock};

use bytes::Bytes;
use s3diode_store::Ring;
use s3diode_types::{Error, ErrorKind, Result};
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

use super::admission::Admission;
use super::ahead::Sequences;
use super::spans::{Arrival, Arrived, ForRing, Spans, Whereabouts};
use super::{BLOCK_BYTES, BlockSource, Blocks, StageAccess, StagedObject};
use crate::body::CHUNK_BYTES;
use crate::locked;

/// The most that one request to the stage asks for.
const MAX_REQUEST_BYTES: u64 = 8 << 20;
/// A request counts as at least this share of the memory, which limits the number of connections.
const REQUESTS_AT_ONCE: u32 = 64;

/// One run's way to its staged inputs.
#[derive(Debug)]
pub(crate) struct StagedInputs {
    source: Box<dyn BlockSource>,
    ring: Option<Ring>,
    memory_bytes: u32,
    /// Has a permit for each byte that is on its way, or that the ring has yet to take.
    memory: Arc<Semaphore>,
    /// Has one further reference for each reader of a long range.
    long_readers: Arc<()>,
    pub runtime: Handle,
    spans: Mutex<Spans>,
    sequences: Mutex<Sequences>,
    admission: Mutex<Admission>,
    /// The manifest position of the first input that could not be read, and the reason.
    failure: OnceLock<(usize, Error)>,
    closed: CancellationToken,
}

impl StagedInputs {
    pub fn new(access: StageAccess) -> Self {
        Self {
            source: access.source,
            ring: access.ring,
            memory_bytes: access.memory_bytes,
            memory: Arc::new(Semaphore::new(access.memory_bytes as usize)),
            long_readers: Arc::default(),
            runtime: access.runtime,
            spans: Mutex::default(),
            sequences: Mutex::default(),
            admission: Mutex::default(),
            failure: OnceLock::new(),
            closed: CancellationToken::new(),
        }
    }

    pub fn failure(&self) -> Option<&(usize, Error)> {
        self.failure.get()
    }

    /// Waits for a read, for a caller that is no asynchronous task.
    pub fn block_on<T>(&self, read: impl Future<Output = T>) -> T {
        tokio::task::block_in_place(|| self.runtime.block_on(read))
    }

    /// Ends the fetches that are under way, and starts no more.
    pub fn close(&self) {
        self.closed.cancel();
    }

    /// A reader of a long range keeps this while it lives.
    pub fn count_long_reader(&self) -> Arc<()> {
        self.long_readers.clone()
    }

    /// How far one reader may be fetched ahead of. The long readers share two thirds of the memory,
    /// so that the blocks of one do not push out those that another has yet to read.
    pub fn max_ahead_bytes(&self) -> u64 {
        let readers = Arc::strong_count(&self.long_readers) as u64 - 1;
        u64::from(self.memory_bytes) * 2 / 3 / readers.max(1)
    }

    pub fn max_request_bytes(&self) -> u64 {
        let bytes = MAX_REQUEST_BYTES.min(self.max_ahead_bytes() / 2);
        (bytes / BLOCK_BYTES).max(1) * BLOCK_BYTES
    }

    /// Takes note that the code has asked for a range. Returns what it is likely to ask for next.
    pub fn predict(&self, object: StagedObject, range: &Range<u64>) -> Option<Range<u64>> {
        locked(&self.sequences).note(object.position, range, self.max_ahead_bytes())
    }

    /// Starts to fetch what is missing of a range, as far as memory is free now.
    pub fn prefetch(self: &Arc<Self>, object: StagedObject, range: Range<u64>) {
        let mut spans = locked(&self.spans);
        while let Some(gap) = self.next_request(&spans, object, &range) {
            let permits = self.memory.clone();
            let Ok(permits) = permits.try_acquire_many_owned(self.permits_for(&gap)) else {
                return;
            };
            self.start(&mut spans, object, gap, permits);
        }
    }

    /// Gives at least one byte, and at most a chunk, from the start of a range within the object.
    /// A failure is recorded, since the code may go on without those bytes.
    pub async fn read(self: &Arc<Self>, object: StagedObject, range: Range<u64>) -> Result<Bytes> {
        let most = (range.end - range.start).min(CHUNK_BYTES as u64);
        let mut bytes = loop {
            let mut found = locked(&self.spans).find(object.position, range.start);
            if let Whereabouts::Missing = found {
                found = self.fetch_start_of(object, &range).await?;
            }
            match found {
                Whereabouts::Missing => {}
                Whereabouts::InMemory(bytes) => break bytes,
                Whereabouts::OnTheirWay { start, arrival } => match arrival.wait().await {
                    Ok(arrived) => break arrived.piece_from(range.start - start),
                    Err(error) => return Err(self.note_failure(object, error)),
                },
                Whereabouts::InRing { position, length } => {
                    let length = length.min(most) as usize;
                    let ring = self.ring.as_ref();
                    if let Some(bytes) = ring.and_then(|ring| ring.read(position, length)) {
                        break bytes.into();
                    }
                    locked(&self.spans).note_not_in_ring(object.position, range.start);
                }
            }
        };
        bytes.truncate(most as usize);
        // The rest of a block is only there because requests are for whole blocks.
        let end = range.start + bytes.len() as u64;
        let end_of_block = end.next_multiple_of(BLOCK_BYTES).min(object.size);
        locked(&self.spans).note_read_up_to(object.position, end_of_block);
        Ok(bytes)
    }

    /// Waits for memory, starts to fetch the first blocks of a range, and says where those are.
    ///
    /// The wait is the reader's own, so a client that hangs up leaves nothing behind in a queue.
    async fn fetch_start_of(
        self: &Arc<Self>,
        object: StagedObject,
        range: &Range<u64>,
    ) -> Result<Whereabouts> {
        let gap = self.next_request(&locked(&self.spans), object, range);
        let Some(gap) = gap else {
            return Ok(Whereabouts::Missing);
        };
        let waiting = self
            .memory
            .clone()
            .acquire_many_owned(self.permits_for(&gap));
        let permits = waiting.await.map_err(Error::bug)?;
        let mut spans = locked(&self.spans);
        // Another reader may have asked for some of the blocks meanwhile.
        if let Some(gap) = self.next_request(&spans, object, &gap) {
            self.start(&mut spans, object, gap, permits);
        }
        Ok(spans.find(object.position, range.start))
    }

    fn note_failure(&self, object: StagedObject, error: &Error) -> Error {
        if !self.closed.is_cancelled() {
            self.failure
                .get_or_init(|| (object.position, error.clone()));
        }
        error.clone()
    }

    /// The whole blocks that one request should bring next, so that a range will be at hand.
    fn next_request(
        &self,
        spans: &Spans,
        object: StagedObject,
        range: &Range<u64>,
    ) -> Option<Range<u64>> {
        let start = range.start / BLOCK_BYTES * BLOCK_BYTES;
        let end = range.end.next_multiple_of(BLOCK_BYTES).min(object.size);
        let gap = spans.first_gap(object.position, start..end)?;
        // Long reads are cut at fixed offsets. Servers store objects in aligned pieces, and read each
        // piece whole that a request touches.
        let most = self.max_request_bytes();
        if gap.end - gap.start <= most {
            return Some(gap);
        }
        Some(gap.start..(gap.start + 1).next_multiple_of(most))
    }

    fn permits_for(&self, range: &Range<u64>) -> u32 {
        let length = u32::try_from(range.end - range.start).unwrap_or(u32::MAX);
        length.clamp(self.memory_bytes / REQUESTS_AT_ONCE, self.memory_bytes)
    }

    /// Starts a fetch as a task of its own, which goes on if the reader that caused it is dropped.
    fn start(
        self: &Arc<Self>,
        spans: &mut Spans,
        object: StagedObject,
        range: Range<u64>,
        permits: OwnedSemaphorePermit,
    ) {
        let arrival = spans.expect((object.position, range.start), range.end - range.start);
        let fetch = self.clone().fetch(object, range, permits, arrival);
        self.runtime.spawn(fetch);
    }

    async fn fetch(
        self: Arc<Self>,
        object: StagedObject,
        range: Range<u64>,
        permits: OwnedSemaphorePermit,
        arrival: Arrival,
    ) {
        let key = (object.position, range.start);
        let request = self.request(object, &range);
        let fetched = match self.closed.run_until_cancelled(request).await {
            Some(fetched) => fetched,
            None => Err(Error::interrupted("the run has ended")),
        };
        match fetched {
            Ok(arrived) => {
                let max_bytes = self.memory_bytes.into();
                let mut for_ring =
                    locked(&self.spans).keep_in_memory(key, arrived.clone(), max_bytes);
                let _ = arrival.set(Ok(arrived.clone()));
                if self.is_for_the_ring(object, &range) {
                    let length = range.end - range.start;
                    for_ring.push(ForRing {
                        key,
                        length,
                        arrived,
                    });
                }
                if self.ring.is_some() && !for_ring.is_empty() {
                    tokio::task::spawn_blocking(move || {
                        self.store(for_ring);
                        drop(permits);
                    });
                }
            }
            Err(error) => {
                // A change on the stage fails the run even if no read is waiting for these bytes.
                if error.kind == ErrorKind::Conflict {
                    self.note_failure(object, &error);
                }
                locked(&self.spans).forget(key);
                let _ = arrival.set(Err(error));
            }
        }
    }

    async fn request(&self, object: StagedObject, range: &Range<u64>) -> Result<Arrived> {
        let blocks = Blocks {
            object: object.position,
            numbers: range.start / BLOCK_BYTES..range.end.div_ceil(BLOCK_BYTES),
        };
        let pieces = self.source.fetch(blocks).await?;
        let length: u64 = pieces.iter().map(|piece| piece.len() as u64).sum();
        if length != range.end - range.start {
            return Err(Error::bug("blocks of another length than was asked for"));
        }
        Ok(Arrived(pieces.into()))
    }

    fn is_for_the_ring(&self, object: StagedObject, range: &Range<u64>) -> bool {
        match &self.ring {
            Some(ring) => locked(&self.admission).admits(object.position, range, ring.capacity()),
            None => false,
        }
    }

    /// If the disk fails, the bytes are fetched again when they are next needed.
    fn store(&self, spans: Vec<ForRing>) {
        for span in spans {
            if let Some(ring) = &self.ring
                && let Ok(position) = ring.append(&span.arrived.0)
            {
                locked(&self.spans).note_in_ring(span.key, span.length, position, ring);
            }
        }
    }
}
