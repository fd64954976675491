//! What a run may not touch, and the journal of what it has tried.

use super::fixture::Fixture;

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
