//! Tests of the cache as a freeze uses it, and helpers for the tests of its parts.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::Write;

use s3diode_types::{Digest, ErrorKind, Result};

use super::{Cache, Pin};
use crate::home::Home;
use crate::manifest::{Cached, ManifestBuilder};

pub fn cache() -> (tempfile::TempDir, Cache) {
    let dir = tempfile::tempdir().unwrap();
    let cache = Cache::open(&Home {
        state: dir.path().join("state"),
        cache: dir.path().join("cache"),
        cache_size: None,
    })
    .unwrap();
    (dir, cache)
}

pub fn none_kept() -> Result<HashSet<Digest>> {
    Ok(HashSet::new())
}

/// Freezes one object whose origin is the digest of its contents.
pub fn freeze(cache: &Cache, contents: &str) -> Pin {
    let freezing = cache.begin_freeze().unwrap();
    let mut incoming = freezing.incoming();
    incoming.write_all(contents.as_bytes()).unwrap();
    let cached = Cached {
        sha256: freezing.keep(incoming).unwrap(),
        etag: "e".into(),
        attributes: vec![],
        version_id: None,
    };
    freezing
        .remember(cached.sha256, contents.len() as u64, &cached)
        .unwrap();
    let mut builder = ManifestBuilder::default();
    let index = builder.list("b/k", contents.len() as u64, 0, "e").unwrap();
    builder.fill(index, cached).unwrap();
    freezing
        .pin(builder.digests().contents, &builder.finish().unwrap())
        .unwrap()
}

pub fn has(cache: &Cache, contents: &str) -> bool {
    cache
        .begin_freeze()
        .unwrap()
        .recall(Digest::of(contents.as_bytes()), contents.len() as u64)
        .is_some()
}

#[test]
fn an_object_that_was_written_to_is_not_trusted() {
    let (_dir, cache) = cache();
    freeze(&cache, "abc");
    assert!(has(&cache, "abc"));
    fs::write(cache.object_path(Digest::of(b"abc")), "abd").unwrap();
    assert!(!has(&cache, "abc"));
    freeze(&cache, "abc");
    assert_eq!(
        fs::read(cache.object_path(Digest::of(b"abc"))).unwrap(),
        b"abc"
    );
}

#[test]
fn a_change_that_keeps_the_size_and_the_time_is_noticed() {
    let (_dir, cache) = cache();
    freeze(&cache, "whole");
    freeze(&cache, "torn");
    let path = cache.object_path(Digest::of(b"torn"));
    let time = path.metadata().unwrap().modified().unwrap();
    let torn = File::create(path).unwrap();
    torn.set_len(4).unwrap();
    torn.set_modified(time).unwrap();
    assert!(has(&cache, "whole"));
    assert!(!has(&cache, "torn"));
}

#[test]
fn refuses_more_than_the_disk_holds() {
    let (_dir, cache) = cache();
    let freezing = cache.begin_freeze().unwrap();
    assert_eq!(freezing.check_room([1].into_iter()), Ok(()));
    let error = freezing.check_room([u64::MAX].into_iter()).unwrap_err();
    assert!(error.message.contains("disk space"));
    assert_eq!(error.kind, ErrorKind::Limit);
}
