//! Making sure that an excluded object is not frozen after all, and telling of near misses.

use s3diode_config::{Patterns, Source};
use s3diode_types::{Error, Location, Result};

use super::work::{Listing, Work};
use crate::observer::Observer;
use crate::table_formats::folder_of;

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
        let table = ExcludedTable::of(excluding, other.source)?;
        for name in self.names(other) {
            for path in real_paths(&other.source.location, name) {
                let Some(name_there) = path.strip_prefix(&root) else {
                    continue;
                };
                let is_excluded = match &table {
                    Some(table) if name_there.starts_with(&table.folder) => {
                        table.narrower.covers_below(&table.folder, name_there)
                    }
                    _ => excluding.filter.excludes(name_there),
                };
                if is_excluded {
                    let url = other.source.url.join(name);
                    let message = format!(
                        "the input {root} excludes {path}, but the code would see it as {url}"
                    );
                    return Err(Error::invalid(message).help(help_for_overlap(other.source)));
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

/// A table whose own folder is excluded from the input around it, to make room for one snapshot.
struct ExcludedTable {
    /// The table's name in that input, with its final slash.
    folder: String,
    /// The input's excludes, without those that match every name in the folder.
    narrower: Patterns,
}

impl ExcludedTable {
    fn of(excluding: &Source, other: &Source) -> Result<Option<Self>> {
        let location = other.location.to_string();
        let Some(folder) = location.strip_prefix(&excluding.location.to_string()) else {
            return Ok(None);
        };
        // An exclude of a folder above the table was not written with the table in mind.
        let above = folder_of(folder.trim_end_matches('/'));
        let filter = &excluding.filter;
        if other.table.is_none() || !filter.excludes(folder) || filter.excludes(above) {
            return Ok(None);
        }
        // No glob spells this name out, so only a glob such as `events/*` matches it.
        let any_name = format!("{folder}\u{1}\u{2}\u{3}");
        let mut narrower = Vec::new();
        for glob in &excluding.exclude {
            if !Patterns::new(std::slice::from_ref(glob))?.matches(&any_name) {
                narrower.push(glob.clone());
            }
        }
        Ok(Some(Self {
            folder: folder.to_owned(),
            narrower: Patterns::new(&narrower)?,
        }))
    }
}

fn help_for_overlap(other: &Source) -> &'static str {
    if other.table.is_some() {
        "a table's snapshot is frozen whole, so exclude the table's own folder, and nothing above it or in it"
    } else if other.is_update {
        "an updated place is frozen whole, so update a place without that object, or remove the exclude"
    } else {
        "exclude it from both inputs with --exclude-for, or choose places that do not overlap"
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
