//! Signed chunks and trailers. Each signature covers the one before, so none can be dropped, moved or repeated.

use std::sync::Arc;

use aws_lc_rs::hmac;
use s3diode_types::{Digest, Sha256};

use super::mismatch;
use crate::S3Error;

const TRAILER_SIGNATURE: &str = "x-amz-trailer-signature";

#[derive(Clone, Debug)]
pub(super) struct Signer<T> {
    /// With its scope.
    pub key: Arc<(String, hmac::Key)>,
    pub time: T,
}

impl<T: AsRef<str>> Signer<T> {
    /// Compares in constant time.
    pub fn signed(&self, algorithm: &str, lines: &[&[u8]], signature: &str) -> bool {
        let (scope, key) = &*self.key;
        let text = [
            &[algorithm, self.time.as_ref(), scope].map(str::as_bytes),
            lines,
        ]
        .concat()
        .join(&b'\n');
        signature
            .parse()
            .is_ok_and(|Digest(signature)| hmac::verify(key, &text, &signature).is_ok())
    }
}

#[derive(Clone, Debug)]
pub struct Chain {
    signer: Signer<String>,
    previous: String,
    has_trailer: bool,
    /// Of the chunk that is arriving.
    claimed: String,
    hash: Sha256,
}

impl Chain {
    pub(super) fn new(Signer { key, time }: Signer<&str>, seed: &str, has_trailer: bool) -> Self {
        let signer = Signer {
            key,
            time: time.to_owned(),
        };
        Self {
            signer,
            previous: seed.to_owned(),
            has_trailer,
            claimed: String::new(),
            hash: Sha256::default(),
        }
    }

    /// Takes the line that gives a chunk's size.
    pub(crate) fn begin(&mut self, line: &str) {
        line.split_once(";chunk-signature=")
            .map_or("", |(_, signature)| signature)
            .clone_into(&mut self.claimed);
    }

    pub(crate) fn update(&mut self, data: &[u8]) {
        self.hash.update(data);
    }

    pub(crate) fn end(&mut self) -> Result<(), S3Error> {
        let (empty, data) = (
            Digest::of(b"").to_hex(),
            std::mem::take(&mut self.hash).finish().to_hex(),
        );
        let holds = self.signer.signed(
            "AWS4-HMAC-SHA256-PAYLOAD",
            &[self.previous.as_bytes(), &empty, &data],
            &self.claimed,
        );
        self.previous = std::mem::take(&mut self.claimed);
        if holds { Ok(()) } else { Err(mismatch()) }
    }

    pub(crate) fn finish(self, trailers: &[(String, String)]) -> Result<(), S3Error> {
        let holds = match trailers.split_last() {
            None => !self.has_trailer,
            Some(((name, signature), signed)) => {
                let text = String::from_iter(
                    signed
                        .iter()
                        .map(|(name, value)| format!("{name}:{value}\n")),
                );
                let lines = [
                    self.previous.as_bytes(),
                    &Digest::of(text.as_bytes()).to_hex(),
                ];
                self.has_trailer
                    && name == TRAILER_SIGNATURE
                    && self
                        .signer
                        .signed("AWS4-HMAC-SHA256-TRAILER", &lines, signature)
            }
        };
        if holds { Ok(()) } else { Err(mismatch()) }
    }
}
