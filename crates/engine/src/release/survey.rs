//! Listing what a destination holds now.
//!
//! Every release lists every destination from its root, whatever the code did. The listing therefore
//! tells S3 nothing, and the code's questions can be answered from it on the host.

use std::collections::BTreeMap;

use s3diode_types::{Error, Result};
use s3diode_upstream::{CancellationToken, Listed, Visitor, interrupted};

use super::target::Target;

/// The listing of an output fails beyond this many objects, which take 100 requests.
const MAX_IN_AN_OUTPUT: usize = 100_000;
/// The same limit for an updated place. It is twice what the freeze of the updated places may hold.
const MAX_IN_AN_UPDATE: usize = 4_000_000;

/// The objects of one destination, by the `bucket/key` under which the code would see them.
pub type Survey = BTreeMap<String, Listed>;

impl Target {
    /// Lists the whole destination.
    pub async fn survey(&self, stop: &CancellationToken) -> Result<Survey> {
        let max_objects = if self.to.update {
            MAX_IN_AN_UPDATE
        } else {
            MAX_IN_AN_OUTPUT
        };
        let mut collector = Collector {
            root: self.to.url.path(),
            survey: Survey::new(),
            max_objects,
            stop,
        };
        let listing = self.remote.list(&mut collector);
        let Some(listed) = stop.run_until_cancelled(listing).await else {
            return Err(interrupted());
        };
        listed?;
        Ok(collector.survey)
    }

    /// The real URL or local path of the object that the code sees at `path`.
    pub fn real(&self, path: &str) -> String {
        let root = self.to.url.path();
        let name = path.strip_prefix(&root).unwrap_or(path);
        self.to.location.describe(name)
    }
}

struct Collector<'a> {
    /// The destination's `bucket/key`, as the code sees it.
    root: String,
    survey: Survey,
    max_objects: usize,
    stop: &'a CancellationToken,
}

impl Visitor for Collector<'_> {
    fn leaves_out(&self, _: &str) -> bool {
        false
    }

    fn object(&mut self, object: Listed) -> Result<()> {
        if self.stop.is_cancelled() {
            return Err(interrupted());
        }
        if self.survey.len() == self.max_objects {
            let error = Error::limit(format!("it holds over {} objects", self.max_objects));
            return Err(error.help("name the narrower prefix that the code writes to"));
        }
        let path = [self.root.as_str(), &object.name].concat();
        self.survey.insert(path, object);
        Ok(())
    }

    /// A freeze skips the same things, such as sockets, so the code could never have seen them.
    fn skipped(&mut self, _: &str, _: &'static str) {}
}
