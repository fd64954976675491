//! The input is an object's size, and a Range header without its unit.

#![no_main]

use s3diode_wire::ByteRange;

libfuzzer_sys::fuzz_target!(|input: (u64, &str)| {
    let (size, text) = input;
    let Some(range) = ByteRange::parse(&format!("bytes={text}")) else {
        return;
    };
    // RFC 9110, section 14.1.2, in numbers that cannot overflow.
    let whole = i128::from(size);
    let (start, end) = match range {
        ByteRange::Between(first, last) => (first.into(), whole.min(i128::from(last) + 1)),
        ByteRange::From(first) => (first.into(), whole),
        ByteRange::Last(count) => ((whole - i128::from(count)).max(0), whole),
    };
    let found = range
        .within(size)
        .ok()
        .map(|found| (found.start.into(), found.end.into()));
    assert_eq!(found, (start < end).then_some((start, end)));
});
