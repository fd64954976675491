//! Reading objects, and the questions that the outbox records.

use super::fixture::Fixture;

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
