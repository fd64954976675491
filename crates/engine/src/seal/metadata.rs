//! Which of an object's headers a release keeps, and which it reports as dropped.
//!
//! Headers could carry a message past the rules, so only a known `Content-Encoding` ever leaves. The
//! receipt names each other header whose loss makes a difference to the object.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use s3diode_config::Destination;
use s3diode_rules::CONTENT_ENCODINGS;
use s3diode_store::{Manifest, Origin, Original, Originals, SealedObject, SealedOutbox};
use s3diode_types::Digest;
use s3diode_upstream::content_type;

use super::check::Checker;
use super::likeness::Likeness;
use crate::receipt::Output;

const CONTENT_ENCODING: &str = "content-encoding";
const CONTENT_TYPE: &str = "content-type";
/// Clients send these headers unasked, and an object without them is no different.
const DEFAULTS: [(&str, &str); 6] = [
    (CONTENT_ENCODING, "identity"),
    (CONTENT_TYPE, "application/octet-stream"),
    (CONTENT_TYPE, "binary/octet-stream"),
    (CONTENT_TYPE, "application/x-www-form-urlencoded"),
    ("x-amz-acl", "private"),
    ("x-amz-storage-class", "standard"),
];

/// The normalised values that some objects have for each header.
type Headers<'a> = BTreeMap<&'a str, BTreeSet<String>>;

/// The `Content-Encoding` of the updated places' frozen objects, by the hash of their contents.
pub struct FrozenEncodings<'a>(HashMap<Digest, &'a str>);

impl<'a> FrozenEncodings<'a> {
    pub fn of(originals: &'a Originals) -> Self {
        let mut encodings = HashMap::new();
        for original in originals.objects.values() {
            if let Some(encoding) = &original.content_encoding {
                encodings.insert(original.sha256, encoding.as_str());
            }
        }
        Self(encodings)
    }
}

/// Sets the output's `content_encoding` and `dropped`. `original` is the frozen object of the same name.
pub fn describe(
    output: &mut Output,
    object: &SealedObject,
    to: &Destination,
    original: Option<&Original>,
    encodings: &FrozenEncodings<'_>,
) {
    for (name, value) in &object.attributes {
        let value = normalised(value);
        if is_implied(name, &value, output, to) {
            continue;
        }
        if name == CONTENT_ENCODING && may_keep_encoding(&value, output, to) {
            output.content_encoding = Some(value);
        } else {
            output.dropped.push(name.clone());
        }
    }
    if is_file(object) {
        infer_encoding_of_file(output, to, original, encodings);
    }
}

/// A file cannot say how its bytes are encoded. If they are the bytes of a frozen object, then the
/// file has that object's encoding.
fn infer_encoding_of_file(
    output: &mut Output,
    to: &Destination,
    original: Option<&Original>,
    encodings: &FrozenEncodings<'_>,
) {
    // The code has left the contents as they were.
    if let Some(original) = original
        && original.sha256 == output.sha256
    {
        output
            .content_encoding
            .clone_from(&original.content_encoding);
        return;
    }
    // The code has moved or copied an encoded object.
    if let Some(&encoding) = encodings.0.get(&output.sha256) {
        if may_keep_encoding(encoding, output, to) {
            output.content_encoding = Some(encoding.to_owned());
        } else {
            output.dropped.push(CONTENT_ENCODING.to_owned());
        }
        return;
    }
    // The code has replaced an encoded object by bytes whose encoding nobody knows.
    if original.is_some_and(|original| original.content_encoding.is_some()) {
        output.dropped.push(CONTENT_ENCODING.to_owned());
    }
}

/// Reports the headers that an object loses because the code has moved it as a file. A move shows as
/// a file with the contents of a deleted object.
pub fn describe_moves(
    outputs: &mut [Output],
    sealed: &SealedOutbox,
    manifest: &Manifest,
    checker: &Checker<'_>,
) {
    // Several deleted objects can be alike, and a file may be any of them. So all their headers count.
    let mut deleted: HashMap<Likeness, Headers<'_>> = HashMap::new();
    for path in sealed.deleted() {
        let Some(input) = manifest.get(path) else {
            continue;
        };
        let headers = deleted.entry(Likeness::of(&input, manifest)).or_default();
        for (name, value) in input.attributes.iter() {
            headers.entry(name).or_default().insert(normalised(value));
        }
    }
    for (output, object) in outputs.iter_mut().zip(sealed.objects()) {
        if !is_file(object) {
            continue;
        }
        let Some((likeness, headers)) = Likeness::find(&deleted, object.sha256, object.size) else {
            continue;
        };
        let Some(to) = checker.destination_of(&object.url) else {
            continue;
        };
        for (&name, values) in headers {
            // `describe` has already kept or dropped the encoding of an object whose hash is known.
            let is_settled = name == CONTENT_ENCODING && likeness.is_certain();
            let is_reported = output.dropped.iter().any(|dropped| dropped == name);
            let is_lost = values
                .iter()
                .any(|value| !is_implied(name, value, output, to));
            if is_lost && !is_settled && !is_reported {
                output.dropped.push(name.to_owned());
            }
        }
    }
}

/// A typed output leaves in its canonical form, which is not encoded, and an empty object has
/// nothing to decode.
fn may_keep_encoding(encoding: &str, output: &Output, to: &Destination) -> bool {
    let may_be_encoded = to.content_encodings && output.format.is_none() && output.bytes > 0;
    may_be_encoded && CONTENT_ENCODINGS.contains(&encoding)
}

/// Whether the released object is no different without this header. `value` has to be normalised.
fn is_implied(name: &str, value: &str, output: &Output, to: &Destination) -> bool {
    if value.is_empty() || DEFAULTS.contains(&(name, value)) {
        return true;
    }
    if name != CONTENT_TYPE {
        return false;
    }
    // A local file has no content type, and an object gets its type from its name.
    let real = output.destination.as_deref().unwrap_or_default();
    to.is_folder() || value == content_type(real)
}

fn normalised(value: &str) -> String {
    value.trim().to_ascii_lowercase()
}

/// Whether the code wrote the object as a file, and not by a request.
fn is_file(object: &SealedObject) -> bool {
    matches!(object.origin, Origin::File { .. })
}
