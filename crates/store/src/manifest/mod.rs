//! Every field that the gateway will serve for a run's inputs.
//!
//! All text lies in one buffer and equal attributes are kept once, so an object costs 64 bytes plus
//! its key and ETag.

mod binary;
mod digest;
mod nodes;
mod staged;

use std::collections::HashMap;

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use s3diode_types::{Attributes, Digest, Error, Result, S3Url};
use serde::{Deserialize, Serialize};

pub use self::digest::Digests;
pub use self::nodes::Node;
pub use self::staged::{StagedCopy, staged_identity};

/// The frozen inputs, sorted by path.
#[derive(Debug, Default)]
pub struct Manifest {
    text: String,
    entries: Vec<Entry>,
    attributes: Vec<Attributes>,
    /// The copy of each staged input, by its [`staged_identity`].
    staged: HashMap<Digest, StagedCopy>,
}

/// One frozen object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Input<'a> {
    /// `bucket/key`, as the code sees it.
    pub path: &'a str,
    pub size: u64,
    /// Seconds since the epoch.
    pub modified: i64,
    /// Without quotes.
    pub etag: &'a str,
    /// For a staged input, this is its [`staged_identity`].
    pub sha256: Digest,
    pub attributes: &'a [(String, String)],
}

/// What fetching an object found out about it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cached {
    pub sha256: Digest,
    pub etag: String,
    pub attributes: Attributes,
    pub version_id: Option<String>,
}

impl Input<'_> {
    /// `modified` as a file's time.
    pub fn time(&self) -> SystemTime {
        let distance = Duration::from_secs(self.modified.unsigned_abs());
        let time = if self.modified < 0 {
            UNIX_EPOCH.checked_sub(distance)
        } else {
            UNIX_EPOCH.checked_add(distance)
        };
        time.unwrap_or(UNIX_EPOCH)
    }
}

#[derive(Clone, Copy, Debug)]
struct Entry {
    sha256: Digest,
    size: u64,
    modified: i64,
    /// Where the path starts in `text`; the ETag follows it.
    start: usize,
    /// An index into `Manifest::attributes`, or `UNFILLED`.
    attributes: u32,
    path_len: u16,
    etag_len: u16,
}

impl Entry {
    fn path<'a>(&self, text: &'a str) -> &'a str {
        &text[self.start..][..self.path_len.into()]
    }

    fn etag<'a>(&self, text: &'a str) -> &'a str {
        &text[self.start + usize::from(self.path_len)..][..self.etag_len.into()]
    }

    /// Sorts by path. The other fields decide which entry stays if two inputs hold the same object.
    fn order<'a>(&self, text: &'a str) -> impl Ord + use<'a> {
        (
            self.path(text),
            self.modified,
            self.etag(text),
            self.attributes,
        )
    }

    /// Whether both entries are the same object, which two inputs may hold.
    fn repeats(&self, other: &Self, text: &str) -> bool {
        self.path(text) == other.path(text) && self.sha256 == other.sha256
    }
}

impl Manifest {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn bytes(&self) -> u64 {
        self.entries.iter().map(|entry| entry.size).sum()
    }

    /// The hash and the size of the object with this index.
    pub(crate) fn hash_and_size(&self, index: usize) -> (Digest, u64) {
        let entry = &self.entries[index];
        (entry.sha256, entry.size)
    }

    pub fn get(&self, path: &str) -> Option<Input<'_>> {
        self.from(path).next().filter(|input| input.path == path)
    }

    /// The objects whose paths are `path` or sort after it.
    pub fn from(&self, path: &str) -> impl Iterator<Item = Input<'_>> + use<'_> {
        self.entries[self.position(path)..]
            .iter()
            .map(|entry| self.input(entry))
    }

    fn position(&self, path: &str) -> usize {
        self.entries
            .partition_point(|entry| entry.path(&self.text) < path)
    }

    /// The objects below a prefix, or the one at a key.
    pub fn within(&self, place: &S3Url) -> impl Iterator<Item = Input<'_>> + use<'_> {
        let root = place.path();
        let is_prefix = place.is_prefix();
        let from_root = self.from(&root);
        from_root.take_while(move |input| {
            input.path == root || (is_prefix && input.path.starts_with(&root))
        })
    }

    fn input(&self, entry: &Entry) -> Input<'_> {
        Input {
            path: entry.path(&self.text),
            size: entry.size,
            modified: entry.modified,
            etag: entry.etag(&self.text),
            sha256: entry.sha256,
            attributes: self
                .attributes
                .get(entry.attributes as usize)
                .map_or(&[], Vec::as_slice),
        }
    }
}

