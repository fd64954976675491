//! The input is a request's head: the method, the target, and then one header on each line.

#![no_main]

use s3diode_wire::{Operation, Target};

const SUB_RESOURCES: [&str; 8] = [
    "acl",
    "policy",
    "versions",
    "retention",
    "legal-hold",
    "select",
    "restore",
    "torrent",
];

libfuzzer_sys::fuzz_target!(|head: &[u8]| {
    let mut lines = head.split(|byte| *byte == b'\n');
    let mut request = http::Request::builder().method(lines.next().unwrap_or_default());
    request = request.uri(lines.next().unwrap_or_default());
    for line in lines {
        let colon = line.iter().position(|byte| *byte == b':').unwrap_or(0);
        let (name, value) = line.split_at(colon);
        request = request.header(name, value.get(1..).unwrap_or_default());
    }
    let Ok((request, ())) = request.body(()).map(http::Request::into_parts) else {
        return;
    };
    let Ok(target) = Target::of_request(&request) else {
        return;
    };
    // The scope checks the bucket and the outbox stores the path, so the two must never disagree.
    assert!(!target.bucket().contains('/') && target.key().len() <= 1024);
    assert_eq!(
        target.path(),
        format!("{}/{}", target.bucket(), target.key())
    );

    let Ok(operation) = Operation::of_request(&request, &target) else {
        return;
    };
    let mut names = request
        .uri
        .query()
        .unwrap_or_default()
        .split('&')
        .filter_map(|pair| pair.split('=').next());
    if names.any(|name| SUB_RESOURCES.contains(&name)) {
        assert!(matches!(operation, Operation::Other(_)), "{operation:?}");
    }
    // A condition that the gateway cannot check must never be ignored.
    if matches!(operation, Operation::DeleteObject(_)) {
        assert!(!request.headers.contains_key("x-amz-if-match-size"));
    }
    // The name goes into the journal, so it has to be short.
    assert!(operation.name().len() <= 1024);
});
