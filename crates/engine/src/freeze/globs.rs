//! Refusing a glob that matches nothing. A mistyped include would leave the code with less data than
//! was meant, and a mistyped exclude would give it data that was meant to be kept away.

use std::collections::HashSet;

use s3diode_config::{Plan, Source, Unmatched};
use s3diode_types::secret::may_be_secret;
use s3diode_types::text::count;
use s3diode_types::{Context, Error, Location, Result};
use s3diode_upstream::CancellationToken;

use super::choice::LeftOut;
use super::search::{Sought, still_unmatched};
use super::work::{Listing, Work};
use crate::observer::Observer;

/// An error names at most this many globs.
const MAX_NAMED: usize = 10;

impl Work<'_> {
    /// Call it once every input has been listed. An input's own globs must each match in that input.
    /// Each glob of `--include` or `--exclude` must match in at least one of the inputs that it applies to.
    pub(super) async fn check_globs(
        &self,
        plan: &Plan,
        observer: &dyn Observer,
        stop: &CancellationToken,
    ) -> Result<()> {
        self.check_excluded_is_absent()?;
        // A lock's objects are taken as they are, whatever globs once chose them.
        if plan.claim.is_some() {
            return Ok(());
        }
        self.check_includes(plan, stop).await?;
        self.check_own_excludes(stop).await?;
        let mut sources = plan.sources.iter();
        let shared_excludes = match sources.find(|source| !source.shared_exclude.is_empty()) {
            Some(source) => source.shared_exclude.as_slice(),
            None => &[],
        };
        self.check_shared_excludes(shared_excludes, stop).await?;
        self.tell_of_near_misses(shared_excludes, observer)
    }

    async fn check_includes(&self, plan: &Plan, stop: &CancellationToken) -> Result<()> {
        let mut unmatched_flags = plan.flag_globs.clone();
        let mut sharing = Vec::new();
        for listing in &self.listings {
            let source = listing.source;
            if source.is_update {
                // Such a glob lets a file of secrets into an updated place, which need not have the file yet.
                unmatched_flags.retain(|glob| !glob.split('/').any(may_be_secret));
            }
            if source.include.is_empty() {
                continue;
            }
            let unmatched = self.unmatched_includes(listing);
            if source.include == plan.flag_globs {
                keep_only(&mut unmatched_flags, &unmatched);
                sharing.push(listing);
                continue;
            }
            let unmatched = without_overruled(listing, unmatched, stop).await?;
            if !unmatched.is_empty() {
                let error = match_nothing("glob", &unmatched, "its objects");
                return Err(error).context(|| format!("cannot freeze {}", source.location));
            }
        }
        for listing in sharing {
            unmatched_flags = without_overruled(listing, unmatched_flags, stop).await?;
        }
        if !unmatched_flags.is_empty() {
            let objects = "the inputs' objects";
            return Err(match_nothing("glob", &unmatched_flags, objects));
        }
        Ok(())
    }

    fn unmatched_includes(&self, listing: &Listing<'_>) -> Vec<String> {
        let source = listing.source;
        let mut unmatched = Unmatched::new(&source.include, &source.filter.include);
        for name in self.names(listing) {
            if unmatched.is_empty() {
                break;
            }
            unmatched.cross_out(name);
        }
        unmatched.globs()
    }

    async fn check_own_excludes(&self, stop: &CancellationToken) -> Result<()> {
        for (position, left_out) in &self.left_out {
            let listing = &self.listings[*position];
            let mut unmatched = listing.source.own_exclude.clone();
            keep_only(&mut unmatched, &left_out.unmatched_excludes);
            let unmatched = without_unlisted(listing, left_out, unmatched, stop).await?;
            if !unmatched.is_empty() {
                let error = match_nothing("exclude", &unmatched, "its objects");
                return Err(error).context(|| format!("cannot freeze {}", listing.source.location));
            }
        }
        Ok(())
    }

    async fn check_shared_excludes(
        &self,
        globs: &[String],
        stop: &CancellationToken,
    ) -> Result<()> {
        let mut unmatched = globs.to_vec();
        let mut sharing = Vec::new();
        for (position, left_out) in &self.left_out {
            let listing = &self.listings[*position];
            if !listing.source.shared_exclude.is_empty() {
                keep_only(&mut unmatched, &left_out.unmatched_excludes);
                sharing.push((listing, left_out));
            }
        }
        for (listing, left_out) in sharing {
            unmatched = without_unlisted(listing, left_out, unmatched, stop).await?;
        }
        if !unmatched.is_empty() {
            return Err(match_nothing("exclude", &unmatched, "the inputs' objects"));
        }
        Ok(())
    }
}

/// Drops the includes that match an excluded object. The exclude wins, and neither is a mistake.
async fn without_overruled(
    listing: &Listing<'_>,
    includes: Vec<String>,
    stop: &CancellationToken,
) -> Result<Vec<String>> {
    if listing.source.exclude.is_empty() {
        return Ok(includes);
    }
    still_unmatched(listing, Sought::Includes, includes, stop).await
}

/// Drops the excludes that match a name which the input's listing did not show.
async fn without_unlisted(
    listing: &Listing<'_>,
    left_out: &LeftOut,
    excludes: Vec<String>,
    stop: &CancellationToken,
) -> Result<Vec<String>> {
    let source = listing.source;
    // The listing of a folder never shows the files of secrets.
    let is_folder = matches!(source.location, Location::Folder(_));
    if !left_out.is_partial && !is_folder && !source.filter.leaves_out_any() {
        return Ok(excludes);
    }
    still_unmatched(listing, Sought::Excludes, excludes, stop).await
}

fn keep_only(globs: &mut Vec<String>, kept: &[String]) {
    let kept: HashSet<&String> = kept.iter().collect();
    globs.retain(|glob| kept.contains(glob));
}

/// The error for an input without objects, if its globs may be the reason.
pub fn nothing_chosen(source: &Source, left_out: &LeftOut) -> Option<Error> {
    if left_out.has_excluded {
        let error = Error::not_found("its excludes leave no object to freeze");
        return Some(error.help("exclude less, or leave this input out"));
    }
    // The objects in the part that was not listed cannot be counted, and there may be none.
    if left_out.is_partial {
        let objects = "its objects, if it has any";
        return Some(match_nothing("glob", &source.include, objects));
    }
    if left_out.not_included > 0 {
        let objects = format!("its {}", count(left_out.not_included, "object"));
        return Some(match_nothing("glob", &source.include, &objects));
    }
    None
}

/// The error for `globs` that match none of some `objects`, as in "its 3 objects". `noun` is what
/// the error calls one of the globs.
fn match_nothing(noun: &str, globs: &[String], objects: &str) -> Error {
    let quoted = globs.iter().take(MAX_NAMED).map(|glob| format!("'{glob}'"));
    let mut named = quoted.collect::<Vec<_>>().join(", ");
    if globs.len() > MAX_NAMED {
        named += &format!(" and {} more", globs.len() - MAX_NAMED);
    }
    let message = if globs.len() == 1 {
        format!("the {noun} {named} matches none of {objects}")
    } else {
        format!("the {noun}s {named} match none of {objects}")
    };
    Error::not_found(message).help(
        "correct or remove each such glob; a glob is matched against the whole name below the input, and only ** \
         crosses a /, as in '**/*.csv'",
    )
}
