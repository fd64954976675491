//! The input is a size in which to deliver an aws-chunked body, and then the body.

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
    let (mut reader, mut contents) = (payload.reader(None), Vec::new());
    for piece in body.chunks(piece) {
        let mut piece = Bytes::copy_from_slice(piece);
        while let Some(data) = reader.next(&mut piece)? {
            contents.extend(data);
        }
    }
    reader.finish().map(|_| contents)
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&choice, body)) = input.split_first() else {
        return;
    };
    let (piece, with_trailer) = (usize::from(choice >> 1) + 1, choice & 1 == 1);
    let whole = decode(body, usize::MAX, with_trailer).ok();
    assert_eq!(decode(body, piece, with_trailer).ok(), whole);

    // Any bytes, framed properly, come back as they were, and not if the end is cut off.
    let mut framed = Vec::new();
    for chunk in body.chunks(piece) {
        framed.extend(
            [
                format!("{:x};chunk-signature=0\r\n", chunk.len()).as_bytes(),
                chunk,
                b"\r\n",
            ]
            .concat(),
        );
    }
    assert!(decode(&framed, 7, false).is_err());
    framed.extend(b"0\r\n\r\n");
    assert_eq!(decode(&framed, 7, false).ok().as_deref(), Some(body));
});
