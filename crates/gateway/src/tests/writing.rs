//! Writing, copying and deleting objects.

use std::io;

use bytes::Bytes;
use http_body_util::StreamBody;

use super::fixture::Fixture;

#[test]
fn markers_are_listed_but_never_sealed() {
    let f = Fixture::new(["deep/"]);
    for path in [
        "/b/out/",
        "/b/out/t/",
        "/b/deep/",
        "/b/deep/er/",
        "/b/deep/er/one.csv",
    ] {
        assert_eq!(f.ask(&format!("PUT {path}")).status, 200, "{path}");
    }
    assert_eq!(
        f.send("PUT /b/deep/er/", &[], "payload").error(),
        (400, "InvalidArgument")
    );
    assert_eq!(
        f.ask("GET /b").all("Key"),
        ["deep/", "deep/er/", "deep/er/one.csv", "out/", "out/t/"]
    );
    assert_eq!(f.sealed(), ["s3://b/deep/er/one.csv"]);
}

#[test]
fn a_cut_or_corrupt_upload_changes_nothing() {
    let f = Fixture::new(["in/a"]);
    f.send("PUT /b/out/old", &[], "kept");
    for path in ["PUT /b/out/old", "PUT /b/out/new"] {
        let frames = [
            Ok(http_body::Frame::data(Bytes::from("half"))),
            Err(io::Error::other("reset")),
        ];
        assert_eq!(
            f.send_body(
                path,
                &[],
                StreamBody::new(futures_util::stream::iter(frames))
            )
            .error(),
            (400, "IncompleteBody")
        );
        assert_eq!(
            f.send(path, &[("x-amz-checksum-crc32", "AAAAAA==")], "x")
                .error(),
            (400, "BadDigest")
        );
    }
    assert_eq!(
        (f.ask("GET /b/out/old").body, f.sealed()),
        ("kept".into(), vec!["s3://b/out/old".into()])
    );
}

#[test]
fn writes_are_conditional() {
    let f = Fixture::new(["in/a"]);
    let absent = [("if-none-match", "*")];
    assert_eq!(
        f.send("PUT /b/out/k", &[("if-match", "e")], "").error(),
        (404, "NoSuchKey")
    );
    let etag = f.send("PUT /b/out/k", &absent, "abc").headers["etag"]
        .to_str()
        .unwrap()
        .to_owned();
    assert_eq!(etag, "\"900150983cd24fb0d6963f7d28e17f72\"");
    let (complete, parts) = f.upload("/b/out/k", &["part"]);
    assert_eq!(f.send("PUT /b/out/k", &absent, "").status, 412);
    assert_eq!(
        f.send(
            "PUT /b/out/k",
            &[absent[0], ("x-amz-copy-source", "b/in/a")],
            ""
        )
        .status,
        412
    );
    assert_eq!(f.send(&complete, &absent, &parts).status, 412);
    assert_eq!(
        f.send("DELETE /b/out/k", &[("if-match", "other")], "")
            .status,
        412
    );
    assert_eq!(
        f.send(&complete, &[("if-match", &etag)], &parts).status,
        200
    );
    assert_eq!(f.ask("GET /b/out/k").body, "part");
}

#[test]
fn copies_and_parts_count_against_the_quota() {
    let f = Fixture::new(["in/a"]);
    let big = "x".repeat(5 << 20);
    f.send("PUT /b/out/a", &[], &big);
    let (complete, _) = f.upload("/b/out/open", &[&big]);
    let copy = || f.send("PUT /b/out/b", &[("x-amz-copy-source", "b/out/a")], "");
    assert_eq!(copy().error(), (403, "QuotaExceeded"));
    assert!(
        f.gateway.denials().requests[0]
            .reason
            .contains("12 MiB by --max-outbox-size")
    );
    assert_eq!(f.ask(&complete.replace("POST", "DELETE")).status, 204);
    assert_eq!(copy().status, 200);
}

#[test]
fn an_updated_place_shows_the_frozen_objects_with_the_changes_over_them() {
    let f = Fixture::new(["in/a", "table/a", "table/b", "table/d/c"]);
    assert_eq!(
        f.send("PUT /b/table/a", &[("if-none-match", "*")], "new")
            .status,
        412
    );
    assert_eq!(
        f.send("PUT /b/table/a", &[("if-match", "\"frozen\"")], "new")
            .status,
        200
    );
    assert_eq!(f.ask("DELETE /b/table/d/c").status, 204);
    assert_eq!(f.ask("DELETE /b/in/a").status, 403);
    assert_eq!(
        (
            f.ask("GET /b/table/a").body.as_str(),
            f.ask("GET /b/table/d/c").status
        ),
        ("new", 404)
    );
    let page = f.ask("GET /b?list-type=2&prefix=table/&delimiter=/");
    assert_eq!(page.all("Key"), ["table/a", "table/b"]);
    assert!(page.all("CommonPrefixes").is_empty());

    // Deleting a replacement deletes the frozen object too.
    f.ask("DELETE /b/table/a");
    let sealed = f.gateway.outbox.seal().unwrap();
    assert!(sealed.objects().is_empty());
    assert_eq!(
        sealed.deleted().iter().collect::<Vec<_>>(),
        ["b/table/a", "b/table/d/c"]
    );
}
