//! The latest multipart uploads that a run has completed.
//!
//! A client that misses the answer to CompleteMultipartUpload sends the request again, and S3 then
//! repeats its success. A repeat writes nothing, so it cannot undo a later write or delete.

use std::collections::VecDeque;

use s3diode_types::{Digest, Sha256};
use s3diode_wire::xml::ChosenPart;
use s3diode_wire::{Checksum, Complete, Target, reply};

use crate::response::{self, Response};

/// How many completions a run remembers. Each takes about 200 bytes, whatever the request held.
const MAX_REMEMBERED: usize = 10_000;

/// Identifies a CompleteMultipartUpload by its key, its upload, its parts and its claims about the
/// object. Conditions are left out, since a repeat is not checked against the object that it made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Fingerprint(Digest);

impl Fingerprint {
    pub fn of(target: &Target, complete: &Complete, parts: &[ChosenPart]) -> Self {
        let mut hash = Sha256::default();
        hash.field(target.path());
        hash.field(&complete.upload);
        add_optional(&mut hash, complete.size);
        add_optional(&mut hash, complete.checksum.as_ref());
        for part in parts {
            hash.field(part.number.to_be_bytes());
            hash.field(&part.etag);
            add_optional(&mut hash, part.checksum.as_ref());
        }
        Self(hash.finish())
    }
}

fn add_optional(hash: &mut Sha256, value: Option<impl ToString>) {
    match value {
        Some(value) => hash.field(value.to_string()),
        None => hash.field(""),
    }
}

/// A request that completed an upload, and what its answer said.
#[derive(Debug)]
pub(crate) struct Completion {
    pub request: Fingerprint,
    pub etag: String,
    pub checksum: Option<Checksum>,
}

impl Completion {
    pub fn response(&self, target: &Target) -> Response {
        let document = reply::upload_completed(target, &self.etag, self.checksum.as_ref());
        response::xml(document)
    }
}

/// One run's latest completions, oldest first.
#[derive(Debug, Default)]
pub(crate) struct Completed(VecDeque<Completion>);

impl Completed {
    pub fn remember(&mut self, completion: Completion) {
        if self.0.len() == MAX_REMEMBERED {
            self.0.pop_front();
        }
        self.0.push_back(completion);
    }

    pub fn find(&self, request: Fingerprint) -> Option<&Completion> {
        self.0.iter().rfind(|known| known.request == request)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_latest_completions_are_remembered() {
        let request = |number: usize| Fingerprint(Digest::of(&number.to_be_bytes()));
        let mut completed = Completed::default();
        for number in 0..=MAX_REMEMBERED {
            completed.remember(Completion {
                request: request(number),
                etag: number.to_string(),
                checksum: None,
            });
        }
        assert_eq!(completed.0.len(), MAX_REMEMBERED);
        assert!(completed.find(request(0)).is_none());
        assert_eq!(completed.find(request(1)).unwrap().etag, "1");
    }
}
