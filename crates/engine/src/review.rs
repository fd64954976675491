//! Finding out what a reviewer wants to know about each output, and binding a release to that review.

use std::collections::HashMap;
use std::io::{self, Read};

use flate2::read::MultiGzDecoder;
use s3diode_rules::advice::{self, COPY_OF_INPUT, CREDENTIAL, ENCODED_NAME, NOT_EXAMINED};
use s3diode_store::{Manifest, SealedOutbox};
use s3diode_types::{Context, Error, LabelledDigest, Result, Sha256, Size};

use crate::check::Checker;
use crate::held::Held;
use crate::receipt::{Output, Receipt, Warning};

const HEAD_BYTES: u64 = 1024;
const MAX_SCAN_EACH: u64 = 64 << 20;
const MAX_SCAN_IN_ALL: u64 = 1 << 30;

impl Output {
    fn warn(&mut self, kind: &str, message: String) {
        self.warnings.push(Warning {
            kind: kind.to_owned(),
            message,
        });
    }
}

impl Receipt {
    /// Identifies all that a release of the whole run would do.
    pub(crate) fn digest(&self) -> LabelledDigest {
        let mut hash = Sha256::default();
        for output in &self.outputs {
            hash.field(if output.cut_short {
                "write, cut short"
            } else {
                "write"
            });
            hash.field(output.url.path());
            hash.field(output.destination.as_deref().unwrap_or_default());
            hash.field(output.sha256.0);
            hash.field(output.content_encoding.as_deref().unwrap_or_default());
        }
        for delete in &self.deletes {
            hash.field("delete");
            hash.field(delete.url.path());
            hash.field(&delete.destination);
        }
        LabelledDigest(hash.finish())
    }

    /// Refuses a run whose outbox is not the one that was reviewed.
    pub fn expect(&self, expected: Option<LabelledDigest>) -> Result<()> {
        let Some(expected) = expected else {
            return Ok(());
        };
        let run = &self.record.run;
        match self.record.outbox.digest {
            Some(digest) if digest == expected => Ok(()),
            // The error does not give the new digest, which is to be had with a new review.
            Some(_) => Err(Error::new(format!(
                "the outbox of run {run} is not the one with the digest {expected}"
            ))
            .help("review the run as it is now, and give the digest that comes with that review")),
            None => Err(Error::new(format!(
                "run {run} is not sealed, so its outbox has no digest and can still change"
            ))
            .help("let it end or seal it, and then review it")),
        }
    }

    /// The first warning on which a rule holds the run.
    pub fn holding_warning(&self) -> Result<Option<Error>> {
        if self.outputs.iter().all(|output| output.warnings.is_empty()) {
            return Ok(None);
        }
        let checker = Checker::new(&self.record.destinations)?;
        for output in &self.outputs {
            if let Some(warning) = output
                .warnings
                .iter()
                .find(|one| checker.holds_on(&output.url, &one.kind))
            {
                let cause = format!(
                    "a rule holds the run on a warning, so nothing was sent: {}: {}",
                    output.url, warning.message
                );
                return Ok(Some(
                    Error::new(cause).help("review the run, and then release or discard it"),
                ));
            }
        }
        Ok(None)
    }
}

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

/// Says so of the outputs that an earlier release of s3diode sealed without reading them.
pub fn note_unexamined(outputs: &mut [Output]) {
    for output in outputs.iter_mut().filter(|output| output.kind.is_none()) {
        if output
            .warnings
            .iter()
            .all(|warning| warning.kind != NOT_EXAMINED)
        {
            output.warn(NOT_EXAMINED, "it was not searched for credentials".into());
        }
    }
}

/// The warnings and the type that the contents give.
pub fn contents(outputs: &mut [Output], held: &Held) -> Result<()> {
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
