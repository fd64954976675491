//! The warnings about each output, for whoever reviews the run.

use std::collections::HashMap;
use std::io::{self, Read};

use flate2::read::MultiGzDecoder;
use s3diode_rules::advice::{self, COPY_OF_INPUT, CREDENTIAL, ENCODED_NAME, NOT_EXAMINED};
use s3diode_store::{Manifest, SealedOutbox};
use s3diode_types::{Context, Result, Size};

use super::check::Checker;
use crate::receipt::Output;
use crate::storage::HeldOutputs;

const HEAD_BYTES: u64 = 1024;
const MAX_SCAN_EACH: u64 = 64 << 20;
const MAX_SCAN_IN_ALL: u64 = 1 << 30;

/// The warnings that need no reading. After a crash there is no manifest to compare with.
pub fn names_and_copies(
    outputs: &mut [Output],
    sealed: &SealedOutbox,
    checker: &Checker<'_>,
    manifest: Option<&Manifest>,
) {
    let written = sealed.objects().iter().filter(|object| object.size > 0);
    let mut originals: HashMap<_, _> = written.map(|object| (object.sha256, None)).collect();
    for input in manifest
        .filter(|_| !originals.is_empty())
        .into_iter()
        .flat_map(|manifest| manifest.from(""))
    {
        originals
            .entry(input.sha256)
            .and_modify(|original| *original = original.or(Some(input.path)));
    }
    for (output, object) in outputs.iter_mut().zip(sealed.objects()) {
        if checker
            .route(&object.url)
            .is_some_and(|route| advice::looks_encoded(route.name))
        {
            output.warn(ENCODED_NAME, "its name looks like encoded data".into());
        }
        match originals.get(&object.sha256) {
            Some(Some(path)) => output.warn(
                COPY_OF_INPUT,
                format!("it is a copy of the input s3://{path}"),
            ),
            Some(None) if manifest.is_none() => {
                output.warn(NOT_EXAMINED, "it was not compared with the inputs".into())
            }
            _ => {}
        }
    }
}

/// The warnings and the type that the contents give.
pub fn contents(outputs: &mut [Output], held: &HeldOutputs) -> Result<()> {
    let mut left = MAX_SCAN_IN_ALL;
    for (index, output) in outputs.iter_mut().enumerate() {
        let most = left.clamp(HEAD_BYTES, MAX_SCAN_EACH);
        let reader = held.read_unverified(index, output)?;
        let searched =
            search(output, reader, most).context(|| format!("cannot read {}", output.url))?;
        left = left.saturating_sub(searched);
    }
    Ok(())
}

/// Searches up to `most` bytes of an output, or of what it unpacks to, and gives how many that were.
fn search(output: &mut Output, mut reader: impl Read, most: u64) -> io::Result<u64> {
    let mut head = Vec::new();
    reader.by_ref().take(HEAD_BYTES).read_to_end(&mut head)?;
    let outer_kind = advice::sniff(&head);
    output.kind = Some(output.format.as_deref().unwrap_or(outer_kind).to_owned());
    let stored = head.as_slice().chain(reader);
    if outer_kind != "gzip" {
        let kind = output
            .content_encoding
            .clone()
            .or(advice::is_compressed(outer_kind).then(|| outer_kind.into()));
        return search_text(output, stored, most, kind.as_deref());
    }
    // A stream can be long and unpack to nothing, so both sides have the limit.
    let mut unpacked = MultiGzDecoder::new(stored.take(most));
    let mut inner_head = Vec::new();
    let searched = unpacked
        .by_ref()
        .take(HEAD_BYTES)
        .read_to_end(&mut inner_head)
        .and_then(|_| {
            let inner_kind =
                Some(advice::sniff(&inner_head)).filter(|kind| advice::is_compressed(kind));
            search_text(output, inner_head.chain(unpacked), most, inner_kind)
        });
    match searched {
        Ok(searched) => Ok(searched.max(output.bytes.min(most))),
        Err(_) => {
            output.warn(
                NOT_EXAMINED,
                "it could not be unpacked to its end, to search it for credentials".into(),
            );
            Ok(most)
        }
    }
}

fn search_text(
    output: &mut Output,
    text: impl Read,
    most: u64,
    compression: Option<&str>,
) -> io::Result<u64> {
    let mut text = text.take(most);
    for kind in advice::credentials(&mut text)? {
        output.warn(CREDENTIAL, format!("it holds text shaped like {kind}"));
    }
    let searched = most - text.limit();
    if let Some(kind) = compression {
        output.warn(
            NOT_EXAMINED,
            format!("it was not unpacked ({kind}) to search it for credentials"),
        );
    } else if text.into_inner().read(&mut [0])? > 0 {
        output.warn(
            NOT_EXAMINED,
            format!(
                "only its first {} were searched for credentials",
                Size(most)
            ),
        );
    }
    Ok(searched)
}
