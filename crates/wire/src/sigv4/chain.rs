//! Signed chunks and trailers. Each signature covers the one before, so none can be dropped, moved
//! or repeated.

use std::sync::Arc;

use aws_lc_rs::hmac;
use s3diode_types::{Digest, Sha256};

use super::{SigningKey, mismatch};
use crate::S3Error;

const TRAILER_SIGNATURE: &str = "x-amz-trailer-signature";

/// The key and the time with which a request was signed. The time is borrowed for the request's
/// head, and owned for its chunks.
#[derive(Clone, Debug)]
pub(super) struct Signer<T> {
    pub key: Arc<SigningKey>,
    pub time: T,
}

impl<T: AsRef<str>> Signer<T> {
    /// Whether `signature` is right for the text that ends in `lines`. It compares in constant
    /// time.
    pub fn signed(&self, algorithm: &str, lines: &[&[u8]], signature: &str) -> bool {
        let Ok(Digest(signature)) = signature.parse() else {
            return false;
        };
        let first_lines = [algorithm, self.time.as_ref(), &self.key.scope].map(str::as_bytes);
        let text = [&first_lines, lines].concat().join(&b'\n');
        hmac::verify(&self.key.hmac, &text, &signature).is_ok()
    }
}

/// Checks the signatures of one body's chunks and trailers, in their order.
#[derive(Clone, Debug)]
pub struct Chain {
    signer: Signer<String>,
    /// The last signature that was checked. At first it is the signature of the request's head.
    previous: String,
    has_trailer: bool,
    /// The signature that the current chunk claims.
    claimed: String,
    /// The hash of the current chunk's data so far.
    hash: Sha256,
}

impl Chain {
    pub(super) fn new(signer: Signer<&str>, seed: &str, has_trailer: bool) -> Self {
        let signer = Signer {
            key: signer.key,
            time: signer.time.to_owned(),
        };
        Self {
            signer,
            previous: seed.to_owned(),
            has_trailer,
            claimed: String::new(),
            hash: Sha256::default(),
        }
    }

    /// Starts a chunk, from the line that gives its size and signature.
    pub(crate) fn begin_chunk(&mut self, line: &str) {
        let (_, signature) = line.split_once(";chunk-signature=").unwrap_or_default();
        signature.clone_into(&mut self.claimed);
    }

    pub(crate) fn update(&mut self, data: &[u8]) {
        self.hash.update(data);
    }

    /// Checks the signature of the chunk whose data has all arrived.
    pub(crate) fn end_chunk(&mut self) -> Result<(), S3Error> {
        let empty = Digest::of(b"").to_hex();
        let data = std::mem::take(&mut self.hash).finish().to_hex();
        let holds = self.signer.signed(
            "AWS4-HMAC-SHA256-PAYLOAD",
            &[self.previous.as_bytes(), &empty, &data],
            &self.claimed,
        );
        self.previous = std::mem::take(&mut self.claimed);
        if holds { Ok(()) } else { Err(mismatch()) }
    }

    /// Checks that there are trailers only if they were announced, and that the last of them signs
    /// the others.
    pub(crate) fn finish(self, trailers: &[(String, String)]) -> Result<(), S3Error> {
        let holds = if self.has_trailer {
            self.signed_trailers(trailers)
        } else {
            trailers.is_empty()
        };
        if holds { Ok(()) } else { Err(mismatch()) }
    }

    fn signed_trailers(&self, trailers: &[(String, String)]) -> bool {
        let Some(((last_name, signature), signed)) = trailers.split_last() else {
            return false;
        };
        if last_name != TRAILER_SIGNATURE {
            return false;
        }
        let text: String = signed
            .iter()
            .map(|(name, value)| format!("{name}:{value}\n"))
            .collect();
        let hash = Digest::of(text.as_bytes()).to_hex();
        let lines = [self.previous.as_bytes(), &hash];
        self.signer
            .signed("AWS4-HMAC-SHA256-TRAILER", &lines, signature)
    }
}
