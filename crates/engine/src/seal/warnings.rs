//! The warnings about each output, for whoever reviews the run.
//!
//! A warning holds the run only if a rule lists it in `hold_on`. A check that is skipped or cut short
//! gives a warning of its own, so that an output without warnings has had every check.

use std::collections::{HashMap, HashSet};
use std::io::{self, Read};

use flate2::read::MultiGzDecoder;
use s3diode_rules::advice::{self, COPY_OF_INPUT, CREDENTIAL, ENCODED_NAME, NOT_EXAMINED};
use s3diode_store::{Manifest, SealedOutbox};
use s3diode_types::{Context, Result, Size};

use super::check::Checker;
use super::likeness::Likeness;
use crate::receipt::Output;
use crate::storage::HeldOutputs;

/// The first so many bytes of an output show its kind. They are searched even beyond the total limit.
const HEAD_BYTES: u64 = 1024;
/// How many bytes are searched for credentials, in one output and in all outputs together.
const MAX_SEARCHED_EACH: u64 = 64 << 20;
const MAX_SEARCHED_IN_ALL: u64 = 1 << 30;

/// Adds the warnings for which no contents have to be read. After a crash there is no manifest, so
/// copies of inputs cannot be found.
pub fn names_and_copies(
    outputs: &mut [Output],
    sealed: &SealedOutbox,
    checker: &Checker<'_>,
    manifest: Option<&Manifest>,
) {
    let mut copied = HashMap::new();
    if let Some(manifest) = manifest {
        copied = copied_inputs(sealed, manifest);
    }
    for (output, object) in outputs.iter_mut().zip(sealed.objects()) {
        if let Some(route) = checker.route(&object.url)
            && advice::looks_encoded(route.name)
        {
            output.warn(ENCODED_NAME, "its name looks like encoded data".into());
        }
        match Likeness::find(&copied, object.sha256, object.size) {
            Some((Likeness::Hash(_), path)) => {
                let message = format!("it is a copy of the input s3://{path}");
                output.warn(COPY_OF_INPUT, message);
            }
            Some((Likeness::Size(_), path)) => {
                let message =
                    format!("it may be a copy of the staged input s3://{path}, whose size it has");
                output.warn(NOT_EXAMINED, message);
            }
            None if manifest.is_none() && object.size > 0 => {
                output.warn(NOT_EXAMINED, "it was not compared with the inputs".into());
            }
            None => {}
        }
    }
}

/// The path of the first input of each likeness that an object has. The other inputs are left out,
/// since the inputs can be far more numerous than the objects.
fn copied_inputs<'m>(sealed: &SealedOutbox, manifest: &'m Manifest) -> HashMap<Likeness, &'m str> {
    let mut wanted = HashSet::new();
    for object in sealed.objects() {
        wanted.extend(Likeness::keys(object.sha256, object.size));
    }
    let mut paths = HashMap::new();
    if wanted.is_empty() {
        return paths;
    }
    for input in manifest.from("") {
        let likeness = Likeness::of(&input, manifest);
        if wanted.contains(&likeness) {
            paths.entry(likeness).or_insert(input.path);
        }
    }
    paths
}

/// Reads each output, to set its kind and to search it for credentials.
pub fn contents(outputs: &mut [Output], held: &HeldOutputs) -> Result<()> {
    let mut left = MAX_SEARCHED_IN_ALL;
    for (index, output) in outputs.iter_mut().enumerate() {
        let limit = left.clamp(HEAD_BYTES, MAX_SEARCHED_EACH);
        let reader = held.read_unverified(index, output)?;
        let searched =
            search(output, reader, limit).context(|| format!("cannot read {}", output.url))?;
        left = left.saturating_sub(searched);
    }
    Ok(())
}

/// Searches up to `limit` bytes of an output, and returns how many bytes count against the total.
fn search(output: &mut Output, mut reader: impl Read, limit: u64) -> io::Result<u64> {
    let head = read_head(&mut reader)?;
    let kind = advice::sniff(&head);
    output.kind = Some(output.format.as_deref().unwrap_or(kind).to_owned());
    let stored = head.as_slice().chain(reader);
    if kind == "gzip" {
        return Ok(search_gzip(output, stored, limit));
    }
    let encoding = output.content_encoding.clone();
    let compression = encoding.as_deref().or(compression_of(kind));
    search_text(output, stored, limit, compression)
}

/// Searches what a gzip stream unpacks to. A damaged stream is a warning, and not an error.
fn search_gzip(output: &mut Output, packed: impl Read, limit: u64) -> u64 {
    // A stream can be long and unpack to nothing, so the packed bytes have the limit too.
    let unpacked = MultiGzDecoder::new(packed.take(limit));
    let Ok(searched) = search_unpacked(output, unpacked, limit) else {
        let message = "it could not be unpacked to its end, to search it for credentials";
        output.warn(NOT_EXAMINED, message.into());
        return limit;
    };
    let packed_bytes = output.bytes.min(limit);
    searched.max(packed_bytes)
}

/// Only one layer is unpacked, so the unpacked bytes may still be compressed.
fn search_unpacked(output: &mut Output, mut unpacked: impl Read, limit: u64) -> io::Result<u64> {
    let head = read_head(&mut unpacked)?;
    let compression = compression_of(advice::sniff(&head));
    search_text(output, head.as_slice().chain(unpacked), limit, compression)
}

/// Searches the bytes as they are. `compression` names the format that may hide credentials in them.
fn search_text(
    output: &mut Output,
    text: impl Read,
    limit: u64,
    compression: Option<&str>,
) -> io::Result<u64> {
    let mut limited = text.take(limit);
    for kind in advice::credentials(&mut limited)? {
        output.warn(CREDENTIAL, format!("it holds text shaped like {kind}"));
    }
    let searched = limit - limited.limit();
    if let Some(kind) = compression {
        let message = format!("it was not unpacked ({kind}) to search it for credentials");
        output.warn(NOT_EXAMINED, message);
        return Ok(searched);
    }
    let has_more = limited.into_inner().read(&mut [0])? > 0;
    if has_more {
        let size = Size(limit);
        let message = format!("only its first {size} were searched for credentials");
        output.warn(NOT_EXAMINED, message);
    }
    Ok(searched)
}

fn read_head(reader: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    reader.take(HEAD_BYTES).read_to_end(&mut head)?;
    Ok(head)
}

/// The kind of contents itself, if that kind is compressed.
fn compression_of(kind: &str) -> Option<&str> {
    if advice::is_compressed(kind) {
        Some(kind)
    } else {
        None
    }
}
