//! The digests that identify a freeze.

use s3diode_types::{Digest, S3Url, Sha256};

use super::{Input, ManifestBuilder};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Digests {
    /// Covers the objects' names and contents.
    pub contents: Digest,
    /// Covers their sizes, times, ETags and metadata.
    details: Digest,
}

impl Digests {
    /// The digest of all that the code can see. `urls` are the inputs as the code sees them, in order.
    pub fn of_view<'a>(&self, urls: impl IntoIterator<Item = &'a S3Url>) -> Digest {
        let mut view = Sha256::default();
        view.field(self.contents.0);
        view.field(self.details.0);
        for url in urls {
            view.field(url.path());
        }
        view.finish()
    }
}

impl ManifestBuilder {
    /// The digests of the manifest that [`Self::finish`] will return.
    pub fn digests(&self) -> Digests {
        let mut contents = Sha256::default();
        let mut details = Sha256::default();
        // Hashing a whole object at once is several times as fast as hashing each of its fields.
        let mut bytes = Vec::new();
        for input in self.sorted() {
            bytes.clear();
            push(&mut bytes, input.path);
            bytes.extend_from_slice(&input.sha256.0);
            contents.update(&bytes);
            bytes.clear();
            push_details(&mut bytes, &input);
            details.update(&bytes);
        }
        Digests {
            contents: contents.finish(),
            details: details.finish(),
        }
    }
}

fn push_details(bytes: &mut Vec<u8>, input: &Input<'_>) {
    bytes.extend_from_slice(&input.size.to_be_bytes());
    bytes.extend_from_slice(&input.modified.to_be_bytes());
    push(bytes, input.etag);
    let mut attributes = Vec::from_iter(input.attributes);
    attributes.sort_unstable();
    bytes.extend_from_slice(&(attributes.len() as u64).to_be_bytes());
    for (name, value) in attributes {
        push(bytes, name);
        push(bytes, value);
    }
}

/// The length comes first, so that no two lists of fields give the same bytes.
fn push(bytes: &mut Vec<u8>, text: &str) {
    bytes.extend_from_slice(&(text.len() as u64).to_be_bytes());
    bytes.extend_from_slice(text.as_bytes());
}
