//! Which bytes of the staged inputs a run has at hand, and where.
//!
//! A span is what one request to the stage has brought, or will bring. Spans never overlap.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use s3diode_store::Ring;
use s3diode_types::Result;
use tokio::sync::SetOnce;

use super::BLOCK_BYTES;

/// The most spans that are remembered in the ring. Each takes about 150 bytes of memory.
/// The queue of spans in memory has the same limit, since it keeps the keys of those that left early.
const MAX_SPANS_IN_RING: usize = 100_000;

/// An input's position in the manifest, and the offset at which a span starts.
pub(super) type SpanKey = (usize, u64);

/// The end of one fetch, for which any number of reads can wait.
pub(super) type Arrival = Arc<SetOnce<Result<Arrived>>>;

/// The bytes of a span in memory.
#[derive(Clone, Debug)]
pub(super) struct Arrived(pub Arc<[Bytes]>);

impl Arrived {
    /// The bytes from `offset` to the end of the piece that holds it, without a copy.
    pub fn piece_from(&self, mut offset: u64) -> Bytes {
        for piece in self.0.iter() {
            if offset < piece.len() as u64 {
                return piece.slice(offset as usize..);
            }
            offset -= piece.len() as u64;
        }
        Bytes::new()
    }
}

/// Where the bytes at some offset of an input are.
pub(super) enum Whereabouts {
    Missing,
    /// The span starts at the offset `start`.
    OnTheirWay {
        start: u64,
        arrival: Arrival,
    },
    InMemory(Bytes),
    /// The ring has `length` bytes from the wanted offset on.
    InRing {
        position: u64,
        length: u64,
    },
}

#[derive(Debug)]
struct Span {
    length: u64,
    arrival: Option<Arrival>,
    in_memory: Option<Arrived>,
    ring_position: Option<u64>,
    /// Whether the span has to go to the ring when it leaves the memory. That ends once a reader has
    /// reached the span's end.
    is_awaited: bool,
}

/// A span that is to be written to the ring.
pub(super) struct ForRing {
    pub key: SpanKey,
    pub length: u64,
    pub arrived: Arrived,
}

impl Span {
    /// A short piece can keep a longer buffer of the connection alive.
    fn memory_bytes(&self) -> u64 {
        self.length.max(BLOCK_BYTES)
    }
}

#[derive(Debug, Default)]
pub(super) struct Spans {
    all: BTreeMap<SpanKey, Span>,
    /// The spans in memory and in the ring, the oldest first.
    in_memory: VecDeque<SpanKey>,
    in_ring: VecDeque<(SpanKey, u64)>,
    memory_bytes: u64,
}

impl Spans {
    /// Notes that a reader has got the bytes just before this offset.
    pub fn note_read_up_to(&mut self, object: usize, offset: u64) {
        let mut before = self.all.range_mut((object, 0)..(object, offset));
        if let Some((&(_, start), span)) = before.next_back()
            && start + span.length <= offset
        {
            span.is_awaited = false;
            self.leave_to_the_ring((object, start));
        }
    }

    /// Frees the memory of a span that has been read, and that the ring has. The next span can then
    /// use that memory, where new memory would cost a page fault for every 4 KiB.
    fn leave_to_the_ring(&mut self, key: SpanKey) {
        if let Some(span) = self.all.get_mut(&key)
            && !span.is_awaited
            && span.ring_position.is_some()
            && span.in_memory.take().is_some()
        {
            self.memory_bytes -= span.memory_bytes();
        }
    }

    pub fn find(&self, object: usize, offset: u64) -> Whereabouts {
        let Some((start, span)) = self.holding(object, offset) else {
            return Whereabouts::Missing;
        };
        let within = offset - start;
        if let Some(arrived) = &span.in_memory {
            return Whereabouts::InMemory(arrived.piece_from(within));
        }
        if let Some(position) = span.ring_position {
            return Whereabouts::InRing {
                position: position + within,
                length: span.length - within,
            };
        }
        match span.arrival.clone() {
            Some(arrival) => Whereabouts::OnTheirWay { start, arrival },
            None => Whereabouts::Missing,
        }
    }

