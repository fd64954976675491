//! A place that a release writes to.

use std::path::{Path, PathBuf};

use s3diode_rules::Rule;
use s3diode_types::{Access, Error, Location, RUN_PLACEHOLDER, Result, RunId, S3Url, expand_tilde};
use serde::{Deserialize, Serialize};

use crate::config::OutputSpec;

/// An output or an updated place, with the run's id filled in.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Destination {
    pub location: Location,
    /// Where the code sees the place.
    pub url: S3Url,
    /// A folder as the operator spelled it, which may be through a link.
    #[serde(skip)]
    pub spelled: Option<PathBuf>,
    /// The code sees the frozen objects there, and the release applies the difference.
    #[serde(default)]
    pub update: bool,
    /// The place is an updated table, of which only one snapshot was frozen.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub table: bool,
    pub overwrite: bool,
    #[serde(default)]
    pub add: bool,
    /// Whether objects keep their `Content-Encoding`. It is false for a run that was stored in format
    /// version 1, whose capacity does not count that header.
    #[serde(default)]
    pub content_encodings: bool,
    pub access: Access,
    /// The server that stood in for AWS, at the start or at the last release.
    pub endpoint: Option<String>,
    #[serde(rename = "allow")]
    pub rules: Vec<Rule>,
}

impl Destination {
    /// `template` and `url` are the output's resolved place, which may still hold `{run}`.
    pub(super) fn new(
        output: &OutputSpec,
        template: &Location,
        url: &S3Url,
        run: &RunId,
    ) -> Result<Self> {
        let location = match template {
            Location::S3(real) => Location::S3(fill_url(real, run)?),
            Location::Folder(path) => {
                let path = fill_path(path, run);
                check_can_be_folder(&path)?;
                Location::Folder(path)
            }
        };
        let spelled = match &output.place.location {
            Location::Folder(path) => Some(fill_path(&expand_tilde(path), run)),
            Location::S3(_) => None,
        };
        Ok(Self {
            // A file has nowhere to keep a header.
            content_encodings: matches!(location, Location::S3(_)),
            location,
            url: fill_url(url, run)?,
            spelled,
            update: false,
            table: false,
            overwrite: output.overwrite,
            add: output.add,
            access: output.access.clone(),
            endpoint: None,
            rules: output.rules.clone(),
        })
    }

    pub fn is_folder(&self) -> bool {
        matches!(self.location, Location::Folder(_))
    }
}

fn fill_url(url: &S3Url, run: &RunId) -> Result<S3Url> {
    S3Url::from_path(&url.path().replace(RUN_PLACEHOLDER, run.as_str()))
}

fn fill_path(path: &Path, run: &RunId) -> PathBuf {
    path.to_string_lossy()
        .replace(RUN_PLACEHOLDER, run.as_str())
        .into()
}

/// The folder need not exist yet, but no file may be in its way.
fn check_can_be_folder(path: &Path) -> Result<()> {
    if let Some(existing) = path.ancestors().find(|ancestor| ancestor.exists())
        && !existing.is_dir()
    {
        return Err(
            Error::invalid(format!("{} is not a folder", existing.display())).help("name a folder"),
        );
    }
    Ok(())
}
