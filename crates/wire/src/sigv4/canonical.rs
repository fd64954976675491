//! The canonical request: the text that a signature is computed over.

use std::borrow::Cow;

use http::HeaderMap;
use http::request::Parts;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');
const RESERVED_IN_PATH: &AsciiSet = &RESERVED.remove(b'/');

/// Decodes `text` and encodes it again, so that exactly the `reserved` characters are escaped.
fn respell<'a>(text: &'a str, reserved: &'static AsciiSet) -> Cow<'a, str> {
    match percent_decode_str(text).into() {
        Cow::Borrowed(bytes) => percent_encode(bytes, reserved).into(),
        Cow::Owned::<[u8]>(bytes) => percent_encode(&bytes, reserved).to_string().into(),
    }
}

/// The canonical form of a path. S3 does not resolve `.`, `..` or `//`.
pub fn path(sent: &str) -> Cow<'_, str> {
    respell(sent, RESERVED_IN_PATH)
}

/// The canonical form of a path for services other than S3, in which `%3A` becomes `%253A`. Clients
/// resolve `.`, `..` and `//` first, so the signature of a path that has those does not match.
pub fn path_encoded_again(sent: &str) -> Cow<'_, str> {
    percent_encode(sent.as_bytes(), RESERVED_IN_PATH).into()
}

/// The canonical request. `signed_headers` is the list of names as the client sent it.
pub fn request(request: &Parts, path: &str, signed_headers: &str, payload: &str) -> Vec<u8> {
    let mut text = Vec::with_capacity(512);
    push_line(&mut text, request.method.as_str());
    push_line(&mut text, path);
    push_query(&mut text, request.uri.query().unwrap_or_default());
    for name in signed_headers.split(';') {
        push_header(&mut text, &request.headers, name);
    }
    push_line(&mut text, "");
    push_line(&mut text, signed_headers);
    text.extend_from_slice(payload.as_bytes());
    text
}

fn push_line(text: &mut Vec<u8>, line: &str) {
    text.extend_from_slice(line.as_bytes());
    text.push(b'\n');
}

/// Adds the line of the sorted parameters, which leaves out the signature itself.
fn push_query(text: &mut Vec<u8>, query: &str) {
    // The router reads a + as a space, so the signature has to as well.
    let query = query.replace('+', "%20");
    let mut pairs = Vec::new();
    for pair in query.split('&').filter(|pair| !pair.is_empty()) {
        let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
        if name != "X-Amz-Signature" {
            pairs.push((respell(name, RESERVED), respell(value, RESERVED)));
        }
    }
    pairs.sort_unstable();
    for (index, (name, value)) in pairs.iter().enumerate() {
        if index > 0 {
            text.push(b'&');
        }
        text.extend_from_slice(name.as_bytes());
        text.push(b'=');
        text.extend_from_slice(value.as_bytes());
    }
    text.push(b'\n');
}

/// Adds the line of one header, with all its values.
fn push_header(text: &mut Vec<u8>, headers: &HeaderMap, name: &str) {
    text.extend_from_slice(name.as_bytes());
    text.push(b':');
    let values = headers.iter().filter(|(found, _)| found.as_str() == name);
    for (index, (_, value)) in values.enumerate() {
        if index > 0 {
            text.push(b',');
        }
        push_words(text, value.as_bytes());
    }
    text.push(b'\n');
}

/// Adds a value without the white space at its ends, and with one space between its words.
fn push_words(text: &mut Vec<u8>, value: &[u8]) {
    let words = value
        .split(u8::is_ascii_whitespace)
        .filter(|word| !word.is_empty());
    for (index, word) in words.enumerate() {
        if index > 0 {
            text.push(b' ');
        }
        text.extend_from_slice(word);
    }
}
