//! The digests that identify a freeze.

use s3diode_types::{Digest, S3Url, Sha256};

use super::{Entry, Manifest, ManifestBuilder};

/// Hashing this much at once is several times as fast as hashing each field.
const HASH_BYTES: usize = 16 << 10;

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
        let sorted = self.sorted();
        Digests {
            contents: self.manifest.contents_digest(sorted.iter().copied()),
            details: self.manifest.details_digest(sorted.iter().copied()),
        }
    }
}

impl Manifest {
    /// Computes the two digests side by side, which pays only for a large manifest.
    pub fn digests(&self) -> Digests {
        let (contents, details) = rayon::join(
            || self.contents_digest(self.entries.iter()),
            || self.details_digest(self.entries.iter()),
        );
        Digests { contents, details }
    }

    fn contents_digest<'a>(&self, entries: impl Iterator<Item = &'a Entry>) -> Digest {
        hash_each(entries, |bytes, entry| {
            push(bytes, entry.path(&self.text));
            bytes.extend_from_slice(&entry.sha256.0);
        })
    }

    fn details_digest<'a>(&self, entries: impl Iterator<Item = &'a Entry>) -> Digest {
        // Neighbours mostly have the same attributes, so the bytes of the last set are kept.
        let mut last_set = None;
        let mut set_bytes = Vec::new();
        hash_each(entries, |bytes, entry| {
            if last_set != Some(entry.attributes) {
                last_set = Some(entry.attributes);
                set_bytes.clear();
                push_attributes(&mut set_bytes, self.input(entry).attributes);
            }
            bytes.extend_from_slice(&entry.size.to_be_bytes());
            bytes.extend_from_slice(&entry.modified.to_be_bytes());
            push(bytes, entry.etag(&self.text));
            bytes.extend_from_slice(&set_bytes);
        })
    }
}

/// Hashes the bytes that `encode` appends for each entry.
fn hash_each<'a>(
    entries: impl Iterator<Item = &'a Entry>,
    mut encode: impl FnMut(&mut Vec<u8>, &Entry),
) -> Digest {
    let mut hash = Sha256::default();
    let mut bytes = Vec::new();
    for entry in entries {
        encode(&mut bytes, entry);
        if bytes.len() >= HASH_BYTES {
            hash.update(&bytes);
            bytes.clear();
        }
    }
    hash.update(&bytes);
    hash.finish()
}

fn push_attributes(bytes: &mut Vec<u8>, attributes: &[(String, String)]) {
    let mut attributes = Vec::from_iter(attributes);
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
