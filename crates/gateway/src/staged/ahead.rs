//! Reading ahead for code that goes through an input in order, in many small reads.

use std::collections::VecDeque;
use std::ops::Range;

/// How many sequences of reads are followed at once.
const MAX_SEQUENCES: usize = 64;

/// Reads of one input, each of which began near the end of the reads before it.
#[derive(Debug)]
struct Sequence {
    object: usize,
    end: u64,
    /// How many bytes those reads have asked for.
    asked_bytes: u64,
    /// Where the reading ahead has got to.
    ahead_end: u64,
}

/// The sequences that were continued last, the latest first.
#[derive(Debug, Default)]
pub(super) struct Sequences(VecDeque<Sequence>);

impl Sequences {
    /// Takes note of a read, and returns what to fetch beyond it, which may pass the input's end.
    ///
    /// That is never more than the earlier reads of the sequence have asked for. So a single read
    /// causes no reading ahead, and a sequence at most doubles the bytes that are fetched.
    pub fn note(&mut self, object: usize, read: &Range<u64>, max_bytes: u64) -> Option<Range<u64>> {
        let length = read.end - read.start;
        // Reads from several threads can come a little out of order.
        let continues = |known: &Sequence| {
            known.object == object && known.end.abs_diff(read.start) <= length.min(max_bytes)
        };
        let position = self.0.iter().position(continues);
        let earlier = position.and_then(|position| self.0.remove(position));
        let mut sequence = earlier.unwrap_or(Sequence {
            object,
            end: read.end,
            asked_bytes: 0,
            ahead_end: 0,
        });
        let window = sequence.asked_bytes.min(max_bytes);
        sequence.asked_bytes = sequence.asked_bytes.saturating_add(length);
        sequence.end = sequence.end.max(read.end);

        let mut ahead = None;
        // Waiting until half of the window is used up makes the requests few and large.
        if window > 0 && sequence.ahead_end < sequence.end + window / 2 {
            let start = sequence.ahead_end.max(sequence.end);
            sequence.ahead_end = sequence.end + window;
            ahead = Some(start..sequence.ahead_end);
        }
        self.0.push_front(sequence);
        self.0.truncate(MAX_SEQUENCES);
        ahead
    }
}
