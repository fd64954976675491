//! A request's body: its framing, and every claim that the headers make about it.

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use http::{HeaderMap, header};
use s3diode_types::{Digest, Md5, Sha256};

use crate::checksum::{HEADER_PREFIX, more_than_one_checksum};
use crate::chunked::Decoder;
use crate::error::invalid;
use crate::headers::{number, text};
use crate::sigv4::Chain;
use crate::{Algorithm, Checksum, Code, Hasher, MAX_PUT_BYTES, S3Error};

/// What the headers say of the body. The default claims nothing.
#[derive(Debug, Default)]
pub struct Payload {
    /// Whether the request has a `Content-Length` or a `Transfer-Encoding`.
    is_framed: bool,
    chunked: bool,
    length: Option<u64>,
    md5: Option<[u8; 16]>,
    sha256: Option<Digest>,
    checksum: Option<Checksum>,
    /// The algorithm of a checksum that is to follow the body as a trailer.
    trailer: Option<Algorithm>,
}

impl Payload {
    pub(crate) fn of(headers: &HeaderMap) -> Result<Self, S3Error> {
        let trailer_name = text(headers, "x-amz-trailer")?;
        let checksum = Checksum::of_headers(headers)?;
        let trailer = match trailer_name {
            Some(name) => Some(algorithm_of_trailer(name)?),
            None => None,
        };
        if checksum.is_some() && trailer.is_some() {
            return Err(more_than_one_checksum());
        }
        Ok(Self {
            checksum,
            trailer,
            ..Self::without_checksum(headers)?
        })
    }

    /// For CompleteMultipartUpload, whose checksum header is about the object and not the body.
    pub(crate) fn without_checksum(headers: &HeaderMap) -> Result<Self, S3Error> {
        let claimed = text(headers, "x-amz-content-sha256")?.unwrap_or("UNSIGNED-PAYLOAD");
        let streaming = claimed.starts_with("STREAMING-");
        let mut sha256 = None;
        if !streaming && claimed != "UNSIGNED-PAYLOAD" {
            let Ok(digest) = claimed.parse() else {
                return Err(invalid("x-amz-content-sha256", "a SHA-256, or unsigned"));
            };
            sha256 = Some(digest);
        }
        let decoded_length = number(headers, "x-amz-decoded-content-length")?;
        let announced = text(headers, "content-encoding")?
            .is_some_and(|codings| codings.contains("aws-chunked"));
        let chunked = streaming
            || (announced && (decoded_length.is_some() || headers.contains_key("x-amz-trailer")));
        let length = if chunked {
            decoded_length
        } else {
            number(headers, "content-length")?
        };
        if length.is_some_and(|length| length > MAX_PUT_BYTES) {
            return Err(too_large());
        }
        let md5 = content_md5(headers)?;
        let is_framed = headers.contains_key(header::CONTENT_LENGTH)
            || headers.contains_key(header::TRANSFER_ENCODING);
        Ok(Self {
            is_framed,
            chunked,
            length,
            md5,
            sha256,
            checksum: None,
            trailer: None,
        })
    }

    /// Refuses an upload that does not say where its body ends. HTTP gives that request an empty
    /// body, so accepting it would store an empty object in place of what the client meant to send.
    pub fn check_framed(&self) -> Result<(), S3Error> {
        if self.is_framed {
            return Ok(());
        }
        Err(Code::MissingContentLength.because("An upload needs a Content-Length header."))
    }

    /// The size of the contents, if the client announced it.
    pub fn length(&self) -> Option<u64> {
        self.length
    }

    /// Starts reading the body. If the client claims no checksum, a checksum of the algorithm
    /// `otherwise` is computed.
    pub fn reader(self, otherwise: Option<Algorithm>) -> PayloadReader {
        let algorithm = self
            .checksum
            .as_ref()
            .map(|checksum| checksum.algorithm)
            .or(self.trailer)
            .or(otherwise);
        PayloadReader {
            decoder: self.chunked.then(Decoder::default),
            size: 0,
            md5: Md5::default(),
            sha256: self.sha256.map(|_| Sha256::default()),
            hasher: algorithm.map(Hasher::new),
            claims: self,
        }
    }
}

fn algorithm_of_trailer(name: &str) -> Result<Algorithm, S3Error> {
    let name = name.trim().to_ascii_lowercase();
    Algorithm::named(name.strip_prefix(HEADER_PREFIX).unwrap_or_default())
}

fn content_md5(headers: &HeaderMap) -> Result<Option<[u8; 16]>, S3Error> {
    let Some(value) = text(headers, "content-md5")? else {
        return Ok(None);
    };
    if let Ok(bytes) = BASE64_STANDARD.decode(value)
        && let Ok(md5) = bytes.try_into()
    {
        return Ok(Some(md5));
    }
    Err(Code::InvalidDigest.because("The Content-MD5 you specified is not valid."))
}

/// Decodes and hashes a body as it streams.
#[derive(Debug)]
pub struct PayloadReader {
    claims: Payload,
    decoder: Option<Decoder>,
    size: u64,
    md5: Md5,
    sha256: Option<Sha256>,
    hasher: Option<Hasher>,
}

/// Proof that a body arrived whole and that every claim about it held.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Verified {
    pub md5: [u8; 16],
    pub checksum: Option<Checksum>,
}

impl PayloadReader {
    /// Requires the body to come in chunks, each signed as `chain` expects.
    pub fn signed_by(&mut self, chain: Chain) {
        self.decoder.get_or_insert_default().chain = Some(chain);
    }

