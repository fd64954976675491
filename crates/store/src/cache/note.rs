//! A note in a pack, which says what the fetch of one version of one upstream object found out.
//!
//! A note is a checksum, the object's SHA-256, and the other fields as JSON. The checksum also
//! covers the origin, so a damaged row cannot give one object the note of another.

use s3diode_types::{Digest, Sha256};

use crate::manifest::Cached;

const CHECKSUM_BYTES: usize = 16;

pub(super) fn encode(origin: Digest, cached: &Cached) -> serde_json::Result<Vec<u8>> {
    let mut note = Vec::with_capacity(256);
    note.resize(CHECKSUM_BYTES, 0);
    note.extend_from_slice(&cached.sha256.0);
    let fields = (&cached.etag, &cached.attributes, &cached.version_id);
    serde_json::to_writer(&mut note, &fields)?;
    let checksum = checksum(origin, &note[CHECKSUM_BYTES..]);
    note[..CHECKSUM_BYTES].copy_from_slice(&checksum.0[..CHECKSUM_BYTES]);
    Ok(note)
}

/// Returns `None` if the note is damaged, or is not about this origin.
pub(super) fn decode(origin: Digest, note: &[u8]) -> Option<Cached> {
    let (stated, body) = note.split_at_checked(CHECKSUM_BYTES)?;
    if !checksum(origin, body).0.starts_with(stated) {
        return None;
    }
    let (sha256, json) = body.split_first_chunk()?;
    let (etag, attributes, version_id) = serde_json::from_slice(json).ok()?;
    Some(Cached {
        sha256: Digest(*sha256),
        etag,
        attributes,
        version_id,
    })
}

/// The hash of the object that a note names. The note is not checked.
pub(super) fn named_object(note: &[u8]) -> Option<Digest> {
    let sha256 = note.get(CHECKSUM_BYTES..)?.first_chunk()?;
    Some(Digest(*sha256))
}

fn checksum(origin: Digest, body: &[u8]) -> Digest {
    let mut hash = Sha256::default();
    hash.update(&origin.0);
    hash.update(body);
    hash.finish()
}
