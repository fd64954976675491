//! Finding out what a reviewer wants to know about each output.

use std::collections::HashMap;
use std::io::Read;

use s3diode_rules::advice;
use s3diode_store::{Manifest, Sealed};
use s3diode_types::{Context, Result, Size};

use crate::check::Checker;
use crate::held::Held;
use crate::receipt::{Output, Receipt, Warning};

const HEAD_BYTES: u64 = 1024;
const MAX_SCAN_EACH: u64 = 64 << 20;
const MAX_SCAN_IN_ALL: u64 = 1 << 30;

impl Output {
    fn warn(&mut self, kind: &str, message: String) {
        self.warnings.push(Warning { kind: kind.to_owned(), message });
    }
}

/// The warnings that need no reading. After a crash there is no manifest to compare with.
pub fn names_and_copies(
    outputs: &mut [Output],
    sealed: &Sealed,
    checker: &Checker<'_>,
    manifest: Option<&Manifest>,
) {
    let written = sealed.objects().iter().filter(|object| object.size > 0);
    let mut originals: HashMap<_, _> = written.map(|object| (object.sha256, None)).collect();
    for input in manifest.filter(|_| !originals.is_empty()).into_iter().flat_map(|manifest| manifest.from(""))
    {
        originals.entry(input.sha256).and_modify(|original| *original = original.or(Some(input.path)));
    }
    for (output, object) in outputs.iter_mut().zip(sealed.objects()) {
        if checker.route(&object.url).is_some_and(|route| advice::looks_encoded(route.name)) {
            output.warn("encoded-name", "its name looks like encoded data".into());
        }
        match originals.get(&object.sha256) {
            Some(Some(path)) => {
                output.warn("copy-of-input", format!("it is a copy of the input s3://{path}"))
            }
            Some(None) if manifest.is_none() => {
                output.warn("not-examined", "it was not compared with the inputs".into())
            }
            _ => {}
        }
    }
}

/// Reads the outputs, once. A run that is released at once never pays for this.
pub fn contents(receipt: &mut Receipt, held: &Held) -> Result<()> {
    let mut left = MAX_SCAN_IN_ALL;
    for (index, output) in receipt.outputs.iter_mut().enumerate().filter(|(_, output)| output.kind.is_none())
    {
        let most = left.clamp(HEAD_BYTES, MAX_SCAN_EACH);
        let (mut reader, mut head) = (held.read_unverified(index, output)?.take(most), Vec::new());
        let found = reader
            .by_ref()
            .take(HEAD_BYTES)
            .read_to_end(&mut head)
            .and_then(|_| advice::credentials(head.chain(reader)));
        for kind in found.context(|| format!("cannot read {}", output.url))? {
            output.warn("credential", format!("it holds text shaped like {kind}"));
        }
        if output.bytes > most {
            output
                .warn("not-examined", format!("only its first {} were searched for credentials", Size(most)));
        }
        output.kind = Some(output.format.as_deref().unwrap_or(advice::sniff(&head)).to_owned());
        left = left.saturating_sub(output.bytes.min(most));
    }
    Ok(())
}