/// Collects objects as they are listed, and their contents as they arrive.
#[derive(Debug, Default)]
pub struct ManifestBuilder {
    manifest: Manifest,
    known_attributes: HashMap<Attributes, u32>,
}

/// Marks an object that has been listed and not yet fetched.
const UNFILLED: u32 = u32::MAX;

impl ManifestBuilder {
    /// Adds an object and returns its index. Until the object is filled, `version` stands as its ETag.
    pub fn list(&mut self, path: &str, size: u64, modified: i64, version: &str) -> Result<usize> {
        let start = self.manifest.text.len();
        let path_len = length(path)?;
        let etag_len = length(version)?;
        self.manifest.text.extend([path, version]);
        let sha256 = Digest::default();
        self.manifest.entries.push(Entry {
            sha256,
            size,
            modified,
            start,
            attributes: UNFILLED,
            path_len,
            etag_len,
        });
        Ok(self.manifest.len() - 1)
    }

    pub fn count(&self) -> usize {
        self.manifest.len()
    }

    pub fn listed(&self, index: usize) -> Input<'_> {
        self.manifest.input(&self.manifest.entries[index])
    }

    /// Gives a listed object the size and time of the version that was fetched in its place.
    pub fn restate(&mut self, index: usize, size: u64, modified: i64) {
        let entry = &mut self.manifest.entries[index];
        entry.size = size;
        entry.modified = modified;
    }

    /// Notes the hash that a listed object is likely to have. The object still has to be filled.
    pub fn presume(&mut self, index: usize, sha256: Digest) {
        self.manifest.entries[index].sha256 = sha256;
    }

    /// Completes a listed object with what its fetch found out.
    pub fn fill(&mut self, index: usize, cached: Cached) -> Result<()> {
        let etag_len = length(&cached.etag)?;
        let attributes = self.index_of(cached.attributes);
        let text = &mut self.manifest.text;
        let entry = &mut self.manifest.entries[index];
        let etag_at = entry.start + usize::from(entry.path_len);
        if etag_len == entry.etag_len {
            text.replace_range(etag_at..etag_at + cached.etag.len(), &cached.etag);
        } else {
            // The ETag does not fit where the version is, so it goes to the end, after a copy of the path.
            let start = text.len();
            text.extend_from_within(entry.start..etag_at);
            text.push_str(&cached.etag);
            entry.start = start;
            entry.etag_len = etag_len;
        }
        entry.sha256 = cached.sha256;
        entry.attributes = attributes;
        Ok(())
    }

    /// The index of these attributes in the manifest, to which they are added if they are new.
    fn index_of(&mut self, attributes: Attributes) -> u32 {
        let all = &mut self.manifest.attributes;
        // Most objects have the attributes that were added last, and comparing is quicker than hashing.
        if all.last() == Some(&attributes) {
            return u32::try_from(all.len() - 1).unwrap_or(UNFILLED);
        }
        if let Some(index) = self.known_attributes.get(&attributes) {
            return *index;
        }
        let index = u32::try_from(all.len()).unwrap_or(UNFILLED);
        all.push(attributes.clone());
        self.known_attributes.insert(attributes, index);
        index
    }

    /// The objects as [`Self::finish`] will have them.
    fn sorted(&self) -> Vec<&Entry> {
        let text = &self.manifest.text;
        let mut entries = Vec::from_iter(&self.manifest.entries);
        entries.sort_unstable_by_key(|entry| entry.order(text));
        entries.dedup_by(|a, b| a.repeats(b, text));
        entries
    }

    /// Two inputs may both hold a path, as long as they agree on its contents.
    pub fn finish(self) -> Result<Manifest> {
        let mut manifest = self.manifest;
        let Manifest { text, entries, .. } = &mut manifest;
        if let Some(entry) = entries.iter().find(|entry| entry.attributes == UNFILLED) {
            return Err(Error::bug(format_args!(
                "s3://{} was listed but never fetched",
                entry.path(text)
            )));
        }
        entries.sort_unstable_by_key(|entry| entry.order(text));
        entries.dedup_by(|a, b| a.repeats(b, text));
        if let Some([entry, _]) = entries
            .array_windows()
            .find(|[a, b]| a.path(text) == b.path(text))
        {
            return Err(Error::invalid(format!(
                "two inputs hold different contents for s3://{}",
                entry.path(text)
            ))
            .help("give one of them another URL with PLACE::s3://name/"));
        }
        Ok(manifest)
    }
}

