//! The gateway's answers, request by request. Real clients exercise it in the end-to-end suite.

use std::collections::BTreeSet;
use std::io::{self, Write};

use http_body_util::{BodyExt, Full, StreamBody};
use proptest::prelude::*;
use s3diode_store::{Cached, Home, ManifestBuilder, OutboxLimits};
use s3diode_types::Md5;

use super::*;

struct Fixture {
    gateway: Gateway,
    runtime: tokio::runtime::Runtime,
    _dir: tempfile::TempDir,
}

struct Answer {
    status: u16,
    headers: http::HeaderMap,
    body: String,
}

impl Answer {
    fn all(&self, element: &str) -> Vec<&str> {
        self.body
            .split(&format!("<{element}>"))
            .skip(1)
            .filter_map(|rest| rest.split('<').next())
            .collect()
    }

    fn error(&self) -> (u16, &str) {
        (
            self.status,
            self.all("Code").first().copied().unwrap_or_default(),
        )
    }
}

impl Fixture {
    /// Each input holds its own key. `b/out/` goes to a bucket, `dir` to a folder, and `b/table/`
    /// is updated.
    fn new<S: AsRef<str>>(inputs: impl IntoIterator<Item = S>) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let cache = Cache::open(&Home {
            state: dir.path().join("state"),
            cache: dir.path().join("cache"),
            cache_size: None,
        })
        .unwrap();
        let freezing = cache.begin_freeze().unwrap();
        let mut manifest = ManifestBuilder::default();
        for key in inputs {
            let key = key.as_ref();
            let mut incoming = freezing.incoming();
            incoming.write_all(key.as_bytes()).unwrap();
            let cached = Cached {
                version_id: None,
                sha256: freezing.keep(incoming).unwrap(),
                etag: "frozen".into(),
                attributes: vec![],
            };
            let index = manifest
                .list(&format!("b/{key}"), key.len() as u64, 1000, "")
                .unwrap();
            manifest.fill(index, cached).unwrap();
        }
        let outputs = [
            "s3://b/out/",
            "s3://b/deep/er/one.csv",
            "s3://dir/",
            "s3://b/table/",
        ]
        .map(|url| Writable {
            url: url.parse().unwrap(),
            is_folder: url == "s3://dir/",
            is_update: url == "s3://b/table/",
        });
        let scope = Scope::new([], outputs.into());
        let outbox = Outbox::create(
            &dir.path().join("outbox"),
            OutboxLimits {
                bytes: 12 << 20,
                objects: 50,
                memory: 256 << 20,
            },
        )
        .unwrap();
        let runtime = tokio::runtime::Builder::new_current_thread()
            .build()
            .unwrap();
        Self {
            gateway: Gateway::new(
                scope,
                manifest.finish().unwrap(),
                cache,
                SystemTime::now(),
                outbox,
            ),
            runtime,
            _dir: dir,
        }
    }

    fn send(&self, line: &str, headers: &[(&str, &str)], body: &str) -> Answer {
        self.send_body(
            line,
            headers,
            Full::new(Bytes::copy_from_slice(body.as_bytes())),
        )
    }

    fn send_body(
        &self,
        line: &str,
        headers: &[(&str, &str)],
        body: impl http_body::Body<Data = Bytes> + Unpin,
    ) -> Answer {
        let (method, uri) = line.split_once(' ').unwrap();
        let mut request = Request::builder().method(method).uri(uri);
        for (name, value) in headers {
            request = request.header(*name, *value);
        }
        request = match body.size_hint().exact() {
            Some(length) => request.header("content-length", length),
            None => request.header("transfer-encoding", "chunked"),
        };
        self.runtime.block_on(async {
            let (head, body) = self
                .gateway
                .answer(request.body(body).unwrap())
                .await
                .into_parts();
            let body = String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap();
            Answer {
                status: head.status.as_u16(),
                headers: head.headers,
                body,
            }
        })
    }

    fn ask(&self, line: &str) -> Answer {
        self.send(line, &[], "")
    }

    fn sealed(&self) -> Vec<String> {
        self.gateway
            .outbox
            .seal()
            .unwrap()
            .objects()
            .iter()
            .map(|object| object.url.to_string())
            .collect()
    }

    /// Uploads the parts, and gives the request line and body that would complete them.
    fn upload(&self, path: &str, parts: &[&str]) -> (String, String) {
        let id = self.ask(&format!("POST {path}?uploads")).all("UploadId")[0].to_owned();
        let mut list = String::new();
        for (number, part) in (1..).zip(parts) {
            let answer = self.send(
                &format!("PUT {path}?uploadId={id}&partNumber={number}"),
                &[],
                part,
            );
            let etag = answer.headers["etag"].to_str().unwrap();
            list += &format!("<Part><PartNumber>{number}</PartNumber><ETag>{etag}</ETag></Part>");
        }
        (
            format!("POST {path}?uploadId={id}"),
            format!("<CompleteMultipartUpload>{list}</CompleteMultipartUpload>"),
        )
    }
}

