//! The text of a request that a signature is over.

use std::borrow::Cow;

use http::request::Parts;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');
const RESERVED_IN_PATH: &AsciiSet = &RESERVED.remove(b'/');

fn respell<'a>(text: &'a str, reserved: &'static AsciiSet) -> Cow<'a, str> {
    match percent_decode_str(text).into() {
        Cow::Borrowed(bytes) => percent_encode(bytes, reserved).into(),
        Cow::Owned::<[u8]>(bytes) => percent_encode(&bytes, reserved).to_string().into(),
    }
}

/// S3 does not resolve `.`, `..` or `//`.
pub fn path(sent: &str) -> Cow<'_, str> {
    respell(sent, RESERVED_IN_PATH)
}

pub fn request(request: &Parts, path: &str, signed_headers: &str, payload: &str) -> Vec<u8> {
    let mut text = Vec::with_capacity(512);
    let mut add = |pieces: &[&[u8]]| {
        pieces
            .iter()
            .for_each(|piece| text.extend_from_slice(piece))
    };
    add(&[
        request.method.as_str().as_bytes(),
        b"\n",
        path.as_bytes(),
        b"\n",
    ]);

    // The router reads a + as a space, so the signature has to as well.
    let query = request.uri.query().unwrap_or_default().replace('+', "%20");
    let pairs = query
        .split('&')
        .filter(|pair| !pair.is_empty())
        .map(|pair| pair.split_once('=').unwrap_or((pair, "")));
    let pairs = pairs.filter(|(name, _)| *name != "X-Amz-Signature");
    let mut pairs = Vec::from_iter(
        pairs.map(|(name, value)| (respell(name, RESERVED), respell(value, RESERVED))),
    );
    pairs.sort_unstable();
    for (at, (name, value)) in pairs.iter().enumerate() {
        add(&[
            if at > 0 { b"&" } else { b"" },
            name.as_bytes(),
            b"=",
            value.as_bytes(),
        ]);
    }
    add(&[b"\n"]);

    for name in signed_headers.split(';') {
        add(&[name.as_bytes(), b":"]);
        for (at, (_, value)) in request
            .headers
            .iter()
            .filter(|(found, _)| found.as_str() == name)
            .enumerate()
        {
            add(&[if at > 0 { b"," } else { b"" }]);
            let words = value
                .as_bytes()
                .split(u8::is_ascii_whitespace)
                .filter(|word| !word.is_empty());
            words
                .enumerate()
                .for_each(|(at, word)| add(&[if at > 0 { b" " } else { b"" }, word]));
        }
        add(&[b"\n"]);
    }
    add(&[b"\n", signed_headers.as_bytes(), b"\n", payload.as_bytes()]);
    text
}
