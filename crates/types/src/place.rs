//! Where data really is, and the URL under which the code sees it.

use std::fmt;
use std::io;
use std::path::{Component, Path, PathBuf};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Error, Result, S3Url};

/// Stands for the run's id in an output.
pub const RUN_PLACEHOLDER: &str = "{run}";

/// The prefix of the temporary files that a release makes in a local folder. No output may have a
/// name that starts with it.
pub const RESERVED_PREFIX: &str = ".s3diode-";

/// Somewhere the host can read or write.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Location {
    S3(S3Url),
    Folder(PathBuf),
}

impl Location {
    /// Whether `other` is this location or below it. Folders must have been through
    /// [`resolve_path`].
    pub fn contains(&self, other: &Location) -> bool {
        match (self, other) {
            (Self::S3(outer), Self::S3(inner)) => outer.contains(inner),
            (Self::Folder(outer), Self::Folder(inner)) => inner.starts_with(outer),
            _ => false,
        }
    }

    /// The URL or path of the object called `name` here.
    pub fn describe(&self, name: &str) -> String {
        match self {
            Self::S3(url) => url.join(name).to_string(),
            Self::Folder(path) => path.join(name).display().to_string(),
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.describe(""))
    }
}

/// An input, output or updated location as the user typed it: `LOCATION` or
/// `LOCATION::s3://name/prefix/`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Place {
    pub location: Location,
    /// The URL under which the code sees the location, if the user chose one.
    pub alias: Option<S3Url>,
}

impl FromStr for Place {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        // A key may hold `::`, so only `::s3://` separates.
        let (location, alias) = match text.to_ascii_lowercase().rfind("::s3://") {
            Some(at) => (&text[..at], Some(text[at + 2..].parse()?)),
            None => (text, None),
        };
        if location.is_empty() {
            return Err(Error::invalid("a place is empty")
                .help("name s3://bucket/prefix/ or a local folder"));
        }
        // A mistyped URL has to be an error, and not the name of a folder.
        let is_url = location.contains("://") || location.to_ascii_lowercase().starts_with("s3:");
        let location = if is_url {
            Location::S3(location.parse()?)
        } else {
            Location::Folder(location.into())
        };
        Ok(Self { location, alias })
    }
}

/// Replaces a leading `~` by the home folder. A shell does not do so in `--in=~/data`, and nothing
/// does in a configuration file.
pub fn expand_tilde(path: &Path) -> PathBuf {
    if let Ok(rest) = path.strip_prefix("~")
        && let Some(home) = std::env::home_dir()
    {
        return home.join(rest);
    }
    path.to_owned()
}

/// The absolute path without symbolic links, also where the last parts do not exist yet.
pub fn resolve_path(path: &Path) -> io::Result<PathBuf> {
    let mut resolved = PathBuf::new();
    for part in std::path::absolute(path)?.components() {
        if part == Component::ParentDir {
            resolved.pop();
            continue;
        }
        resolved.push(part);
        if resolved.is_symlink() {
            resolved = resolved.canonicalize()?;
        }
    }
    Ok(resolved)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn splits_at_the_alias_only() {
        let place: Place = "s3://b/a::b/::s3://view/x/".parse().unwrap();
        assert_eq!(
            place.location,
            Location::S3("s3://b/a::b/".parse().unwrap())
        );
        assert_eq!(place.alias, Some("s3://view/x/".parse().unwrap()));
        assert_eq!(
            "./a::b".parse::<Place>().unwrap().location,
            Location::Folder("./a::b".into())
        );
    }

    #[test]
    fn a_mistyped_url_is_not_a_folder() {
        for bad in [
            "s3:/b/k",
            "s3a://b/k",
            "https://b.s3.amazonaws.com/k",
            "",
            "::s3://b/",
            "d::s3://",
        ] {
            assert!(bad.parse::<Place>().is_err(), "{bad}");
        }
    }

    #[test]
    fn resolves_links_before_missing_parts() {
        let dir = tempfile::tempdir().unwrap();
        let root = dir.path().canonicalize().unwrap();
        std::fs::create_dir_all(root.join("real/deep")).unwrap();
        std::os::unix::fs::symlink("real/deep", root.join("link")).unwrap();
        assert_eq!(
            resolve_path(&root.join("link/../new/./x/")).unwrap(),
            root.join("real/new/x")
        );
    }
}