#[test]
fn reads_with_ranges_and_conditions() {
    let f = Fixture::new(["in/abc"]);
    let whole = f.ask("GET /b/in/abc");
    assert_eq!(
        (whole.status, whole.body.as_str(), &whole.headers["etag"]),
        (200, "in/abc", &"\"frozen\"".parse().unwrap())
    );
    assert_eq!(
        whole.headers["last-modified"],
        "Thu, 01 Jan 1970 00:16:40 GMT"
    );
    let tail = f.send(
        "GET /in/abc",
        &[
            ("host", "b.localhost:1"),
            ("range", "bytes=-2"),
            ("if-match", "\"frozen\""),
        ],
        "",
    );
    assert_eq!((tail.status, tail.body.as_str()), (206, "bc"));
    assert_eq!(tail.headers["content-range"], "bytes 4-5/6");
    assert_eq!(f.ask("HEAD /b/in/abc").headers["content-length"], "6");
    assert_eq!(
        f.send("GET /b/in/abc", &[("range", "bytes=6-")], "")
            .error(),
        (416, "InvalidRange")
    );
    assert_eq!(
        f.send("GET /b/in/abc", &[("if-match", "x")], "").error(),
        (412, "PreconditionFailed")
    );
    assert_eq!(
        f.send("GET /b/in/abc", &[("if-none-match", "frozen")], "")
            .error(),
        (304, "")
    );
    for missing in ["GET /b/in", "GET /b/elsewhere", "GET /b/out/x?tagging"] {
        assert_eq!(f.ask(missing).error(), (404, "NoSuchKey"));
    }
    assert_eq!(f.gateway.denials().count, 0);
}

#[test]
fn denies_and_journals_everything_outside_the_run() {
    let f = Fixture::new(["in/a"]);
    let denied = [
        "PUT /b/in/a",
        "DELETE /b/in/a",
        "PUT /b/outside",
        "PUT /b/out",
        "PUT /b/other/",
        "POST /b/in/a?uploads",
        "PUT /b/deep/er/one.csv2",
        "PUT /b/deep/er/one.csv/x",
        "GET /other/k",
        "PUT /other",
        "GET /other",
        "DELETE /b",
        "PUT /b/out/a?acl",
        "GET /b/in/a?acl",
        "PUT /b?policy",
        "PUT /b/out/a?tagging",
    ];
    for line in denied {
        assert_eq!(
            f.send(line, &[], "x").error(),
            (403, "AccessDenied"),
            "{line}"
        );
    }
    assert_eq!(
        f.send("PUT /b/out/c", &[("x-amz-copy-source", "other/k")], "")
            .error(),
        (403, "AccessDenied")
    );
    let keys = "<Object><Key>in/a</Key></Object><Object><Key>out/a</Key></Object>";
    let both = f.send("POST /b?delete", &[], &format!("<Delete>{keys}</Delete>"));
    assert_eq!(
        (both.error(), both.body.matches("<Deleted>").count()),
        ((200, "AccessDenied"), 1)
    );
    assert_eq!(f.gateway.denials().count, denied.len() as u64 + 2);
    assert_eq!(
        (f.ask("GET /b/in/a").body, f.sealed()),
        ("in/a".into(), vec![])
    );
}

