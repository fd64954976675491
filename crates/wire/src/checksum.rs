//! S3's five additional checksums.

use std::fmt;

use aws_lc_rs::digest;
use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use crc_fast::CrcAlgorithm;
use http::HeaderMap;

use crate::error::invalid;
use crate::headers::text;
use crate::{Code, S3Error};

pub(crate) const HEADER_PREFIX: &str = "x-amz-checksum-";

/// An algorithm that a client can choose for `x-amz-checksum-*`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Algorithm {
    Crc32,
    Crc32c,
    Crc64Nvme,
    Sha1,
    Sha256,
}

impl Algorithm {
    /// The algorithm of this name, in any letter case. An unknown name is refused, since the client
    /// would otherwise believe that its checksum was checked.
    pub fn named(name: &str) -> Result<Self, S3Error> {
        let all = [
            Self::Crc32,
            Self::Crc32c,
            Self::Crc64Nvme,
            Self::Sha1,
            Self::Sha256,
        ];
        for algorithm in all {
            if algorithm.name().eq_ignore_ascii_case(name) {
                return Ok(algorithm);
            }
        }
        Err(Code::InvalidRequest
            .because("The checksum algorithm must be CRC32, CRC32C, CRC64NVME, SHA1 or SHA256."))
    }

    /// The name as S3 spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Crc32 => "CRC32",
            Self::Crc32c => "CRC32C",
            Self::Crc64Nvme => "CRC64NVME",
            Self::Sha1 => "SHA1",
            Self::Sha256 => "SHA256",
        }
    }

    /// The header or trailer that carries a checksum of this algorithm.
    pub fn header(self) -> &'static str {
        match self {
            Self::Crc32 => "x-amz-checksum-crc32",
            Self::Crc32c => "x-amz-checksum-crc32c",
            Self::Crc64Nvme => "x-amz-checksum-crc64nvme",
            Self::Sha1 => "x-amz-checksum-sha1",
            Self::Sha256 => "x-amz-checksum-sha256",
        }
    }

    /// The number of bytes in a checksum.
    fn length(self) -> usize {
        match self {
            Self::Crc32 | Self::Crc32c => 4,
            Self::Crc64Nvme => 8,
            Self::Sha1 => 20,
            Self::Sha256 => 32,
        }
    }
}

/// What the checksum of an object that was uploaded in parts is computed from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChecksumType {
    /// The checksums of the parts.
    Composite,
    /// All the bytes of the object.
    FullObject,
}

impl ChecksumType {
    /// The type that a request names in `x-amz-checksum-type`, if any.
    pub(crate) fn of(headers: &HeaderMap) -> Result<Option<Self>, S3Error> {
        let Some(name) = text(headers, "x-amz-checksum-type")? else {
            return Ok(None);
        };
        for known in [Self::Composite, Self::FullObject] {
            if known.name().eq_ignore_ascii_case(name) {
                return Ok(Some(known));
            }
        }
        Err(invalid("x-amz-checksum-type", "COMPOSITE or FULL_OBJECT"))
    }

    /// The name as S3 spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Composite => "COMPOSITE",
            Self::FullObject => "FULL_OBJECT",
        }
    }
}

/// The checksum that a CreateMultipartUpload asks for its object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UploadChecksum {
    pub algorithm: Algorithm,
    pub kind: ChecksumType,
}

impl UploadChecksum {
    /// Reads the algorithm and the type, and refuses the pairs that S3 does not have.
    pub(crate) fn of(headers: &HeaderMap) -> Result<Option<Self>, S3Error> {
        let wanted = ChecksumType::of(headers)?;
        let Some(name) = text(headers, "x-amz-checksum-algorithm")? else {
            if wanted.is_some() {
                return Err(Code::InvalidRequest
                    .because("x-amz-checksum-type needs x-amz-checksum-algorithm."));
            }
            return Ok(None);
        };
        let algorithm = Algorithm::named(name)?;
        let kind = match algorithm {
            Algorithm::Crc32 | Algorithm::Crc32c => wanted.unwrap_or(ChecksumType::Composite),
            Algorithm::Crc64Nvme => ChecksumType::FullObject,
            Algorithm::Sha1 | Algorithm::Sha256 => ChecksumType::Composite,
        };
        if wanted.is_some_and(|wanted| wanted != kind) {
            return Err(Code::InvalidRequest.because(format!(
                "The {} checksum of an upload in parts can only be {}.",
                algorithm.name(),
                kind.name()
            )));
        }
        Ok(Some(Self { algorithm, kind }))
    }
}

