//! Looking for matches of some globs in the parts of an input that its listing has skipped.
//!
//! Whether a glob counts as a mistake must not depend on how narrow the listing was. A search reads
//! names only, and adds nothing to the manifest.

use s3diode_config::{Filter, Patterns, Reach, Unmatched};
use s3diode_types::{Context, Result};
use s3diode_upstream::{CancellationToken, Listed, Visitor, interrupted};

use super::work::Listing;

/// Which of an input's lists the globs are from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sought {
    /// The listing has found every match of an include, but for the excluded ones.
    Includes,
    Excludes,
}

struct Search<'a> {
    sought: Sought,
    filter: &'a Filter,
    reach: Reach,
    unmatched: Unmatched<'a>,
    stop: &'a CancellationToken,
}

/// Returns those of `globs` that have no match in the rest of the input either.
pub async fn still_unmatched(
    listing: &Listing<'_>,
    sought: Sought,
    globs: Vec<String>,
    stop: &CancellationToken,
) -> Result<Vec<String>> {
    let Some(first) = globs.first() else {
        return Ok(globs);
    };
    let source = listing.source;
    let patterns = Patterns::new(&globs)?;
    let mut search = Search {
        sought,
        filter: &source.filter,
        reach: Reach::of(&globs),
        unmatched: Unmatched::new(&globs, &patterns),
        stop,
    };
    let listed = listing.remote.list(&mut search);
    let Some(listed) = stop.run_until_cancelled(listed).await else {
        return Err(interrupted());
    };
    if !search.unmatched.is_empty() {
        let location = &source.location;
        listed.context(|| format!("cannot check that '{first}' matches anything in {location}"))?;
    }
    Ok(search.unmatched.globs())
}

impl Visitor for Search<'_> {
    /// A glob that names a file of secrets or an output is no mistake, so those count as matches.
    fn leaves_out(&self, _name: &str) -> bool {
        false
    }

    fn prefixes(&self) -> Vec<String> {
        self.reach.prefixes()
    }

    fn enters(&mut self, folder: &str) -> bool {
        if self.sought == Sought::Excludes {
            self.unmatched.cross_out_covering(folder);
        }
        !self.unmatched.is_empty() && self.reach.enters(folder) && !self.filter.leaves_out(folder)
    }

    fn object(&mut self, object: Listed) -> Result<()> {
        if self.filter.excludes(&object.name) {
            match self.sought {
                Sought::Includes => self.unmatched.cross_out(&object.name),
                Sought::Excludes => self.unmatched.cross_out_covering(&object.name),
            }
        }
        // Only an error ends a listing early. `still_unmatched` ignores it once every glob has matched.
        if self.unmatched.is_empty() || self.stop.is_cancelled() {
            return Err(interrupted());
        }
        Ok(())
    }

    fn skipped(&mut self, _name: &str, _why: &'static str) {}
}
