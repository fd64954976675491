//! Refusing a glob that matches nothing, which would leave the code with less data than was meant.

use std::collections::HashSet;

use s3diode_config::{Plan, Unmatched};
use s3diode_types::secret::may_be_secret;
use s3diode_types::{Context, Error, Result};

use super::work::{Listing, Work};

/// An error names at most this many globs.
const MAX_NAMED: usize = 10;

impl Work<'_> {
    /// Call it once every input has been listed. An input's own globs must each match in that input,
    /// and each glob of `--include` must match in at least one of the inputs that it applies to.
    pub(super) fn check_globs(&self, plan: &Plan) -> Result<()> {
        // A lock's objects are taken as they are, whatever globs once chose them.
        if plan.claim.is_some() {
            return Ok(());
        }
        let mut unmatched_flags = plan.flag_globs.clone();
        for listing in &self.listings {
            let source = listing.source;
            if source.is_update {
                // Such a glob lets a file of secrets into an updated place, which need not have the file yet.
                unmatched_flags.retain(|glob| !glob.split('/').any(may_be_secret));
            }
            if source.include.is_empty() {
                continue;
            }
            let unmatched = self.unmatched_globs(listing);
            if source.include == plan.flag_globs {
                let unmatched: HashSet<String> = unmatched.into_iter().collect();
                unmatched_flags.retain(|glob| unmatched.contains(glob));
            } else if !unmatched.is_empty() {
                let error = match_nothing(&unmatched, "its objects");
                return Err(error).context(|| format!("cannot freeze {}", source.location));
            }
        }
        if !unmatched_flags.is_empty() {
            return Err(match_nothing(&unmatched_flags, "the inputs' objects"));
        }
        Ok(())
    }

    fn unmatched_globs(&self, listing: &Listing<'_>) -> Vec<String> {
        let mut unmatched = Unmatched::new(listing.source);
        for index in listing.indices.clone() {
            if unmatched.is_empty() {
                break;
            }
            let path = self.builder.listed(index).path;
            unmatched.cross_out(&path[listing.root.len()..]);
        }
        unmatched.patterns()
    }
}

/// The error for `globs` that match none of some `objects`, as in "its 3 objects".
pub fn match_nothing(globs: &[String], objects: &str) -> Error {
    let quoted = globs.iter().take(MAX_NAMED).map(|glob| format!("'{glob}'"));
    let mut named = quoted.collect::<Vec<_>>().join(", ");
    if globs.len() > MAX_NAMED {
        named += &format!(" and {} more", globs.len() - MAX_NAMED);
    }
    let message = if globs.len() == 1 {
        format!("the glob {named} matches none of {objects}")
    } else {
        format!("the globs {named} match none of {objects}")
    };
    Error::not_found(message).help(
        "correct or remove each such glob; a glob is matched against the whole name below the input, and only ** \
         crosses a /, as in '**/*.csv'",
    )
}
