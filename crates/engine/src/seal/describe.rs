//! Describing each object and each delete of a sealed outbox as it would leave, with its violation.

use std::fs::File;
use std::io::{self, BufWriter};
use std::path::Path;

use s3diode_store::files::{self, Durability};
use s3diode_store::{Growth, Original, Originals, RunDir, SealedObject, SealedOutbox};
use s3diode_types::{Context, Digest, Error, Result, S3Url};

use super::check::Checker;
use super::metadata::{self, FrozenEncodings};
use super::typed::{Finding, TypedChecks};
use crate::receipt::{Change, Delete, Output};
use crate::storage::canonical_path;
use crate::table_formats::misplaced_table;

impl Checker<'_> {
    /// Describes each object. The canonical form of each typed output is stored in the run's outbox.
    pub fn outputs(
        &self,
        sealed: &SealedOutbox,
        originals: &Originals,
        dir: &RunDir,
    ) -> Result<Vec<Output>> {
        let mut describer = Describer {
            checker: self,
            sealed,
            originals,
            outbox: &dir.outbox(),
            growth: Growth::of(dir.footprint()),
            typed: TypedChecks::default(),
            encodings: FrozenEncodings::of(originals),
        };
        let mut outputs = Vec::new();
        for (index, object) in sealed.objects().iter().enumerate() {
            outputs.push(describer.describe(index, object)?);
        }
        Ok(outputs)
    }

    /// Describes each delete of a frozen object.
    pub fn deletes(&self, sealed: &SealedOutbox, originals: &Originals) -> Result<Vec<Delete>> {
        let mut deletes = Vec::new();
        for path in sealed.deleted() {
            let url = S3Url::from_path(path)?;
            let not_frozen = || {
                Error::damaged(format!("the run deletes {url}, which it did not freeze"))
                    .help("discard the run")
            };
            let original = originals.objects.get(path).ok_or_else(not_frozen)?;
            let route = self.route(&url).ok_or_else(not_frozen)?;
            let to = self.destination(&route);
            // Rules are written for objects, and would refuse the delete of a directory marker. In a
            // place with rules the marker therefore stays, which makes no difference to readers.
            let is_marker = url.is_prefix();
            if is_marker && !to.rules.is_empty() {
                continue;
            }
            deletes.push(Delete {
                destination: to.location.describe(route.name),
                bytes: original.size,
                released: false,
                violation: self.admit_delete(&url).err(),
                maybe_released: false,
                attempted: false,
                url,
            });
        }
        Ok(deletes)
    }
}

/// What describing the objects of one outbox needs.
struct Describer<'a> {
    checker: &'a Checker<'a>,
    sealed: &'a SealedOutbox,
    originals: &'a Originals,
    outbox: &'a Path,
    growth: Growth,
    typed: TypedChecks<'a>,
    encodings: FrozenEncodings<'a>,
}

impl Describer<'_> {
    /// An object gets only the first violation that is found.
    fn describe(&mut self, index: usize, object: &SealedObject) -> Result<Output> {
        let checker = self.checker;
        let url = &object.url;
        let real = checker
            .route(url)
            .map(|route| checker.destination(&route).location.describe(route.name));
        let mut output = Output::new(object, real);

        // This comes first, because the rest goes by the contents that would leave.
        self.apply_rule(index, object, &mut output)?;
        if let Some(to) = checker.destination_of(url) {
            let original = self.originals.objects.get(&url.path());
            metadata::describe(&mut output, object, to, original, &self.encodings);
            if to.update {
                output.change = Some(change(&output, original));
            }
        }
        if output.violation.is_none() && output.change == Some(Change::Replaced) {
            output.violation = checker.admit_replacement(url).err();
        }
        if output.violation.is_none() {
            output.violation = misplaced_table(url, self.sealed.read(object));
        }
        Ok(output)
    }

    /// Checks the object against its rule. A typed output is rewritten in its format's canonical
    /// form, so that its spelling carries no message, and `output` then describes that form.
    fn apply_rule(
        &mut self,
        index: usize,
        object: &SealedObject,
        output: &mut Output,
    ) -> Result<()> {
        let (route, content) = match self.checker.admit(&object.url, object.size) {
            Ok(admitted) => admitted,
            Err(why) => {
                output.violation = Some(why);
                return Ok(());
            }
        };
        let Some(rule) = self.checker.typed_rule(&route) else {
            return Ok(());
        };
        let path = canonical_path(self.outbox, index);
        let stored = store_canonical(&path, |out| {
            let open = || Ok(self.sealed.read(object));
            self.typed
                .check_into_file(rule, object.size, open, out, &self.growth)
        });
        match stored.context(|| format!("cannot check {}", object.url))? {
            Canonical::Invalid(why) => output.violation = Some(why),
            Canonical::Stored { bytes, sha256 } => {
                output.bytes = bytes;
                output.sha256 = sha256;
                output.format = content.format().map(Into::into);
            }
        }
        Ok(())
    }
}

/// The result of rewriting a typed output.
enum Canonical {
    Stored {
        bytes: u64,
        sha256: Digest,
    },
    /// The object breaks its rule for this reason.
    Invalid(String),
}

/// Stores what `rewrite` writes at `path`. An invalid object leaves no file.
fn store_canonical(
    path: &Path,
    rewrite: impl FnOnce(&mut BufWriter<&File>) -> io::Result<Finding>,
) -> io::Result<Canonical> {
    let mut invalid = None;
    let written = files::replace(path, Durability::Synced, |out| {
        invalid = rewrite(out)?.violation;
        if invalid.is_some() {
            // Any error makes `replace` drop the unfinished file.
            return Err(io::ErrorKind::InvalidData.into());
        }
        Ok(())
    });
    if let Some(why) = invalid {
        return Ok(Canonical::Invalid(why));
    }
    written?;
    let file = File::open(path)?;
    let bytes = file.metadata()?.len();
    let sha256 = Digest::of_reader(file)?;
    Ok(Canonical::Stored { bytes, sha256 })
}

/// What the output does to an updated place that held `original` under its name.
fn change(output: &Output, original: Option<&Original>) -> Change {
    let Some(original) = original else {
        return Change::Added;
    };
    if original.sha256 == output.sha256 && original.content_encoding == output.content_encoding {
        Change::Unchanged
    } else {
        Change::Replaced
    }
}
