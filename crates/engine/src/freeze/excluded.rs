//! Making sure that an excluded object is not frozen after all, and telling of near misses.

use s3diode_config::{Patterns, Source};
use s3diode_types::{Error, Location, Result};

use super::work::{Listing, Work};
use crate::observer::Observer;

impl Work<'_> {
    /// Refuses an object that one input excludes and another source has. Dropping the object from
    /// the other source is no option, since a table or an updated place has to be whole.
    pub(super) fn check_excluded_is_absent(&self) -> Result<()> {
        for (position, listing) in self.listings.iter().enumerate() {
            let excluding = listing.source;
            if excluding.exclude.is_empty() {
                continue;
            }
            for (other_position, other) in self.listings.iter().enumerate() {
                let location = &other.source.location;
                let overlaps =
                    location.contains(&excluding.location) || excluding.location.contains(location);
                if overlaps && other_position != position {
                    self.check_other_source(excluding, other)?;
                }
            }
        }
        Ok(())
    }

    fn check_other_source(&self, excluding: &Source, other: &Listing<'_>) -> Result<()> {
        let root = excluding.location.to_string();
        for name in self.names(other) {
            for path in real_paths(&other.source.location, name) {
                if let Some(name_there) = path.strip_prefix(&root)
                    && excluding.filter.excludes(name_there)
                {
                    let url = other.source.url.join(name);
                    let message = format!(
                        "the input {root} excludes {path}, but the code would see it as {url}"
                    );
                    return Err(Error::invalid(message).help(
                        "exclude it from both inputs with --exclude-for, or choose places that do not overlap",
                    ));
                }
            }
        }
        Ok(())
    }

    /// Names frozen objects that the operator may believe to be excluded, one for each source.
    /// `shared_globs` are those of `--exclude`.
    pub(super) fn tell_of_near_misses(
        &self,
        shared_globs: &[String],
        observer: &dyn Observer,
    ) -> Result<()> {
        let shared = Patterns::new(shared_globs)?;
        for listing in &self.listings {
            let source = listing.source;
            let is_whole = source.is_update || source.table.is_some();
            let mut names = self.names(listing);
            if is_whole
                && !shared.is_empty()
                && let Some(name) = names.find(|name| shared.covers(name))
            {
                observer.notice(&format!(
                    "{} is frozen although --exclude matches it, since tables and updated places are frozen whole",
                    source.location.describe(name)
                ));
            } else if !source.exclude.is_empty()
                && let Some(name) = names.find(|name| matches_a_part(&source.filter.exclude, name))
            {
                observer.notice(&format!(
                    "{} is frozen, since an exclude matches only from the top of its input; \
                     to match at every level, start the glob with **/",
                    source.location.describe(name)
                ));
            }
        }
        Ok(())
    }

    /// The names of the objects that are frozen from one source.
    pub(super) fn names(&self, listing: &Listing<'_>) -> impl Iterator<Item = &str> {
        let start = listing.root.len();
        let indices = listing.indices.clone();
        indices.map(move |index| &self.builder.listed(index).path[start..])
    }
}

/// The object's real URL or path, and for a local file also the path that its links lead to.
fn real_paths(location: &Location, name: &str) -> Vec<String> {
    let mut paths = vec![location.describe(name)];
    if let Location::Folder(root) = location
        && let Ok(target) = root.join(name).canonicalize()
    {
        paths.push(target.display().to_string());
    }
    paths
}

/// Whether a glob would match one part of the name if that part were at the top of the input.
fn matches_a_part(patterns: &Patterns, name: &str) -> bool {
    let mut deeper_parts = name.split_inclusive('/').skip(1);
    deeper_parts.any(|part| patterns.covers(part))
}
