//! What a release keeps of an object's headers, and what it has to say that it drops.

use std::collections::HashMap;

use s3diode_rules::CONTENT_ENCODINGS;
use s3diode_store::{Baseline, Manifest, Origin, Original, SealedOutbox, SealedObject};
use s3diode_types::Digest;
use s3diode_upstream::content_type;

use crate::check::Checker;
use crate::plan::Destination;
use crate::receipt::Output;

const CONTENT_ENCODING: &str = "content-encoding";
const CONTENT_TYPE: &str = "content-type";
/// Clients send these unasked, and an object without them is no different.
const DEFAULTS: [(&str, &str); 6] = [
    (CONTENT_ENCODING, "identity"),
    (CONTENT_TYPE, "application/octet-stream"),
    (CONTENT_TYPE, "binary/octet-stream"),
    (CONTENT_TYPE, "application/x-www-form-urlencoded"),
    ("x-amz-acl", "private"),
    ("x-amz-storage-class", "standard"),
];

/// The `Content-Encoding` of frozen objects, by their contents.
pub struct FrozenEncodings<'a>(HashMap<Digest, &'a str>);

impl<'a> FrozenEncodings<'a> {
    pub fn of(baseline: &'a Baseline) -> Self {
        let encoded = baseline
            .objects
            .values()
            .filter_map(|one| Some((one.sha256, one.content_encoding.as_deref()?)));
        Self(encoded.collect())
    }
}

/// Whether the released object is no different without this header. The value is in lower case.
fn is_implied(name: &str, value: &str, output: &Output, to: &Destination) -> bool {
    let released_type = content_type(output.destination.as_deref().unwrap_or_default());
    let is_its_type = name == CONTENT_TYPE && (to.is_folder() || value == released_type);
    value.is_empty() || DEFAULTS.contains(&(name, value)) || is_its_type
}

/// A file has no headers, so an object that the code has moved as a file loses those that it had.
pub fn describe_moves(
    outputs: &mut [Output],
    sealed: &SealedOutbox,
    manifest: &Manifest,
    checker: &Checker<'_>,
) {
    let deleted = sealed
        .deleted()
        .iter()
        .filter_map(|path| manifest.get(path));
    let deleted: HashMap<_, _> = deleted
        .filter(|input| input.size > 0)
        .map(|input| (input.sha256, input))
        .collect();
    for (output, object) in outputs.iter_mut().zip(sealed.objects()) {
        let is_file = matches!(object.origin, Origin::File { .. });
        let Some(original) = deleted.get(&object.sha256).filter(|_| is_file) else {
            continue;
        };
        let Some(to) = checker.destination_of(&object.url) else {
            continue;
        };
        for (name, value) in original
            .attributes
            .iter()
            .filter(|(name, _)| name != CONTENT_ENCODING)
        {
            if !is_implied(name, &value.trim().to_ascii_lowercase(), output, to) {
                output.dropped.push(name.clone());
            }
        }
    }
}

/// `original` is the frozen object that this one replaces.
pub fn describe(
    output: &mut Output,
    object: &SealedObject,
    to: &Destination,
    original: Option<&Original>,
    frozen: &FrozenEncodings<'_>,
) {
    let may_be_encoded = to.content_encodings && output.format.is_none() && output.bytes > 0;
    for (name, value) in &object.attributes {
        let value = value.trim().to_ascii_lowercase();
        if is_implied(name, &value, output, to) {
            continue;
        }
        if name == CONTENT_ENCODING && may_be_encoded && CONTENT_ENCODINGS.contains(&value.as_str())
        {
            output.content_encoding = Some(value);
        } else {
            output.dropped.push(name.clone());
        }
    }

    // A file has no way to say how its bytes are encoded. If it is a frozen object's, moved or not, that is known.
    if !matches!(object.origin, Origin::File { .. }) {
        return;
    }
    if let Some(same) = original.filter(|original| original.sha256 == output.sha256) {
        output.content_encoding.clone_from(&same.content_encoding);
        return;
    }
    match frozen.0.get(&output.sha256) {
        Some(encoding) if may_be_encoded && CONTENT_ENCODINGS.contains(encoding) => {
            output.content_encoding = Some((*encoding).to_owned());
        }
        None if original.is_none_or(|original| original.content_encoding.is_none()) => {}
        _ => output.dropped.push(CONTENT_ENCODING.to_owned()),
    }
}
