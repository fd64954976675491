//! Fuzzes the aws-chunked decoder. The input's first byte chooses the size of the pieces in which
//! the body arrives, and whether a trailer is announced. The rest is the body.

#![no_main]

use bytes::Bytes;
use s3diode_wire::{Operation, S3Error, Target};

fn decode(body: &[u8], piece: usize, with_trailer: bool) -> Result<Vec<u8>, S3Error> {
    let mut request = http::Request::put("/b/k")
        .header("x-amz-content-sha256", "STREAMING-UNSIGNED-PAYLOAD-TRAILER");
    if with_trailer {
        request = request.header("x-amz-trailer", "x-amz-checksum-crc32");
    }
    let (request, ()) = request.body(()).unwrap().into_parts();
    let Operation::PutObject { payload, .. } =
        Operation::of_request(&request, &Target::of_request(&request)?)?
    else {
        unreachable!()
    };
    let mut reader = payload.reader(None);
    let mut contents = Vec::new();
    for piece in body.chunks(piece) {
        let mut piece = Bytes::copy_from_slice(piece);
        while let Some(data) = reader.next(&mut piece)? {
            contents.extend(data);
        }
    }
    reader.finish()?;
    Ok(contents)
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&choice, body)) = input.split_first() else {
        return;
    };
    let piece = usize::from(choice >> 1) + 1;
    let with_trailer = choice & 1 == 1;
    let whole = decode(body, usize::MAX, with_trailer).ok();
    assert_eq!(decode(body, piece, with_trailer).ok(), whole);

    // Properly framed bytes come back as they were, and are refused if the last chunk is missing.
    let mut framed = Vec::new();
    for chunk in body.chunks(piece) {
        framed.extend(format!("{:x};chunk-signature=0\r\n", chunk.len()).bytes());
        framed.extend(chunk);
        framed.extend(b"\r\n");
    }
    assert!(decode(&framed, 7, false).is_err());
    framed.extend(b"0\r\n\r\n");
    assert_eq!(decode(&framed, 7, false).ok().as_deref(), Some(body));
});
