//! The places that a request may name. It names them as the code sees them, and only the operator says where they are.

use std::path::Path;

use s3diode_gateway::unsafe_name;
use s3diode_sandbox::Guarded;
use s3diode_types::{Context, Error, Location, Place, Result, S3Url, resolve_path};

use crate::plan::resolve;

#[derive(Debug)]
pub struct Allowed {
    flag: &'static str,
    places: Vec<(Location, S3Url)>,
}

impl Allowed {
    pub fn new(flag: &'static str, typed: &[String], guarded: &[Guarded]) -> Result<Self> {
        let place = |text: &String| {
            text.parse()
                .and_then(|place| resolve(&place, guarded))
                .context(|| format!("cannot use {flag} {text}"))
        };
        let mut places = typed.iter().map(place).collect::<Result<Vec<_>>>()?;
        // The narrowest one decides.
        places.sort_by_key(|(_, url)| std::cmp::Reverse(url.key.len()));
        Ok(Self { flag, places })
    }

    /// The real place for one that a request names.
    pub fn place(&self, asked: &Place) -> Result<Place> {
        let Location::S3(url) = &asked.location else {
            return Err(self.refusal("a request cannot name a local path"));
        };
        let found = self
            .places
            .iter()
            .find_map(|(location, root)| Some((location, root.relative(url)?)));
        let (root, rest) =
            found.ok_or_else(|| self.refusal(&format!("it is not under {}", self.flag)))?;
        // Some servers and proxies resolve `..`, as every folder does.
        let why = unsafe_name(
            rest.strip_suffix('/').unwrap_or(rest),
            matches!(root, Location::Folder(_)),
        );
        if let Some(why) = why.filter(|_| !rest.is_empty()) {
            return Err(self.refusal(why));
        }
        let location = match root {
            Location::S3(root) => Location::S3(root.join(rest)),
            Location::Folder(_) if !url.is_prefix() => {
                return Err(Error::new("it is one key of a local folder")
                    .help("name a prefix, which ends with a slash"));
            }
            Location::Folder(root) => Location::Folder(
                below(root, rest).ok_or_else(|| self.refusal("a link leads out of its folder"))?,
            ),
        };
        Ok(Place {
            location,
            alias: Some(asked.alias.clone().unwrap_or_else(|| url.clone())),
        })
    }

    /// Again at the release, which may be by another server. `{run}` in an allowed place stands for its id.
    pub fn check(&self, location: &Location, run: &str) -> Result<()> {
        // A link may have appeared since.
        let location = &match location {
            Location::Folder(path) => Location::Folder(resolve_path(path)?),
            bucket => bucket.clone(),
        };
        let is_under = |(root, _): &(Location, S3Url)| {
            let filled = root
                .to_string()
                .replace(s3diode_types::RUN_PLACEHOLDER, run)
                .parse::<Place>();
            filled.is_ok_and(|root| root.location.contains(location))
        };
        match self.places.iter().any(is_under) {
            true => Ok(()),
            false => Err(self.refusal(&format!("{location} is no longer under {}", self.flag))),
        }
    }

    fn refusal(&self, cause: &str) -> Error {
        Error::new(cause).help(
            match Vec::from_iter(self.places.iter().map(|(_, url)| url.to_string()))
                .join(", ")
                .as_str()
            {
                "" => format!("start the server with {} PLACE", self.flag),
                all => format!("name a place under one of: {all}"),
            },
        )
    }
}

fn below(root: &Path, rest: &str) -> Option<std::path::PathBuf> {
    resolve_path(&root.join(rest))
        .ok()
        .filter(|path| path.starts_with(root))
}