fn length(text: &str) -> Result<u16> {
    text.len().try_into().map_err(|_| {
        Error::limit(format!(
            "a key or ETag has {} bytes, which is too long",
            text.len()
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    pub fn build(objects: &[(&str, &str, &str)]) -> Result<Manifest> {
        filled(objects)?.finish()
    }

    fn filled(objects: &[(&str, &str, &str)]) -> Result<ManifestBuilder> {
        let mut builder = ManifestBuilder::default();
        for (path, contents, _) in objects {
            builder.list(path, contents.len() as u64, 5, "v1")?;
        }
        for (index, (_, contents, etag)) in objects.iter().enumerate().rev() {
            let attributes = vec![("content-type".into(), "text/csv".into())];
            builder.fill(
                index,
                Cached {
                    sha256: Digest::of(contents.as_bytes()),
                    etag: (*etag).into(),
                    attributes,
                    version_id: None,
                },
            )?;
        }
        Ok(builder)
    }

    #[test]
    fn sorts_finds_and_shares() {
        let manifest = build(&[
            ("b/z", "1", "e1"),
            ("b/é", "22", "longer"),
            ("b/a", "", "e"),
            ("b/z", "1", "e1"),
        ])
        .unwrap();
        let found: Vec<_> = manifest
            .from("b/b")
            .map(|input| (input.path, input.etag))
            .collect();
        assert_eq!(found, [("b/z", "e1"), ("b/é", "longer")]);
        assert_eq!(manifest.get("b/é").unwrap().sha256, Digest::of(b"22"));
        assert_eq!(manifest.get("b/"), None);
        assert_eq!(manifest.len(), 3);
        assert_eq!(manifest.bytes(), 3);
        assert_eq!(manifest.attributes.len(), 1);
        assert_eq!(size_of::<Entry>(), 64);
    }

    #[test]
    fn only_the_digest_of_the_view_covers_etags_and_urls() {
        let digests = |objects: &[_]| filled(objects).unwrap().digests();
        let one = digests(&[("b/a", "1", "e"), ("b/b", "2", "e")]);
        assert_eq!(
            one,
            digests(&[("b/b", "2", "e"), ("b/a", "1", "e"), ("b/a", "1", "e")])
        );
        assert_ne!(
            one.contents,
            digests(&[("b/a", "2", "e"), ("b/b", "1", "e")]).contents
        );
        let retagged = digests(&[("b/b", "2", "x"), ("b/a", "1", "y")]);
        assert_eq!(one.contents, retagged.contents);
        assert_ne!(one.of_view([]), retagged.of_view([]));
        assert_ne!(
            one.of_view([]),
            one.of_view([&S3Url::from_path("b/").unwrap()])
        );
    }

    #[test]
    fn refuses_a_clash_and_a_gap() {
        assert!(
            build(&[("b/a", "1", "e"), ("b/a", "2", "e")])
                .unwrap_err()
                .message
                .contains("s3://b/a")
        );
        let mut builder = ManifestBuilder::default();
        builder.list("b/a", 1, 1, "v").unwrap();
        assert!(
            builder
                .finish()
                .unwrap_err()
                .message
                .contains("never fetched")
        );
    }
}
