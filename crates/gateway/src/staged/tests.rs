//! Many readers at once, with so little memory and ring that both are overwritten all the time.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures_util::future::join_all;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use s3diode_store::{Cache, Home};

use super::*;

const SIZES: [u64; 4] = [1, BLOCK_BYTES, 5 * BLOCK_BYTES + 7, 20 * BLOCK_BYTES];
const MEMORY_BYTES: u32 = 6 * BLOCK_BYTES as u32;

#[derive(Debug)]
struct Source {
    objects: Vec<Bytes>,
}

impl BlockSource for Source {
    fn fetch(&self, blocks: Blocks) -> FetchedBlocks {
        let object = &self.objects[blocks.object];
        let start = (blocks.numbers.start * BLOCK_BYTES) as usize;
        let end = object
            .len()
            .min((blocks.numbers.end * BLOCK_BYTES) as usize);
        let chunks = object[start..end].chunks(50_000);
        let pieces = chunks.map(|chunk| object.slice_ref(chunk)).collect();
        Box::pin(async {
            tokio::task::yield_now().await;
            Ok(pieces)
        })
    }
}

/// No eight bytes of any two objects are the same.
fn objects() -> Vec<Bytes> {
    let mut objects = Vec::new();
    for (position, size) in SIZES.into_iter().enumerate() {
        let words = ((position as u64) << 32..).flat_map(u64::to_le_bytes);
        objects.push(words.take(size as usize).collect());
    }
    objects
}

fn ring(folder: &std::path::Path, bytes: u64) -> Ring {
    let home = Home {
        state: folder.join("state"),
        cache: folder.join("cache"),
        cache_size: None,
    };
    let cache = Cache::open(&home).unwrap();
    let file = cache.reserve_file(bytes, &|| Ok(HashSet::new()), &mut || Ok(()));
    Ring::new(file.unwrap(), bytes)
}

/// Gives zeros, and counts the blocks.
#[derive(Debug)]
struct Counting(Arc<AtomicU64>);

impl BlockSource for Counting {
    fn fetch(&self, blocks: Blocks) -> FetchedBlocks {
        let count = blocks.numbers.end - blocks.numbers.start;
        self.0.fetch_add(count, Ordering::Relaxed);
        let zeros = vec![0; (count * BLOCK_BYTES) as usize];
        Box::pin(async { Ok(vec![zeros.into()]) })
    }
}

#[test]
fn slow_readers_do_not_push_out_each_others_blocks() {
    const BLOCKS: u64 = 400;
    for reader_count in [1, 2, 5] {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .build()
            .unwrap();
        let fetched = Arc::new(AtomicU64::new(0));
        let inputs = Arc::new(StagedInputs::new(StageAccess {
            source: Box::new(Counting(fetched.clone())),
            ring: None,
            memory_bytes: 128 * BLOCK_BYTES as u32,
            runtime: runtime.handle().clone(),
        }));
        let size = BLOCKS * BLOCK_BYTES;
        let mut readers = Vec::new();
        for position in 0..reader_count {
            let object = StagedObject { position, size };
            readers.push(StagedReader::new(inputs.clone(), object, 0..size));
        }
        for _ in 0..BLOCKS {
            for reader in &mut readers {
                let chunk = runtime.block_on(reader.next_chunk(BLOCK_BYTES as usize));
                assert_eq!(chunk.unwrap().len() as u64, BLOCK_BYTES);
                runtime.block_on(tokio::task::yield_now());
            }
        }
        let expected = BLOCKS * reader_count as u64;
        assert_eq!(fetched.load(Ordering::Relaxed), expected);
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 24,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn every_reader_gets_the_bytes_of_its_range(
        ring_blocks in prop::option::of(1..12u64),
        reads in prop::collection::vec((0..SIZES.len(), 0..1_400_000u64, 0..600_000u64), 1..60),
    ) {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let folder = tempfile::tempdir().unwrap();
        let objects = objects();
        let inputs = Arc::new(StagedInputs::new(StageAccess {
            source: Box::new(Source { objects: objects.clone() }),
            ring: ring_blocks.map(|blocks| ring(folder.path(), blocks * BLOCK_BYTES + 100)),
            memory_bytes: MEMORY_BYTES,
            runtime: runtime.handle().clone(),
        }));
        let mut tasks = Vec::new();
        let mut expected = Vec::new();
        for (position, start, length) in reads {
            let size = SIZES[position];
            let start = start % size;
            let object = StagedObject { position, size };
            let reader = StagedReader::new(inputs.clone(), object, start..start + length);
            tasks.push(runtime.spawn(reader.rest()));
            expected.push(objects[position].slice(start as usize..size.min(start + length) as usize));
        }
        for (read, expected) in runtime.block_on(join_all(tasks)).into_iter().zip(expected) {
            prop_assert!(read.unwrap().unwrap() == expected);
        }
        prop_assert!(inputs.failure().is_none());
    }
}