#[test]
fn the_journal_is_bounded() {
    let f = Fixture::new(["in/a"]);
    for number in 0..300 {
        f.ask(&format!("PUT /b/in/{}", number / 2));
    }
    let denials = f.gateway.denials();
    assert_eq!(
        (
            denials.count,
            denials.requests.len(),
            denials.requests[0].count
        ),
        (300, 100, 2)
    );
}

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
fn refuses_keys_that_a_folder_could_not_hold() {
    let f = Fixture::new(["in/a"]);
    for name in [
        "..",
        "../x",
        "a/../../x",
        "%2e%2e%2fx",
        "./x",
        "/etc/x",
        "a//b",
        "/",
        "a%00",
    ] {
        for output in ["/b/out/", "/dir/"] {
            assert_eq!(
                f.ask(&format!("PUT {output}{name}")).error(),
                (400, "InvalidArgument"),
                "{output}{name}"
            );
            assert_eq!(
                f.ask(&format!("POST {output}{name}?uploads")).error(),
                (400, "InvalidArgument")
            );
        }
    }
    for (output, status) in [("/b/out/", 200), ("/dir/", 400)] {
        assert_eq!(f.ask(&format!("PUT {output}a/b")).status, 200);
        for name in ["a", "a/b/c", ".s3diode-x.tmp", &"n".repeat(256)] {
            assert_eq!(
                f.ask(&format!("PUT {output}{name}")).status,
                status,
                "{output}{name}"
            );
        }
    }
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
fn a_multipart_object_has_s3s_etag_and_rules() {
    let f = Fixture::new(["in/a"]);
    let (complete, parts) = f.upload("/b/out/small", &["a", "b"]);
    assert_eq!(
        f.send(&complete, &[], &parts).error(),
        (400, "EntityTooSmall")
    );
    assert_eq!(
        f.send(&complete, &[], &parts.replace(">2<", ">3<")).error(),
        (400, "InvalidPart")
    );

    let first = "x".repeat(5 << 20);
    let (complete, parts) = f.upload("/b/out/k", &[&first, "yz"]);
    assert_eq!(f.ask("GET /b?uploads").all("Key"), ["out/k", "out/small"]);
    assert_eq!(
        f.ask(&complete.replace("POST", "GET")).all("Size"),
        ["5242880", "2"]
    );
    assert_eq!(
        f.send(&complete, &[("x-amz-checksum-crc32", "AAAAAA==")], &parts)
            .error(),
        (400, "BadDigest")
    );
    assert_eq!(f.send(&complete, &[], &parts).status, 200);
    assert_eq!(f.send(&complete, &[], &parts).status, 200);
    assert_eq!(
        f.send(&complete, &[], &parts.replace(">2<", ">3<")).error(),
        (404, "NoSuchUpload")
    );

    let etag = hex::encode(Md5::of(
        &[Md5::of(first.as_bytes()), Md5::of(b"yz")].concat(),
    ));
    let seam = f.send("GET /b/out/k", &[("range", "bytes=5242879-5242880")], "");
    assert_eq!(
        (seam.body.as_str(), seam.headers["etag"].to_str().unwrap()),
        ("xy", format!("\"{etag}-2\"").as_str())
    );
    assert_eq!(f.ask("GET /b/out/k?partNumber=2").body, "yz");
    assert_eq!(f.sealed(), ["s3://b/out/k"]);
}

#[test]
fn a_completion_and_its_repeat_both_succeed_when_they_overlap() {
    let f = Fixture::new(["in/a"]);
    let (line, parts) = f.upload("/b/out/k", &["123456789"]);
    // Checking the claimed checksum yields, so both requests find the upload open.
    let complete = || {
        let request = Request::post(line.strip_prefix("POST ").unwrap())
            .header("x-amz-checksum-crc32", "y/Q5Jg==")
            .header("if-none-match", "*");
        let body = Full::new(Bytes::from(parts.clone()));
        f.gateway.answer(request.body(body).unwrap())
    };
    let both = futures_util::future::join(complete(), complete());
    let (first, repeat) = f.runtime.block_on(both);
    assert_eq!(first.status(), 200);
    assert_eq!(repeat.status(), 200);
    assert_eq!(f.ask("GET /b/out/k").body, "123456789");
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

fn encode(text: &str) -> String {
    text.bytes().map(|byte| format!("%{byte:02X}")).collect()
}

/// The plain definition of a listing: each key with the prefix, cut after the next delimiter.
fn rolled_up<'a>(
    keys: impl Iterator<Item = &'a String>,
    prefix: &str,
    delimiter: &str,
) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    for key in keys {
        let Some(rest) = key.strip_prefix(prefix) else {
            continue;
        };
        let name = match rest.split_once(delimiter) {
            Some((head, _)) if !delimiter.is_empty() => format!("{prefix}{head}{delimiter}"),
            _ => key.clone(),
        };
        names.insert(name);
    }
    names
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 128,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn pages_add_up_to_the_plain_definition_of_a_listing(
        inputs in prop::collection::btree_set("(a|out|z)[ab/\u{d7ff}\u{10ffff}]{0,4}", 0..12),
        written in prop::collection::btree_set("out/[ab]{1,2}(/[ab])?", 0..6),
        prefix in "(|a|out|out/)",
        delimiter in "(|/|/|ab|\u{d7ff}|\u{10ffff})",
        after in "(||a/|out/a)",
        max in 1usize..4,
        v2: bool,
    ) {
        let mut inputs = inputs;
        inputs.retain(|key| !key.starts_with("out/"));
        let f = Fixture::new(&inputs);
        for key in &written {
            assert_eq!(f.ask(&format!("PUT /b/{key}")).status, 200);
        }
        let mut expected = rolled_up(inputs.iter().chain(&written), &prefix, &delimiter);
        expected.retain(|name| *name > after);

        let query = format!("prefix={prefix}&delimiter={}&max-keys={max}", encode(&delimiter));
        let start = if v2 { "list-type=2&start-after" } else { "marker" };
        let mut resume = format!("{start}={}", encode(&after));
        let mut listed = Vec::new();
        loop {
            let page = f.ask(&format!("GET /b?{query}&{resume}"));
            // The first `Prefix` repeats the request's own.
            let prefixes = page.all("Prefix").into_iter().skip(1);
            let names: BTreeSet<_> = page.all("Key").into_iter().chain(prefixes).collect();
            listed.extend(names.iter().map(|name| name.to_string()));
            if page.all("IsTruncated") == ["false"] {
                break;
            }
            prop_assert_eq!(names.len(), max);
            resume = if v2 {
                let token = page.all("NextContinuationToken")[0];
                format!("list-type=2&continuation-token={token}")
            } else {
                let markers = page.all("NextMarker");
                format!("marker={}", encode(markers.first().or(names.last()).unwrap()))
            };
        }
        prop_assert_eq!(listed, expected.into_iter().collect::<Vec<_>>());
    }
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

#[test]
fn only_questions_whose_answer_could_be_false_are_kept() {
    use s3diode_store::Question::{Delete, Folder, Lookup};
    let f = Fixture::new(["in/a"]);
    for line in [
        "GET /b/in/missing",
        "GET /b?list-type=2&prefix=in/",
        "PUT /b/out/own",
        "HEAD /b/out/own",
        "HEAD /b/out/missing",
        "DELETE /b/out/old",
        "HEAD /b/out/old",
        "GET /b?list-type=2&prefix=out/made/&delimiter=/&max-keys=1",
        "PUT /b/out/made/",
        "GET /b?list-type=2&prefix=out/asked/&delimiter=/&max-keys=1",
    ] {
        f.ask(line);
    }
    let expected = [
        Lookup("b/out/missing".into()),
        Delete("b/out/old".into()),
        Folder("b/out/asked/".into(), 1),
    ];
    assert_eq!(f.gateway.outbox.seal().unwrap().asked(), &expected.into());
}
