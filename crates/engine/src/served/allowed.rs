//! The places that a request may name. A request names a place by the URL at which the code sees
//! it, and only the operator says where that place really is.

use std::cmp::Reverse;
use std::path::{Path, PathBuf};

use s3diode_config::{StageSpec, resolve};
use s3diode_gateway::unsafe_name;
use s3diode_types::{
    Access, Context, Error, Guarded, Location, Place, RUN_PLACEHOLDER, Result, RunId, S3Url,
    resolve_path,
};

/// The places given with `--allow-in`, those given with `--allow-out`, or a tenant's part of either.
#[derive(Debug)]
pub struct Allowed {
    /// What a message calls the places.
    flag: &'static str,
    is_tenants: bool,
    /// The longest URL comes first, so that the narrowest place decides.
    roots: Vec<Root>,
}

#[derive(Clone, Debug)]
struct Root {
    location: Location,
    url: S3Url,
}

impl Allowed {
    pub fn new(flag: &'static str, typed: &[String], guarded: &[Guarded]) -> Result<Self> {
        let mut roots = Vec::new();
        for text in typed {
            let cannot = || format!("cannot use {flag} {text}");
            let place: Place = text.parse().context(cannot)?;
            let (location, url) = resolve(&place, guarded).context(cannot)?;
            roots.push(Root { location, url });
        }
        roots.sort_by_key(|root| Reverse(root.url.key.len()));
        Ok(Self {
            flag,
            is_tenants: false,
            roots,
        })
    }

    /// No places yet. `name` is what a message calls them.
    pub fn of_tenant(name: &'static str) -> Self {
        Self {
            flag: name,
            is_tenants: true,
            roots: Vec::new(),
        }
    }

    /// The places at and below this prefix. A link in a folder cannot lead out of the part, and so
    /// not into another tenant's part of the same folder.
    pub fn part_at(&self, prefix: &S3Url) -> Result<Self> {
        let asked = Place {
            location: Location::S3(prefix.clone()),
            alias: None,
        };
        let mut part = Self::of_tenant(self.flag);
        for root in &self.roots {
            if prefix.contains(&root.url) && root.url != *prefix {
                part.roots.push(root.clone());
            }
        }
        // The prefix has the shortest URL, and so comes last.
        part.roots.push(Root {
            location: self.place(&asked)?.location,
            url: prefix.clone(),
        });
        Ok(part)
    }

    pub fn extend(&mut self, other: &Self) {
        self.roots.extend_from_slice(&other.roots);
        self.roots.sort_by_key(|root| Reverse(root.url.key.len()));
    }

    /// Whether a URL, or a real location, is in both.
    pub fn overlaps(&self, other: &Self) -> bool {
        for one in &self.roots {
            for another in &other.roots {
                if one.encloses(another) || another.encloses(one) {
                    return true;
                }
            }
        }
        false
    }

    /// Whether a real location is in one of the places. A folder's path has to be without links.
    pub fn contains(&self, location: &Location) -> bool {
        let mut roots = self.roots.iter();
        roots.any(|root| root.location.contains(location))
    }

    /// Whether a run's destination is the whole of the place that has the shortest URL.
    pub fn is_outermost(&self, location: &Location, run: &RunId) -> bool {
        let Some(root) = self.roots.last() else {
            return false;
        };
        root.location_for(run).as_ref() == Some(location)
    }

    /// Fails if a request could name a place in the stage's bucket.
    pub fn check_apart_from(&self, stage: &StageSpec) -> Result<()> {
        for root in &self.roots {
            stage.check_apart_from(&root.location, &Access::default())?;
        }
        Ok(())
    }

    /// The real place for one that a request names.
    pub fn place(&self, asked: &Place) -> Result<Place> {
        let Location::S3(url) = &asked.location else {
            return Err(self.refusal("a request cannot name a local path"));
        };
        let Some((root, rest)) = self.root_of(url) else {
            return Err(self.refusal(&format!("it is not under {}", self.flag)));
        };
        // Some servers and proxies resolve `..`, as every folder does.
        let is_folder = matches!(root, Location::Folder(_));
        let name = rest.strip_suffix('/').unwrap_or(rest);
        if !rest.is_empty()
            && let Some(why) = unsafe_name(name, is_folder)
        {
            return Err(self.refusal(why));
        }
        let location = match root {
            Location::S3(root) => Location::S3(root.join(rest)),
            Location::Folder(_) if !url.is_prefix() => {
                let error = Error::forbidden("it is one key of a local folder");
                return Err(error.help("name a prefix, which ends with a slash"));
            }
            Location::Folder(root) => match below(root, rest) {
                Some(path) => Location::Folder(path),
                None => return Err(self.refusal("a link leads out of its folder")),
            },
        };
        let alias = asked.alias.as_ref().unwrap_or(url);
        Ok(Place {
            location,
            alias: Some(alias.clone()),
        })
    }

    /// The allowed location that holds the URL, and the rest of the URL below it.
    fn root_of<'u>(&self, url: &'u S3Url) -> Option<(&Location, &'u str)> {
        for root in &self.roots {
            if let Some(rest) = root.url.relative(url) {
                return Some((&root.location, rest));
            }
        }
        None
    }

    /// Checks a run's destination again at its release. `{run}` in an allowed place stands for the run's id.
    pub fn check(&self, location: &Location, run: &RunId) -> Result<()> {
        let location = match location {
            // A link may have appeared in the path since the run was created.
            Location::Folder(path) => Location::Folder(resolve_path(path)?),
            Location::S3(_) => location.clone(),
        };
        for root in &self.roots {
            if let Some(allowed) = root.location_for(run)
                && allowed.contains(&location)
            {
                return Ok(());
            }
        }
        Err(self.refusal(&format!("{location} is no longer under {}", self.flag)))
    }

    pub fn refusal(&self, cause: &str) -> Error {
        let urls: Vec<String> = self.roots.iter().map(|root| root.url.to_string()).collect();
        let help = if !urls.is_empty() {
            format!("name a place under one of: {}", urls.join(", "))
        } else if self.is_tenants {
            format!("ask the operator to add a place to {}", self.flag)
        } else {
            format!("start the server with {} PLACE", self.flag)
        };
        Error::forbidden(cause).help(help)
    }
}

impl Root {
    fn encloses(&self, other: &Self) -> bool {
        self.url.contains(&other.url) || self.location.contains(&other.location)
    }

    /// The real location, with the run's id in place of `{run}`.
    fn location_for(&self, run: &RunId) -> Option<Location> {
        let template = self.location.to_string();
        let filled = template.replace(RUN_PLACEHOLDER, run.as_str());
        Some(filled.parse::<Place>().ok()?.location)
    }
}

/// The real path of `rest` in `root`, unless a link leads out of `root`.
fn below(root: &Path, rest: &str) -> Option<PathBuf> {
    let path = resolve_path(&root.join(rest)).ok()?;
    if !path.starts_with(root) {
        return None;
    }
    Some(path)
}