/// A checksum of some bytes or, if it has `parts`, of the checksums of that many parts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Checksum {
    pub algorithm: Algorithm,
    pub value: Vec<u8>,
    pub parts: Option<usize>,
}

impl Checksum {
    /// Parses base64, which for a composite checksum is followed by `-` and the number of parts.
    pub(crate) fn parse(algorithm: Algorithm, text: &str) -> Result<Self, S3Error> {
        let invalid = || {
            Code::InvalidRequest.because(format!("The value of {} is invalid.", algorithm.header()))
        };
        let (value, parts) = match text.split_once('-') {
            Some((value, parts)) => (value, Some(parts.parse().map_err(|_| invalid())?)),
            None => (text, None),
        };
        let value = BASE64_STANDARD.decode(value).map_err(|_| invalid())?;
        if value.len() != algorithm.length() {
            return Err(invalid());
        }
        Ok(Self {
            algorithm,
            value,
            parts,
        })
    }

    /// The checksum that a request's headers claim, if any.
    pub(crate) fn of_headers(headers: &HeaderMap) -> Result<Option<Self>, S3Error> {
        let mut found = None;
        for header in headers.keys().map(http::HeaderName::as_str) {
            let Some(name) = header.strip_prefix(HEADER_PREFIX) else {
                continue;
            };
            // These three headers share the prefix, but carry no checksum.
            if matches!(name, "mode" | "type" | "algorithm") {
                continue;
            }
            let Some(value) = text(headers, header)? else {
                continue;
            };
            let checksum = Self::parse(Algorithm::named(name)?, value)?;
            if found.is_some() {
                return Err(more_than_one_checksum());
            }
            found = Some(checksum);
        }
        Ok(found)
    }

    /// The checksum of the checksums of an upload's parts, if all parts have a checksum of one
    /// algorithm. S3 has no composite checksum for CRC64NVME.
    pub fn composite<'a>(parts: impl IntoIterator<Item = Option<&'a Checksum>>) -> Option<Self> {
        let parts: Vec<_> = parts.into_iter().collect::<Option<_>>()?;
        let algorithm = parts.first()?.algorithm;
        if algorithm == Algorithm::Crc64Nvme || parts.iter().any(|part| part.algorithm != algorithm)
        {
            return None;
        }
        let mut hasher = Hasher::new(algorithm);
        for part in &parts {
            hasher.update(&part.value);
        }
        Some(Self {
            parts: Some(parts.len()),
            ..hasher.finish()
        })
    }

    /// The CRC of this checksum's bytes followed by the `next_size` bytes of `next`. It is `None`
    /// unless both are CRCs of one algorithm, since only those can be joined without the bytes.
    pub fn followed_by(&self, next: &Self, next_size: u64) -> Option<Self> {
        if self.algorithm != next.algorithm || self.parts.is_some() || next.parts.is_some() {
            return None;
        }
        let crc = match self.algorithm {
            Algorithm::Crc32 => CrcAlgorithm::Crc32IsoHdlc,
            Algorithm::Crc32c => CrcAlgorithm::Crc32Iscsi,
            Algorithm::Crc64Nvme => CrcAlgorithm::Crc64Nvme,
            Algorithm::Sha1 | Algorithm::Sha256 => return None,
        };
        let joined = crc_fast::checksum_combine(crc, self.as_crc(), next.as_crc(), next_size);
        Some(Self {
            algorithm: self.algorithm,
            value: crc_bytes(self.algorithm, joined),
            parts: None,
        })
    }

    /// The value of a CRC as a number.
    fn as_crc(&self) -> u64 {
        let mut crc = 0;
        for byte in &self.value {
            crc = (crc << 8) | u64::from(*byte);
        }
        crc
    }

    pub fn kind(&self) -> ChecksumType {
        if self.parts.is_some() {
            ChecksumType::Composite
        } else {
            ChecksumType::FullObject
        }
    }

    /// The error for a client that claimed this checksum wrongly.
    pub fn mismatch(&self) -> S3Error {
        let name = self.algorithm.name();
        Code::BadDigest.because(format!(
            "The {name} you specified did not match the calculated checksum."
        ))
    }
}