    /// The next piece of contents in `input`, or `None` once `input` is used up.
    pub fn next(&mut self, input: &mut Bytes) -> Result<Option<Bytes>, S3Error> {
        let data = match &mut self.decoder {
            Some(decoder) => decoder.next(input)?,
            None if input.is_empty() => None,
            None => Some(std::mem::take(input)),
        };
        let Some(data) = data else { return Ok(None) };
        self.size += data.len() as u64;
        match self.claims.length {
            Some(length) if self.size > length => return Err(wrong_length()),
            None if self.size > MAX_PUT_BYTES => return Err(too_large()),
            _ => {}
        }
        self.md5.update(&data);
        if let Some(sha256) = &mut self.sha256 {
            sha256.update(&data);
        }
        if let Some(hasher) = &mut self.hasher {
            hasher.update(&data);
        }
        Ok(Some(data))
    }

    /// Checks every claim about the body, once all of it has been read.
    pub fn finish(self) -> Result<Verified, S3Error> {
        let trailers = match self.decoder {
            Some(decoder) => decoder.finish()?,
            None => Vec::new(),
        };
        if self.claims.length.is_some_and(|length| length != self.size) {
            return Err(wrong_length());
        }
        if self.sha256.map(Sha256::finish) != self.claims.sha256 {
            return Err(Code::XAmzContentSHA256Mismatch
                .because("x-amz-content-sha256 does not match the body."));
        }
        let md5 = self.md5.finish();
        if self.claims.md5.is_some_and(|claimed| claimed != md5) {
            return Err(Code::BadDigest
                .because("The Content-MD5 you specified did not match what was received."));
        }
        // A request claims a checksum in a header or in a trailer, never in both.
        let claimed =
            checksum_in_trailers(self.claims.trailer, &trailers)?.or(self.claims.checksum);
        let checksum = self.hasher.map(Hasher::finish);
        match claimed {
            Some(claimed) if Some(&claimed) != checksum.as_ref() => Err(claimed.mismatch()),
            _ => Ok(Verified { md5, checksum }),
        }
    }
}

/// The checksum that followed the body. The trailers have to hold the one that was `announced`, and
/// no other checksum.
fn checksum_in_trailers(
    announced: Option<Algorithm>,
    trailers: &[(String, String)],
) -> Result<Option<Checksum>, S3Error> {
    let mut checksums = trailers
        .iter()
        .filter(|(name, _)| name.starts_with(HEADER_PREFIX));
    let first = checksums.next();
    let is_alone = checksums.next().is_none();
    match (announced, first) {
        (None, None) => Ok(None),
        (Some(algorithm), Some((name, value))) if is_alone && name == algorithm.header() => {
            Ok(Some(Checksum::parse(algorithm, value)?))
        }
        _ => {
            Err(Code::MalformedTrailerError.because("The trailer is not the one in x-amz-trailer."))
        }
    }
}

fn wrong_length() -> S3Error {
    Code::IncompleteBody
        .because("The body does not have the number of bytes that its headers announce.")
}

fn too_large() -> S3Error {
    Code::EntityTooLarge.because("One request carries at most 5 GiB; use a multipart upload.")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(headers: &[(&'static str, &str)], body: &'static str) -> Result<String, Code> {
        let headers = headers
            .iter()
            .map(|(n, v)| (n.parse().unwrap(), v.parse().unwrap()))
            .collect();
        let mut reader = Payload::of(&headers).map_err(|e| e.code)?.reader(None);
        let mut input = Bytes::from(body);
        let mut contents = Vec::new();
        while let Some(data) = reader.next(&mut input).map_err(|e| e.code)? {
            contents.extend_from_slice(&data);
        }
        reader.finish().map_err(|e| e.code)?;
        Ok(String::from_utf8(contents).unwrap())
    }

    #[test]
    fn checks_each_claim_in_a_header() {
        let sha256 = Digest::of(b"123456789").to_string();
        for (name, value, code) in [
            ("content-md5", "JfnnlDI7RTiF9RgfG2JNCw==", Code::BadDigest),
            ("x-amz-checksum-crc32", "y/Q5Jg==", Code::BadDigest),
            (
                "x-amz-content-sha256",
                &sha256,
                Code::XAmzContentSHA256Mismatch,
            ),
            ("content-length", "9", Code::IncompleteBody),
        ] {
            assert_eq!(
                read(&[(name, value)], "123456789").as_deref(),
                Ok("123456789"),
                "{name}"
            );
            assert_eq!(read(&[(name, value)], "12345678"), Err(code), "{name}");
        }
        assert_eq!(
            read(&[("x-amz-checksum-xxhash64", "AAAAAAAAAAA=")], ""),
            Err(Code::InvalidRequest)
        );
        assert_eq!(
            read(&[("content-length", "5368709121")], ""),
            Err(Code::EntityTooLarge)
        );
    }

    #[test]
    fn an_announced_trailer_has_to_arrive_and_hold() {
        let headers = [
            ("x-amz-content-sha256", "STREAMING-UNSIGNED-PAYLOAD-TRAILER"),
            ("x-amz-decoded-content-length", "9"),
            ("x-amz-trailer", "x-amz-checksum-crc32"),
        ];
        let whole = "9\r\n123456789\r\n0\r\nx-amz-checksum-crc32:y/Q5Jg==\r\n\r\n";
        assert_eq!(read(&headers, whole).as_deref(), Ok("123456789"));
        assert_eq!(read(&headers[..2], whole), Err(Code::MalformedTrailerError));
        assert_eq!(
            read(&headers, "9\r\n123456789\r\n0\r\n\r\n"),
            Err(Code::MalformedTrailerError)
        );
        assert_eq!(
            read(
                &headers,
                "9\r\n123456780\r\n0\r\nx-amz-checksum-crc32:y/Q5Jg==\r\n"
            ),
            Err(Code::BadDigest)
        );
        assert_eq!(
            read(&headers, "A\r\n1234567890\r\n"),
            Err(Code::IncompleteBody)
        );
    }
}
