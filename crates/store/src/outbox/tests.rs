use std::fs;
use std::io::{Read, Write};
use std::sync::Arc;

use s3diode_types::{Digest, Md5};

use super::*;
use crate::files;

struct Fixture {
    dir: tempfile::TempDir,
    outbox: Outbox,
}

impl Fixture {
    fn new(bytes: u64, objects: u64) -> Self {
        let dir = tempfile::tempdir().unwrap();
        Self {
            outbox: Outbox::create(
                dir.path(),
                OutboxLimits {
                    bytes,
                    objects,
                    memory: 256 << 20,
                },
            )
            .unwrap(),
            dir,
        }
    }

    fn put(&self, path: &str, parts: &[&str]) -> Result<(), Refusal> {
        let mut blobs = Vec::new();
        for part in parts {
            let mut new_blob = self.outbox.begin_blob(None)?;
            new_blob.write(part.as_bytes())?;
            blobs.push(new_blob.finish(Md5::of(part.as_bytes())));
        }
        let charge = self.outbox.charge(path, &vec![])?;
        let object = Object {
            parts: blobs,
            etag: "e".into(),
            modified: 0,
            attributes: vec![],
            checksum: vec![],
            origin: Origin::Request,
            charge,
        };
        self.outbox.write().set(path, Some(Arc::new(object)))
    }

    fn blob_count(&self) -> usize {
        files::children(&blob::folder(self.dir.path()))
            .unwrap()
            .len()
    }
}

fn contents(sealed: &SealedOutbox) -> Vec<String> {
    let describe = |object: &SealedObject| {
        let mut text = String::new();
        sealed.read(object).read_to_string(&mut text).unwrap();
        assert_eq!(
            (object.size, object.sha256),
            (text.len() as u64, Digest::of(text.as_bytes()))
        );
        format!("{}={text}", object.url)
    };
    sealed.objects().iter().map(describe).collect()
}

#[test]
fn the_seal_holds_the_last_state_without_markers() {
    let f = Fixture::new(100, 10);
    for (path, parts) in [
        ("b/z", &["old"][..]),
        ("b/z", &["ne", "", "w"]),
        ("b/d/", &[]),
        ("b/t", &["t"]),
        ("b/e", &[""]),
    ] {
        f.put(path, parts).unwrap();
    }
    f.outbox.write().set("b/t", None).unwrap();
    assert_eq!(
        contents(&f.outbox.seal().unwrap()),
        ["s3://b/e=", "s3://b/z=new"]
    );
    assert!(matches!(f.put("b/late", &["x"]), Err(Refusal::Closed)));
    assert!(matches!(f.put("b/late/", &[]), Err(Refusal::Closed)));
    assert_eq!(f.blob_count(), 2);
    drop(f.outbox);
    assert_eq!(
        contents(&SealedOutbox::open(f.dir.path()).unwrap().unwrap()),
        ["s3://b/e=", "s3://b/z=new"]
    );
}

#[test]
fn a_dead_process_loses_no_acknowledged_write() {
    let f = Fixture::new(100, 10);
    f.put("b/kept", &["kept"]).unwrap();
    f.put("b/torn", &["torn"]).unwrap();
    let mut unfinished = f.outbox.begin_blob(None).unwrap();
    unfinished.write(b"half").unwrap();
    std::mem::forget(unfinished);
    fs::write(blob::folder(f.dir.path()).join("1"), [0; 4]).unwrap();
    let mut log = fs::OpenOptions::new()
        .append(true)
        .open(log::path(f.dir.path()))
        .unwrap();
    log.write_all(br#"{"path":"b/kept","par"#).unwrap();

    let sealed = SealedOutbox::recover(f.dir.path()).unwrap();
    assert_eq!(contents(&sealed), ["s3://b/kept=kept"]);
    assert_eq!(sealed.damaged(), 1);
    assert_eq!(f.blob_count(), 1);
}

#[test]
fn the_quota_counts_what_is_on_disk_until_it_is_gone() {
    let f = Fixture::new(10, 2);
    f.put("b/a", &["123456"]).unwrap();
    assert!(matches!(
        f.outbox.begin_blob(Some(5)),
        Err(Refusal::Bytes(10))
    ));
    assert!(matches!(
        f.put("b/b", &["123", "45"]),
        Err(Refusal::Bytes(10))
    ));

    let reader = f.outbox.read(|changes| changes.objects["b/a"].clone());
    f.outbox.write().set("b/a", None).unwrap();
    assert!(matches!(f.put("b/b", &["12345"]), Err(Refusal::Bytes(10))));
    drop(reader);
    assert_eq!(f.blob_count(), 0);

    for path in ["b/b", "b/c", "b/c", "b/marker/"] {
        f.put(path, &[""]).unwrap();
    }
    assert!(matches!(f.put("b/d", &[""]), Err(Refusal::Objects(2))));
}

#[test]
fn names_cannot_take_unbounded_memory() {
    let f = Fixture::new(0, 0);
    let attributes = vec![("a".to_owned(), "v".repeat(1 << 20))];
    let charges: Vec<_> = (0..1000)
        .map_while(|_| f.outbox.charge("b/k", &attributes).ok())
        .collect();
    assert_eq!(charges.len(), 255);
    drop(charges);
    assert!(f.outbox.charge("b/k", &attributes).is_ok());
}

#[test]
fn the_log_does_not_grow_with_overwrites() {
    let f = Fixture::new(100, 10);
    f.put("b/first", &["1"]).unwrap();
    for _ in 0..25_000 {
        f.put("b/k", &[]).unwrap();
    }
    f.put("b/last", &["2"]).unwrap();
    assert!(
        fs::read_to_string(log::path(f.dir.path()))
            .unwrap()
            .lines()
            .count()
            < 11_000
    );
    assert_eq!(
        contents(&f.outbox.seal().unwrap()),
        ["s3://b/first=1", "s3://b/k=", "s3://b/last=2"]
    );
}

#[test]
fn reads_any_range_across_parts() {
    let f = Fixture::new(100, 10);
    f.put("b/k", &["012", "", "3", "456"]).unwrap();
    let object = f.outbox.read(|changes| changes.objects["b/k"].clone());
    for start in 0..7 {
        for end in start..=7 {
            let mut reader =
                ExtentReader::new(object.parts.iter().map(|part| part.extent()), start..end);
            assert_eq!(
                reader.next_chunk(99).unwrap(),
                b"0123456"[start as usize..end as usize]
            );
        }
    }
}