/// Every CRC comes as 64 bits, of which a shorter one fills the low end.
fn crc_bytes(algorithm: Algorithm, crc: u64) -> Vec<u8> {
    let bytes = crc.to_be_bytes();
    bytes[bytes.len() - algorithm.length()..].to_vec()
}

pub(crate) fn more_than_one_checksum() -> S3Error {
    Code::InvalidRequest.because("A request has at most one x-amz-checksum- header or trailer.")
}

impl fmt::Display for Checksum {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&BASE64_STANDARD.encode(&self.value))?;
        if let Some(parts) = self.parts {
            write!(f, "-{parts}")?;
        }
        Ok(())
    }
}

/// A checksum in progress.
pub struct Hasher {
    algorithm: Algorithm,
    state: State,
}

enum State {
    Crc(Box<crc_fast::Digest>),
    Sha(Box<digest::Context>),
}

impl Hasher {
    pub fn new(algorithm: Algorithm) -> Self {
        let state = match algorithm {
            Algorithm::Crc32 => {
                State::Crc(crc_fast::Digest::new(CrcAlgorithm::Crc32IsoHdlc).into())
            }
            Algorithm::Crc32c => State::Crc(crc_fast::Digest::new(CrcAlgorithm::Crc32Iscsi).into()),
            Algorithm::Crc64Nvme => {
                State::Crc(crc_fast::Digest::new(CrcAlgorithm::Crc64Nvme).into())
            }
            Algorithm::Sha1 => {
                State::Sha(digest::Context::new(&digest::SHA1_FOR_LEGACY_USE_ONLY).into())
            }
            Algorithm::Sha256 => State::Sha(digest::Context::new(&digest::SHA256).into()),
        };
        Self { algorithm, state }
    }

    pub fn update(&mut self, bytes: &[u8]) {
        match &mut self.state {
            State::Crc(crc) => crc.update(bytes),
            State::Sha(sha) => sha.update(bytes),
        }
    }

    pub fn finish(self) -> Checksum {
        let value = match self.state {
            State::Crc(crc) => crc_bytes(self.algorithm, crc.finalize()),
            State::Sha(sha) => sha.finish().as_ref().to_vec(),
        };
        Checksum {
            algorithm: self.algorithm,
            value,
            parts: None,
        }
    }
}

impl fmt::Debug for Hasher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.algorithm.name())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn joined_crcs_are_the_crc_of_the_joined_bytes() {
        let of = |algorithm, bytes: &[u8]| {
            let mut hasher = Hasher::new(algorithm);
            hasher.update(bytes);
            hasher.finish()
        };
        let whole = b"123456789";
        for algorithm in [Algorithm::Crc32, Algorithm::Crc32c, Algorithm::Crc64Nvme] {
            for cut in 0..=whole.len() {
                let (head, tail) = whole.split_at(cut);
                let joined =
                    of(algorithm, head).followed_by(&of(algorithm, tail), tail.len() as u64);
                assert_eq!(joined, Some(of(algorithm, whole)), "{algorithm:?} at {cut}");
            }
        }
        let sha1 = of(Algorithm::Sha1, whole);
        assert_eq!(sha1.followed_by(&sha1, 9), None);
        assert_eq!(of(Algorithm::Crc32, whole).followed_by(&sha1, 9), None);
    }

    #[test]
    fn matches_the_standard_check_values() {
        for (name, check) in [
            ("crc32", "cbf43926"),
            ("CRC32C", "e3069283"),
            ("crc64nvme", "ae8b14860a799888"),
            ("sha1", "f7c3bc1d808e04732adf679965ccc34ca7ae3441"),
            (
                "sha256",
                "15e2b0d3c33891ebb0f1ef609ec419420c20e320ce94c65fbc8c3312448eb225",
            ),
        ] {
            let mut hasher = Hasher::new(Algorithm::named(name).unwrap());
            hasher.update(b"1234");
            hasher.update(b"56789");
            let checksum = hasher.finish();
            assert_eq!(hex::encode(&checksum.value), check);
            assert_eq!(
                Checksum::parse(checksum.algorithm, &checksum.to_string()),
                Ok(checksum)
            );
        }
    }
}
