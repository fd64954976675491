//! What a destination holds now. Every release lists every destination, whatever the code did.

use std::collections::BTreeMap;

use s3diode_types::{Error, Result};
use s3diode_upstream::{CancellationToken, Listed, Visitor, interrupted};

use super::target::Target;

/// A listing of so many objects takes 100 requests.
const MAX_IN_AN_OUTPUT: usize = 100_000;
/// Twice what a freeze of updated places may hold.
const MAX_IN_AN_UPDATE: usize = 4_000_000;

/// The objects by `bucket/key`, as the code would see them.
pub type Survey = BTreeMap<String, Listed>;

struct Collector<'a> {
    root: String,
    survey: Survey,
    most: usize,
    stop: &'a CancellationToken,
}

impl Target {
    pub async fn survey(&self, stop: &CancellationToken) -> Result<Survey> {
        let most = if self.to.update {
            MAX_IN_AN_UPDATE
        } else {
            MAX_IN_AN_OUTPUT
        };
        let mut collector = Collector {
            root: self.to.url.path(),
            survey: Survey::new(),
            most,
            stop,
        };
        stop.run_until_cancelled(self.remote.list(&mut collector))
            .await
            .ok_or_else(interrupted)??;
        Ok(collector.survey)
    }

    /// The URL or path at the destination of what the code sees at `path`.
    pub fn real(&self, path: &str) -> String {
        self.to
            .location
            .describe(path.strip_prefix(&self.to.url.path()).unwrap_or(path))
    }
}

impl Visitor for Collector<'_> {
    fn leaves_out(&self, _: &str) -> bool {
        false
    }

    fn object(&mut self, object: Listed) -> Result<()> {
        if self.stop.is_cancelled() {
            return Err(interrupted());
        }
        if self.survey.len() == self.most {
            return Err(Error::limit(format!("it holds over {} objects", self.most))
                .help("name the narrower prefix that the code writes to"));
        }
        self.survey
            .insert([self.root.as_str(), &object.name].concat(), object);
        Ok(())
    }

    /// What is not a regular file would not be an object of an update either.
    fn skipped(&mut self, _: &str, _: &'static str) {}
}
