//! The objects that a freeze cannot read, and the one error that reports them all.

use std::collections::BTreeMap;

use s3diode_types::text::count;
use s3diode_types::{Error, ErrorKind, Result};
use s3diode_upstream::{Refusal, Unfetched};

use super::collector::MAX_NOTICES;
use super::work::Work;

/// One cause can have several next steps, such as a right on each of two buckets. This many are kept.
const MAX_EXAMPLES: usize = 3;

/// What is known so far about which objects can be read. Each object goes by its index.
pub struct Findings {
    is_readable: Vec<bool>,
    refused: BTreeMap<usize, Refusal>,
    /// For each cause, the first errors that differ in their help.
    examples: BTreeMap<Refusal, Vec<Error>>,
}

impl Findings {
    pub fn new(work: &Work<'_>) -> Self {
        Self {
            is_readable: vec![false; work.builder.count()],
            refused: BTreeMap::new(),
            examples: BTreeMap::new(),
        }
    }

    pub fn has_refusals(&self) -> bool {
        !self.refused.is_empty()
    }

    pub fn knows(&self, index: usize) -> bool {
        self.is_readable[index] || self.refused.contains_key(&index)
    }

    pub fn is_archived(&self, index: usize) -> bool {
        matches!(
            self.refused.get(&index),
            Some(Refusal::Archived | Refusal::Restoring)
        )
    }

    pub fn note_readable(&mut self, index: usize) {
        self.is_readable[index] = true;
    }

    pub fn note_probe(
        &mut self,
        work: &Work<'_>,
        index: usize,
        result: Result<(), Unfetched>,
    ) -> Result<()> {
        match result {
            Ok(()) => self.note_readable(index),
            Err(failure) => self.note_failure(work, index, failure)?,
        }
        Ok(())
    }

    /// Keeps a refusal for the report, and returns any other failure as an error.
    pub fn note_failure(
        &mut self,
        work: &Work<'_>,
        index: usize,
        failure: Unfetched,
    ) -> Result<()> {
        let mut error = failure.error;
        let Some(mut refusal) = failure.refusal else {
            return Err(error.within(cannot_freeze(work, index)));
        };
        if refusal == Refusal::Archived && work.archived.get(&index) == Some(&Refusal::Restoring) {
            refusal = Refusal::Restoring;
            error = error.help(WAIT_FOR_RESTORE);
        }
        self.refused.insert(index, refusal);
        let examples = self.examples.entry(refusal).or_default();
        let is_new = examples.iter().all(|example| example.help != error.help);
        if is_new && examples.len() < MAX_EXAMPLES {
            examples.push(error);
        }
        Ok(())
    }

    /// Counts an object that is listed as archived as refused, without a request.
    pub fn believe_listing(&mut self, work: &Work<'_>, index: usize) {
        if let Some(refusal) = work.archived.get(&index) {
            self.refused.insert(index, *refusal);
        }
    }

    /// `missing` are all the objects that the freeze had to download.
    pub fn report(&self, work: &Work<'_>, missing: &[usize]) -> Error {
        let unchecked = missing.iter().filter(|index| !self.knows(**index)).count();
        let first_error = self.examples.values().flatten().next();
        if self.refused.len() == 1
            && unchecked == 0
            && let Some(&index) = self.refused.keys().next()
            && let Some(error) = first_error
        {
            return error.clone().within(cannot_freeze(work, index));
        }

        let mut by_cause: BTreeMap<Refusal, Vec<usize>> = BTreeMap::new();
        for (&index, &refusal) in &self.refused {
            by_cause.entry(refusal).or_default().push(index);
        }
        let mut causes = Vec::new();
        let mut steps = Vec::new();
        for (&refusal, indices) in &by_cause {
            let cause = cause(refusal);
            causes.push(format!(
                "{} {cause} ({})",
                indices.len(),
                work.name_some(indices)
            ));
            steps.push(format!("if {cause}, {}", self.next_step(refusal)));
        }
        let mut total = format!("{} cannot be read", count(self.refused.len(), "object"));
        if unchecked > 0 {
            total += &format!(", with {unchecked} more not checked");
        }
        let message = format!("cannot freeze the inputs: {total}: {}", causes.join("; "));
        let kind = first_error.map_or(ErrorKind::Upstream, |error| error.kind);
        Error::of_kind(kind, message).help(steps.join("; "))
    }

    fn next_step(&self, refusal: Refusal) -> String {
        match refusal {
            // These two may have no example, because a listing alone can show them.
            Refusal::Archived => RESTORE.to_owned(),
            Refusal::Restoring => WAIT_FOR_RESTORE.to_owned(),
            _ => {
                let examples = self.examples.get(&refusal).into_iter().flatten();
                let helps: Vec<&str> = examples.filter_map(|error| error.help.as_deref()).collect();
                helps.join(", and ")
            }
        }
    }
}

const RESTORE: &str =
    "restore the object with `aws s3api restore-object`, or leave it out with --exclude";
const WAIT_FOR_RESTORE: &str = "wait until the object's restore has finished";

fn cause(refusal: Refusal) -> &'static str {
    match refusal {
        Refusal::Archived => "archived",
        Refusal::Restoring => "still being restored",
        Refusal::Denied => "denied by S3",
        Refusal::KmsKey => "refused by KMS",
        Refusal::CustomerKey => "encrypted with SSE-C",
        Refusal::FilePermissions => "denied by file permissions",
    }
}

fn cannot_freeze(work: &Work<'_>, index: usize) -> String {
    format!("cannot freeze {}", work.describe(index))
}

impl Work<'_> {
    /// Names the first of these objects, and counts the rest. Others chose the names, so each is in
    /// quotes.
    pub(super) fn name_some(&self, indices: &[usize]) -> String {
        let mut names = Vec::new();
        for &index in indices.iter().take(MAX_NOTICES) {
            names.push(format!("{:?}", self.describe(index)));
        }
        let mut text = names.join(", ");
        if indices.len() > MAX_NOTICES {
            text += &format!(" and {} more", indices.len() - MAX_NOTICES);
        }
        text
    }
}
