//! Fetching a large object in ranges, several at once, since one connection to S3 is slow.

use std::collections::VecDeque;
use std::io::Write;
use std::num::NonZero;
use std::ops::Range;
use std::sync::LazyLock;

use bytes::Bytes;
use s3diode_types::{Error, Result};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio_util::task::AbortOnDropHandle;

use super::get::{BODY_ATTEMPTS, Body, Get, Unread, write_to_cache};
use super::streamed::Streamed;
use crate::object::Unfetched;

pub(super) const RANGE_BYTES: u64 = 8 << 20;
/// While other objects use all the connections, short ranges would only add requests.
const LONG_RANGE_BYTES: u64 = 64 << 20;
/// How many ranges of one object may be fetched ahead of the range that is being written. They wait
/// in memory for their turn, since a hash takes its bytes in order.
const MAX_RANGES_AHEAD: usize = 3;

/// Has one permit for each range that is under way, of any object. An object may always fetch its
/// next range, but it fetches ahead only with a permit.
static RANGES: LazyLock<Semaphore> = LazyLock::new(|| {
    // Four connections keep one core busy with hashing and writing. More ranges would only wait in
    // memory, which costs a page fault for every 4 KiB.
    let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
    Semaphore::new((4 * cores).clamp(8, 14))
});

/// A range that is being fetched before its turn.
struct Ahead {
    pieces: AbortOnDropHandle<Result<Vec<Bytes>, Unfetched>>,
    permit: SemaphorePermit<'static>,
}

pub(super) fn try_take_permit() -> Option<SemaphorePermit<'static>> {
    RANGES.try_acquire().ok()
}

/// Removes a range of at most `max_bytes` from the start of `unasked`.
fn take_range(unasked: &mut Range<u64>, max_bytes: u64) -> Range<u64> {
    let start = unasked.start;
    unasked.start = unasked.end.min(start + max_bytes);
    start..unasked.start
}

impl Get {
    /// Fetches the bytes from `start` on in ranges, and writes them in order. `permit` is for the
    /// range whose turn it is.
    pub async fn read_rest(
        &self,
        start: u64,
        mut permit: Option<SemaphorePermit<'static>>,
        sink: &mut impl Write,
    ) -> Result<(), Unfetched> {
        let mut unasked = start..self.size;
        let mut ahead: VecDeque<Ahead> = VecDeque::new();
        loop {
            if let Some(next) = ahead.pop_front() {
                permit = Some(next.permit);
                self.fetch_ahead(&mut unasked, &mut ahead);
                for bytes in next.pieces.await.map_err(Error::bug)?? {
                    write_to_cache(sink, bytes)?;
                }
            } else if unasked.is_empty() {
                return Ok(());
            } else {
                if permit.is_none() {
                    permit = try_take_permit();
                }
                let max_bytes = match RANGES.available_permits() {
                    0 => LONG_RANGE_BYTES,
                    _ => RANGE_BYTES,
                };
                let next = take_range(&mut unasked, max_bytes);
                self.fetch_ahead(&mut unasked, &mut ahead);
                let streamed = self.stream(next, sink).await;
                streamed.map_err(Unread::into_unfetched)?;
            }
        }
    }

    /// Starts as many further ranges as there are permits for.
    fn fetch_ahead(&self, unasked: &mut Range<u64>, ahead: &mut VecDeque<Ahead>) {
        while !unasked.is_empty() && ahead.len() < MAX_RANGES_AHEAD {
            let Some(permit) = try_take_permit() else {
                return;
            };
            let range = take_range(unasked, RANGE_BYTES);
            let task = tokio::spawn(self.clone().read_into_memory(range));
            ahead.push_back(Ahead {
                pieces: AbortOnDropHandle::new(task),
                permit,
            });
        }
    }

    /// Writes a range as it arrives, while its bytes are still in the processor's cache. If the body
    /// breaks off, the whole range is fetched again.
    async fn stream(&self, range: Range<u64>, sink: &mut impl Write) -> Result<(), Unread> {
        let mut streamed = Streamed::new(sink);
        let mut attempt = 1;
        loop {
            let (mut answer, length) = self.ask(Some(&range)).await?;
            let body = self.read_body(&mut answer, length, &mut streamed, Streamed::write);
            match body.await? {
                Body::Whole => return Ok(()),
                Body::Broken(unread) if attempt == BODY_ATTEMPTS => return Err(unread),
                Body::Broken(_) => attempt += 1,
            }
            streamed.start_again();
        }
    }

    async fn read_into_memory(self, range: Range<u64>) -> Result<Vec<Bytes>, Unfetched> {
        let keep = |pieces: &mut Vec<Bytes>, bytes| {
            pieces.push(bytes);
            Ok(())
        };
        let read = self.read(Some(range), || Ok(Vec::new()), keep).await;
        let (pieces, _, _) = read.map_err(Unread::into_unfetched)?;
        Ok(pieces)
    }
}