    fn holding(&self, object: usize, offset: u64) -> Option<(u64, &Span)> {
        let (&(_, start), span) = self.all.range((object, 0)..=(object, offset)).next_back()?;
        if offset < start + span.length {
            Some((start, span))
        } else {
            None
        }
    }

    /// The first part of `range` that no span has.
    pub fn first_gap(&self, object: usize, range: Range<u64>) -> Option<Range<u64>> {
        let mut offset = range.start;
        while offset < range.end {
            let Some((start, span)) = self.holding(object, offset) else {
                let mut later = self.all.range((object, offset)..(object, range.end));
                let end = later.next().map_or(range.end, |((_, start), _)| *start);
                return Some(offset..end);
            };
            offset = start + span.length;
        }
        None
    }

    /// Adds a span that is on its way. No other span may have any of its bytes.
    pub fn expect(&mut self, key: SpanKey, length: u64) -> Arrival {
        let arrival = Arrival::default();
        let span = Span {
            length,
            arrival: Some(arrival.clone()),
            in_memory: None,
            ring_position: None,
            is_awaited: true,
        };
        self.all.insert(key, span);
        arrival
    }

    /// Forgets a span whose fetch has failed.
    pub fn forget(&mut self, key: SpanKey) {
        self.all.remove(&key);
    }

    /// Keeps a span that has arrived in memory, and drops the oldest spans beyond `max_bytes`.
    /// Returns those of them that have yet to be read, and that the ring lacks.
    pub fn keep_in_memory(
        &mut self,
        key: SpanKey,
        arrived: Arrived,
        max_bytes: u64,
    ) -> Vec<ForRing> {
        if let Some(span) = self.all.get_mut(&key) {
            span.arrival = None;
            span.in_memory = Some(arrived);
            self.memory_bytes += span.memory_bytes();
            self.in_memory.push_back(key);
        }
        let mut unread = Vec::new();
        while (self.memory_bytes > max_bytes || self.in_memory.len() > MAX_SPANS_IN_RING)
            && let Some(oldest) = self.in_memory.pop_front()
        {
            if let Some(span) = self.all.get_mut(&oldest)
                && let Some(arrived) = span.in_memory.take()
            {
                self.memory_bytes -= span.memory_bytes();
                if span.is_awaited && span.ring_position.is_none() {
                    unread.push(ForRing {
                        key: oldest,
                        length: span.length,
                        arrived,
                    });
                }
            }
            self.forget_if_nowhere(oldest);
        }
        unread
    }

    /// Notes where the ring has these bytes, and forgets what the ring has overwritten.
    pub fn note_in_ring(&mut self, key: SpanKey, length: u64, position: u64, ring: &Ring) {
        // The span may have left the memory, and another span may have taken its place since.
        let (object, start) = key;
        let range = start..start + length;
        if self.first_gap(object, range.clone()) == Some(range) {
            let span = Span {
                length,
                arrival: None,
                in_memory: None,
                ring_position: None,
                is_awaited: false,
            };
            self.all.insert(key, span);
        }
        if let Some(span) = self.all.get_mut(&key)
            && span.length == length
            && span.arrival.is_none()
        {
            span.ring_position = Some(position);
            self.in_ring.push_back((key, position));
            self.leave_to_the_ring(key);
        }
        while let Some(&(oldest, position)) = self.in_ring.front()
            && (!ring.has(position) || self.in_ring.len() > MAX_SPANS_IN_RING)
        {
            self.in_ring.pop_front();
            if let Some(span) = self.all.get_mut(&oldest) {
                span.ring_position.take_if(|known| *known == position);
            }
            self.forget_if_nowhere(oldest);
        }
    }

    /// Notes that the ring could not give the bytes at this offset.
    pub fn note_not_in_ring(&mut self, object: usize, offset: u64) {
        let Some((start, _)) = self.holding(object, offset) else {
            return;
        };
        if let Some(span) = self.all.get_mut(&(object, start)) {
            span.ring_position = None;
        }
        self.forget_if_nowhere((object, start));
    }

    fn forget_if_nowhere(&mut self, key: SpanKey) {
        if let Some(span) = self.all.get(&key)
            && span.arrival.is_none()
            && span.in_memory.is_none()
            && span.ring_position.is_none()
        {
            self.all.remove(&key);
        }
    }
}
