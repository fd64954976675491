//! The sandbox's folders, for code that does not speak S3: `/in`, `/out`, local outputs at their relative
//! paths, and the rest of the work folder.

mod area;
mod fuse;
mod inputs;
mod moved;
mod show;
mod unsaved;
mod work;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path};

use s3diode_gateway::Gateway;
use s3diode_sandbox::{Editor, FileId, Sandbox};
use s3diode_types::{Error, Location, OUT, Result, S3Url};

use self::area::{Area, Collection};
pub use self::inputs::InputFolder;
pub use self::unsaved::Watched;
pub use self::work::{ChangedFile, Work};
use s3diode_config::Destination;
use s3diode_config::Limits;

#[derive(Debug)]
pub struct Files {
    /// `/out` is the first, if there is one.
    areas: Vec<Area>,
    pub work: Work,
    /// The modification times of what has been cut short. A file keeps its time when it is moved or compressed.
    cut_short: BTreeSet<i128>,
    limits: Limits,
}

/// Something in an area that is not in the outbox.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LeftOut {
    pub path: String,
    pub url: S3Url,
    pub why: String,
    /// The run would lose something by leaving without it.
    pub has_data: bool,
}

/// What has happened in the sandbox since the files were last collected.
#[derive(Debug, Default)]
pub struct Activity {
    /// Every process is dead, and no more will start.
    pub is_last: bool,
    /// A command was killed, or ran out of space, so each file that has changed may be cut short.
    pub was_cut: bool,
    /// The files that a process had open for writing when it was killed.
    pub orphaned: BTreeSet<FileId>,
    /// The files that have been open for writing. Through a mapping they can change and keep their stamps.
    pub open: BTreeSet<FileId>,
}

impl Files {
    pub fn new(sandbox: &Sandbox, destinations: &[Destination], limits: Limits) -> Self {
        let mut areas = Vec::new();
        if let Some(folder) = sandbox.out_folder() {
            areas.push(Area::new(folder, OUT.to_owned(), destinations.to_vec()));
        }
        let work = sandbox.work_folder();
        let mut taken = Vec::<String>::new();
        for to in destinations {
            let Some(path) = relative_path(to) else {
                continue;
            };
            // Through a link, one output can be spelled as if it were inside another.
            if taken.iter().any(|other| {
                Path::new(other).starts_with(&path) || Path::new(&path).starts_with(other)
            }) {
                continue;
            }
            areas.push(Area::new(work.below(&path), path.clone(), vec![to.clone()]));
            taken.push(path);
        }
        Self {
            areas,
            work: Work::new(work, taken, limits.work_bytes),
            cut_short: BTreeSet::new(),
            limits,
        }
    }

    pub fn has_areas(&self) -> bool {
        !self.areas.is_empty()
    }

    /// Brings the outbox into step with the areas.
    pub fn collect(&mut self, gateway: &Gateway, activity: &Activity) -> Vec<LeftOut> {
        let listings = Vec::from_iter(self.areas.iter().map(|area| area.list(&self.limits)));
        for area in &self.areas {
            self.cut_short.extend(
                area.cut_short()
                    .filter_map(|(_, known)| Some(known.stamp?.modified)),
            );
        }
        let mut left_out = Vec::new();
        // What is gone goes first, since a folder or a file of another area may have taken its name.
        for (area, listing) in self.areas.iter_mut().zip(&listings) {
            left_out.extend(area.remove_missing(gateway, listing));
        }
        let mut collection = Collection {
            gateway,
            activity,
            cut_short: &self.cut_short,
            claimed: BTreeSet::new(),
        };
        for (area, listing) in self.areas.iter_mut().zip(&listings) {
            left_out.extend(area.import_changed(listing, &mut collection, &self.limits));
        }
        left_out
    }

    /// Brings the areas into step with what was done by URL or in another area. Call it after [`Files::collect`].
    pub fn refresh(&mut self, gateway: &Gateway, editor: &dyn Editor, open: &BTreeSet<FileId>) {
        for area in &mut self.areas {
            area.refresh(gateway, editor, open, &self.limits);
        }
    }

    /// The paths of the files that may be cut short.
    pub fn cut_short(&self) -> BTreeSet<String> {
        let mut paths = BTreeMap::new();
        for area in &self.areas {
            for (name, known) in area.cut_short() {
                // One path is enough for an object that two areas show.
                paths
                    .entry(&known.url)
                    .or_insert_with(|| area.path_of(name));
            }
        }
        paths.into_values().collect()
    }

    /// The objects that the code has written, and that an area lacks or has an old form of.
    pub fn unshown(&self) -> BTreeSet<S3Url> {
        self.areas
            .iter()
            .flat_map(|area| area.unshown.iter().cloned())
            .collect()
    }

    /// The paths of the files that a crash would lose.
    fn unsaved(&self) -> Vec<String> {
        let mut paths = Vec::new();
        for area in &self.areas {
            paths.extend(area.unsaved(&self.limits));
        }
        paths.extend(self.work.unsaved());
        paths
    }

    /// The URL of a path in one of the areas.
    pub fn url_of(&self, path: &str) -> Option<S3Url> {
        self.areas
            .iter()
            .find_map(|area| Some(area.url_of(area.name_of(path)?)))
    }
}

/// The code's relative paths would lead to the work folder, and its changes there would never be applied.
pub fn refuse_update_of_current_folder(destinations: &[Destination]) -> Result<()> {
    let Ok(current) = std::env::current_dir().map(Location::Folder) else {
        return Ok(());
    };
    match destinations
        .iter()
        .find(|to| to.update && to.location.contains(&current))
    {
        Some(to) => Err(Error::invalid(format!(
            "cannot update {}: the current folder is part of it",
            to.location
        ))
        .help("run from the folder above it, where the code finds it at the same relative path")),
        None => Ok(()),
    }
}

/// Where a local destination is below the current folder, and so below the work folder.
fn relative_path(to: &Destination) -> Option<String> {
    let Location::Folder(real) = &to.location else {
        return None;
    };
    let current = std::env::current_dir().ok()?;
    let spelled = current.join(to.spelled.as_ref()?);
    for path in [&spelled, real] {
        let Ok(below) = path.strip_prefix(&current) else {
            continue;
        };
        let parts = below.components().map(|part| match part {
            Component::Normal(name) => name.to_str(),
            _ => None,
        });
        if let Some(parts) = parts
            .collect::<Option<Vec<_>>>()
            .filter(|parts| !parts.is_empty())
        {
            return Some(parts.join("/"));
        }
    }
    None
}
