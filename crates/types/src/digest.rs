//! SHA-256, which identifies contents, and MD5, which only spells S3's ETags.

use std::fmt;
use std::io::{self, BufReader, Read};
use std::str::FromStr;

use aws_lc_rs::digest;
use md5::Digest as _;

use crate::{Error, serde_as_text};

/// A SHA-256 value, written as lower-case hex.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest(pub [u8; 32]);

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        let mut hash = Sha256::default();
        hash.update(bytes);
        hash.finish()
    }

    /// The lower-case hex digits, without an allocation.
    pub fn to_hex(self) -> [u8; 64] {
        let mut text = [0; 64];
        text.copy_from_slice(const_hex::Buffer::<32>::new().format(&self.0).as_bytes());
        text
    }

    /// Hashes all that `reader` gives.
    pub fn of_reader(reader: impl Read) -> io::Result<Self> {
        let mut hash = Sha256::default();
        io::copy(&mut BufReader::with_capacity(128 << 10, reader), &mut hash)?;
        Ok(hash.finish())
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(const_hex::Buffer::<32>::new().format(&self.0))
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Digest {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match const_hex::decode_to_array(text) {
            // The length is checked because the decoder also accepts the digits after `0x`.
            Ok(bytes) if text.len() == 64 => Ok(Self(bytes)),
            _ => Err(Error::invalid("a SHA-256 is 64 hex digits")),
        }
    }
}

serde_as_text!(Digest);

/// A digest that people compare and copy, written as `sha256:` and hex. Parsing also accepts the
/// hex digits alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LabelledDigest(pub Digest);

impl fmt::Display for LabelledDigest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "sha256:{}", self.0)
    }
}

impl FromStr for LabelledDigest {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let text = text.trim().to_ascii_lowercase();
        let digits = text.strip_prefix("sha256:").unwrap_or(&text);
        digits
            .parse()
            .map(Self)
            .map_err(|error: Error| error.help("copy the whole digest"))
    }
}

serde_as_text!(LabelledDigest);

/// A SHA-256 in progress.
#[derive(Clone)]
pub struct Sha256(digest::Context);

impl Sha256 {
    pub fn update(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    /// Adds one of several values, with its length, so that no two lists of values give the same
    /// bytes.
    pub fn field(&mut self, bytes: impl AsRef<[u8]>) {
        let bytes = bytes.as_ref();
        self.update(&(bytes.len() as u64).to_be_bytes());
        self.update(bytes);
    }

    pub fn finish(self) -> Digest {
        let mut bytes = [0; 32];
        bytes.copy_from_slice(self.0.finish().as_ref());
        Digest(bytes)
    }
}

impl Default for Sha256 {
    fn default() -> Self {
        Self(digest::Context::new(&digest::SHA256))
    }
}

impl fmt::Debug for Sha256 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Sha256")
    }
}

/// An MD5 in progress.
#[derive(Clone, Debug, Default)]
pub struct Md5(md5::Md5);

impl Md5 {
    pub fn of(bytes: &[u8]) -> [u8; 16] {
        md5::Md5::digest(bytes).into()
    }

    pub fn update(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    pub fn finish(self) -> [u8; 16] {
        self.0.finalize().into()
    }
}

macro_rules! hash_what_is_written {
    ($($type:ty),*) => {$(
        impl io::Write for $type {
            fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
                self.update(bytes);
                Ok(bytes.len())
            }

            fn flush(&mut self) -> io::Result<()> {
                Ok(())
            }
        }
    )*};
}
hash_what_is_written!(Sha256, Md5);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_the_published_vectors() {
        let abc = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
        assert_eq!(Digest::of(b"abc").to_string(), abc);
        assert_eq!(
            Digest::of_reader(&b"abc"[..]).unwrap(),
            abc.parse().unwrap()
        );
        assert_eq!(
            hex::encode(Md5::of(b"abc")),
            "900150983cd24fb0d6963f7d28e17f72"
        );
    }
}
