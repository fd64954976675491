//! A request's body: its framing, and every claim that the headers make about it.

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use http::HeaderMap;
use s3diode_types::{Digest, Md5, Sha256};

use crate::checksum::{HEADER_PREFIX, only_one};
use crate::chunked::Decoder;
use crate::headers::{number, text};
use crate::route::invalid;
use crate::sigv4::Chain;
use crate::{Algorithm, Checksum, Code, Hasher, MAX_PUT_BYTES, S3Error};

/// What the headers say of the body. The default claims nothing.
#[derive(Debug, Default)]
pub struct Payload {
    chunked: bool,
    length: Option<u64>,
    md5: Option<[u8; 16]>,
    sha256: Option<Digest>,
    checksum: Option<Checksum>,
    trailer: Option<Algorithm>,
}

impl Payload {
    pub(crate) fn of(headers: &HeaderMap) -> Result<Self, S3Error> {
        let trailer = text(headers, "x-amz-trailer")?.map(|name| {
            Algorithm::named(
                name.trim()
                    .to_ascii_lowercase()
                    .strip_prefix(HEADER_PREFIX)
                    .unwrap_or_default(),
            )
        });
        let (checksum, trailer) = (Checksum::of_headers(headers)?, trailer.transpose()?);
        if checksum.is_some() && trailer.is_some() {
            return Err(only_one());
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
        let sha256 = (!streaming && claimed != "UNSIGNED-PAYLOAD")
            .then(|| {
                claimed
                    .parse()
                    .map_err(|_| invalid("x-amz-content-sha256", "a SHA-256, or unsigned"))
            })
            .transpose()?;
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
        if length > Some(MAX_PUT_BYTES) {
            return Err(too_large());
        }
        let md5 = text(headers, "content-md5")?.map(|value| {
            let bytes = BASE64_STANDARD
                .decode(value)
                .ok()
                .and_then(|bytes| bytes.try_into().ok());
            bytes.ok_or_else(|| {
                Code::InvalidDigest.because("The Content-MD5 you specified is not valid.")
            })
        });
        Ok(Self {
            chunked,
            length,
            md5: md5.transpose()?,
            sha256,
            checksum: None,
            trailer: None,
        })
    }

    /// The size of the contents, if the client announced it.
    pub fn length(&self) -> Option<u64> {
        self.length
    }

    /// Starts reading. If the client claims no checksum, the one of `otherwise` is computed.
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
    /// From here on the chunks have to be signed. Only a body in chunks has a chain.
    pub fn signed_by(&mut self, chain: Chain) {
        self.decoder.get_or_insert_default().chain = Some(chain);
    }

    /// The next piece of contents in `input`, or `None` once `input` is used up.
    pub fn next(&mut self, input: &mut Bytes) -> Result<Option<Bytes>, S3Error> {
        let data = match &mut self.decoder {
            Some(decoder) => decoder.next(input)?,
            None => Some(std::mem::take(input)).filter(|data| !data.is_empty()),
        };
        let Some(data) = data else { return Ok(None) };
        self.size += data.len() as u64;
        if self.size > self.claims.length.unwrap_or(MAX_PUT_BYTES) {
            return Err(if self.claims.length.is_some() {
                wrong_length()
            } else {
                too_large()
            });
        }
        self.md5.update(&data);
        self.sha256.iter_mut().for_each(|hash| hash.update(&data));
        self.hasher.iter_mut().for_each(|hash| hash.update(&data));
        Ok(Some(data))
    }

    pub fn finish(self) -> Result<Verified, S3Error> {
        let trailers = self
            .decoder
            .map(Decoder::finish)
            .transpose()?
            .unwrap_or_default();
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
        let mut sent = trailers
            .iter()
            .filter(|(name, _)| name.starts_with(HEADER_PREFIX));
        let claimed = match (self.claims.trailer, sent.next(), sent.next()) {
            (None, None, _) => self.claims.checksum,
            (Some(kind), Some((name, value)), None) if name == kind.header() => {
                Some(Checksum::parse(kind, value)?)
            }
            _ => {
                return Err(Code::MalformedTrailerError
                    .because("The trailer is not the one in x-amz-trailer."));
            }
        };
        let checksum = self.hasher.map(Hasher::finish);
        match claimed {
            Some(claimed) if Some(&claimed) != checksum.as_ref() => Err(claimed.mismatch()),
            _ => Ok(Verified { md5, checksum }),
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
        let (mut input, mut contents) = (Bytes::from(body), Vec::new());
        while let Some(data) = reader.next(&mut input).map_err(|e| e.code)? {
            contents.extend_from_slice(&data);
        }
        reader
            .finish()
            .map(|_| String::from_utf8(contents).unwrap())
            .map_err(|e| e.code)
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
