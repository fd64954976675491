use std::fs;
use std::os::unix::fs::symlink;

use s3diode_types::{Digest, ErrorKind, Result};

use super::*;
use crate::{
    CancellationToken, Contents, Existing, Expected, Fingerprint, FrozenObject, Listed, Upload,
    Visitor, Written,
};

const UNEXPECTED: Result<Written> = Ok(Written::Unexpected { was_retried: false });

#[derive(Default)]
struct Seen {
    objects: Vec<Listed>,
    skipped: Vec<String>,
}

impl Visitor for Seen {
    fn leaves_out(&self, name: &str) -> bool {
        name.starts_with("out/")
    }

    fn object(&mut self, object: Listed) -> Result<()> {
        self.objects.push(object);
        Ok(())
    }

    fn skipped(&mut self, name: &str, _: &'static str) {
        self.skipped.push(name.to_owned());
    }
}

/// `root` is the folder, and `secret/file` lies beside it.
fn fixture() -> (tempfile::TempDir, PathBuf, Folder) {
    let dir = tempfile::tempdir().unwrap();
    let root = dir.path().canonicalize().unwrap().join("root");
    for (name, text) in [
        ("sub/file", "abc"),
        ("out/old", "old"),
        ("../secret/file", "xyz"),
    ] {
        fs::create_dir_all(root.join(name).parent().unwrap()).unwrap();
        fs::write(root.join(name), text).unwrap();
    }
    (dir, root.clone(), Folder::new(root))
}

fn list(folder: &Folder) -> Seen {
    let mut seen = Seen::default();
    folder.list(&mut seen).unwrap();
    seen.objects.sort_by(|a, b| a.name.cmp(&b.name));
    seen.skipped.sort();
    seen
}

fn fingerprint(text: &str) -> Fingerprint {
    Fingerprint {
        size: text.len() as u64,
        sha256: Digest::of(text.as_bytes()),
        content_encoding: None,
    }
}

fn upload(folder: &Folder, name: &str, text: &'static str, expected: Expected) -> Result<Written> {
    let contents = Contents::new(text.as_bytes(), 3, Digest::of(b"new"));
    folder.upload(
        Upload {
            run: "run".parse()?,
            name: name.into(),
            contents,
            content_encoding: None,
            expected,
            turn: CancellationToken::new(),
        },
        &CancellationToken::new(),
    )
}

#[test]
fn only_regular_files_inside_the_folder_are_objects() {
    let (_dir, root, folder) = fixture();
    for (link, target) in [
        ("inside", "sub/file"),
        ("a", "../secret/file"),
        ("b", "../secret"),
        ("c", "sub"),
        ("d", "out/old"),
        ("e", "e"),
    ] {
        symlink(target, root.join(link)).unwrap();
    }
    rustix::fs::mkfifoat(rustix::fs::CWD, root.join("f"), Mode::from(0o600)).unwrap();
    let seen = list(&folder);
    assert_eq!(seen.skipped, ["a", "b", "c", "d", "e", "f"]);
    assert_eq!(
        seen.objects
            .iter()
            .map(|object| &object.name)
            .collect::<Vec<_>>(),
        ["inside", "sub/file"]
    );
    for object in &seen.objects {
        let mut bytes = Vec::new();
        assert_eq!(
            folder.fetch(object, &mut bytes).unwrap().etag,
            "900150983cd24fb0d6963f7d28e17f72"
        );
        assert_eq!(bytes, b"abc");
    }
}

#[test]
fn a_change_after_the_listing_is_noticed() {
    let (_dir, root, folder) = fixture();
    let listed = list(&folder).objects.remove(0);
    fs::write(root.join("sub/file"), "abcd").unwrap();
    let error = folder.fetch(&listed, &mut Vec::new()).unwrap_err();
    assert!(error.message.contains("changed"));
    assert_eq!(error.kind, ErrorKind::Conflict);

    let listed = list(&folder).objects.remove(0);
    let mut bytes = Vec::new();
    fs::remove_dir_all(root.join("sub")).unwrap();
    symlink("../secret", root.join("sub")).unwrap();
    assert!(folder.fetch(&listed, &mut bytes).is_err() && bytes.is_empty());
}

#[test]
fn a_release_never_writes_outside_the_folder() {
    let (_dir, root, folder) = fixture();
    symlink("../secret", root.join("folder-link")).unwrap();
    symlink("../secret/file", root.join("file-link")).unwrap();
    for name in [
        "folder-link/file",
        "../secret/file",
        root.with_file_name("secret/file").to_str().unwrap(),
        "sub",
        "",
    ] {
        assert!(
            upload(&folder, name, "new", Expected::Anything).is_err(),
            "{name}"
        );
    }
    assert_eq!(
        folder.compare("file-link", &fingerprint("xyz")),
        Ok(Existing::Different)
    );
    assert_eq!(
        upload(&folder, "file-link", "new", Expected::Anything),
        Ok(Written::Done)
    );
    assert_eq!(fs::read(root.join("../secret/file")).unwrap(), b"xyz");
}

#[test]
fn only_the_frozen_file_is_replaced_or_deleted() {
    let (_dir, root, folder) = fixture();
    let frozen = |text| {
        Expected::Frozen(FrozenObject {
            etag: String::new(),
            contents: fingerprint(text),
        })
    };
    assert_eq!(
        upload(&folder, "sub/file", "new", frozen("abd")),
        UNEXPECTED
    );
    assert_eq!(
        upload(&folder, "sub/gone", "new", frozen("abc")),
        UNEXPECTED
    );
    assert_eq!(
        upload(&folder, "sub/file", "new", frozen("abc")),
        Ok(Written::Done)
    );
    assert_eq!(folder.delete("sub/file", &fingerprint("abc")), UNEXPECTED);
    assert_eq!(
        folder.delete("sub/file", &fingerprint("new")),
        Ok(Written::Done)
    );
    assert!(root.exists() && !root.join("sub").exists());
}

#[test]
fn nothing_is_replaced_unasked_or_by_a_damaged_copy() {
    let (_dir, root, folder) = fixture();
    assert_eq!(
        upload(&folder, "sub/file", "new", Expected::Nothing),
        UNEXPECTED
    );
    let error = upload(&folder, "sub/file", "nex", Expected::Anything).unwrap_err();
    assert!(error.message.contains("sealed"));
    assert_eq!(error.kind, ErrorKind::Damaged);
    assert_eq!(
        folder.compare("sub/file", &fingerprint("abc")),
        Ok(Existing::Same)
    );
    assert_eq!(fs::read_dir(root.join("sub")).unwrap().count(), 1);
    assert_eq!(
        upload(&folder, "a/b/c", "new", Expected::Nothing),
        Ok(Written::Done)
    );
    assert_eq!(fs::read(root.join("a/b/c")).unwrap(), b"new");
}
