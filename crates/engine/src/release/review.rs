//! What an operator can choose about a release. No choice gets past the rules.

use s3diode_types::text::count;
use s3diode_types::{Error, ErrorKind, LabelledDigest, Result};

use crate::receipt::{Progress, Receipt, Violation};
use crate::seal::Checker;

/// An operator's choices. A run that is due is released with the defaults.
#[derive(Clone, Debug, Default)]
pub struct Review {
    /// Replace objects that have other contents.
    pub overwrite: bool,
    /// Release beside other objects, although the code saw the output as empty.
    pub add: bool,
    /// The part to release. `None` stands for the whole run.
    pub only: Option<Selection>,
    /// The digest of the outbox that was reviewed.
    pub expect: Option<LabelledDigest>,
    /// The destinations may now be on another server than they were when the run started.
    pub new_endpoint: bool,
    /// Release although a budget has no room. It counts only together with `expect`, and only the
    /// host's operator may set it: a caller of the control API is whom a budget limits.
    pub over_budget: bool,
}

/// Some of a run's outputs and deletes.
#[derive(Clone, Debug)]
pub struct Selection {
    /// Their indices in the receipt, sorted.
    pub(super) indices: Vec<usize>,
}

impl Selection {
    /// The changes whose name below their place, or whose URL, matches one of the globs.
    /// A glob that matches nothing is an error. After a lost write, only a URL selects a delete or
    /// a replacement.
    pub fn matching(receipt: &Receipt, globs: &[String]) -> Result<Self> {
        let checker = Checker::new(&receipt.record.destinations)?;
        let doubtful = receipt.doubtful_removals();
        let mut indices = Vec::new();
        for pattern in globs {
            let glob = s3diode_rules::glob(pattern)?.compile_matcher();
            let before = indices.len();
            for (index, url) in receipt.urls().enumerate() {
                let is_match = if pattern.starts_with("s3://") {
                    glob.is_match(url.to_string())
                } else if doubtful.contains(&index) {
                    false
                } else {
                    let route = checker.route(url);
                    route.is_some_and(|route| glob.is_match(route.rule_name))
                };
                if is_match {
                    indices.push(index);
                }
            }
            if indices.len() == before {
                if let Some(error) = receipt.lost_write_error()
                    && !pattern.starts_with("s3://")
                {
                    return Err(error.within(format!("no addition matches {pattern}")));
                }
                let run = &receipt.record.run;
                let error = Error::invalid(format!("no output of run {run} matches {pattern}"));
                return Err(error.help(
                    "a glob is matched against the name below the output, and only ** crosses a /",
                ));
            }
        }
        indices.sort_unstable();
        Ok(Self { indices })
    }

    pub(super) fn indices(&self) -> &[usize] {
        &self.indices
    }
}

impl Review {
    /// Fails unless the chosen changes may leave, as far as the run itself decides that.
    pub fn check(&self, receipt: &Receipt) -> Result<()> {
        receipt.expect(self.expect)?;
        let violations = self.violations(receipt)?;
        if let Some(Violation { url, message }) = violations.first() {
            let objects = count(violations.len(), "object");
            let error = Error::refused(format!(
                "the rules refuse {objects}, so nothing was sent; the first is {url}: {message}"
            ));
            return Err(error.help(
                "release a part that keeps to the rules with --only GLOB, or discard the run",
            ));
        }
        // Results that may be wrong or incomplete leave only if an operator names them.
        if self.only.is_none() {
            if let Some(error) = receipt.record.damaged_input_error() {
                return Err(error.with_kind(ErrorKind::Refused));
            }
            if let Some(error) = receipt.lost_write_error() {
                return Err(error);
            }
            if let Some(error) = receipt.record.left_out_error() {
                return Err(error);
            }
            if let Some(error) = receipt.cut_short_error() {
                return Err(error);
            }
        }
        Ok(())
    }

    /// What has left before, or has been tried, counts against the rules together with what is chosen now.
    fn violations(&self, receipt: &Receipt) -> Result<Vec<Violation>> {
        let counts = |index| self.chooses(index) || receipt.progress(index) != Progress::Waiting;
        let mut outputs = Vec::new();
        for (index, output) in receipt.outputs.iter().enumerate() {
            if counts(index) || output.attempted {
                outputs.push(output);
            }
        }
        let mut deletes = Vec::new();
        for (index, delete) in receipt.deletes.iter().enumerate() {
            if counts(receipt.outputs.len() + index) || delete.attempted {
                deletes.push(delete);
            }
        }
        let checker = Checker::new(&receipt.record.destinations)?;
        Ok(checker.violations(&outputs, &deletes))
    }

    /// The digest of the outbox that the operator lets past a budget, if they do.
    /// [`Review::check`] has compared it with the run's.
    pub(super) fn digest_past_budget(&self) -> Option<LabelledDigest> {
        if !self.over_budget {
            return None;
        }
        self.expect
    }

    /// Whether the change at this index of the receipt is to be released.
    pub(super) fn chooses(&self, index: usize) -> bool {
        match &self.only {
            Some(selection) => selection.indices.binary_search(&index).is_ok(),
            None => true,
        }
    }
}
