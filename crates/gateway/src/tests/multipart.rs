//! Multipart uploads.

use bytes::Bytes;
use http::Request;
use http_body_util::Full;
use s3diode_types::Md5;

use super::fixture::Fixture;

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
