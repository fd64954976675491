//! A run's places: where each really is, how the code sees it, and what may not overlap.

mod filter;
mod resolve;

use std::path::{Path, PathBuf};

use s3diode_gateway::{Scope, Writable};
use s3diode_rules::Rule;
use s3diode_types::{
    Access, Context, Error, Location, RUN_PLACEHOLDER, Result, RunId, S3Url, expand_tilde,
};
use s3diode_types::{Guarded, Sensitivity};
use serde::{Deserialize, Serialize};

pub use self::filter::{Filter, secret_above};
pub use self::resolve::resolve;
use crate::lock::{Claim, Lock, Objects};
use crate::read::{Config, InputSpec, OutputSpec, OwnFile};

#[derive(Debug)]
pub struct Plan {
    /// The inputs, and then the updated places.
    pub sources: Vec<Source>,
    /// The outputs, and then the updated places.
    pub destinations: Vec<Destination>,
    pub notices: Vec<String>,
    /// What the inputs have to come to, if they are from a lock.
    pub claim: Option<Claim>,
}

/// An input. A folder's path is absolute and without links.
#[derive(Debug)]
pub struct Source {
    pub location: Location,
    /// As the code sees it.
    pub url: S3Url,
    pub include: Vec<String>,
    pub access: Access,
    pub filter: Filter,
    /// It is also a destination, and may be empty.
    pub is_update: bool,
    /// From a lock, in place of a listing.
    pub pinned: Option<Objects>,
}

/// An output, with the run's id filled in.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Destination {
    pub location: Location,
    /// As the code sees it.
    pub url: S3Url,
    /// A folder as the operator spelled it, which may be through a link.
    #[serde(skip)]
    pub spelled: Option<PathBuf>,
    /// The code sees the frozen objects there, and the release applies the difference.
    #[serde(default)]
    pub update: bool,
    pub overwrite: bool,
    #[serde(default)]
    pub add: bool,
    /// Whether objects keep their `Content-Encoding`. The capacity of a run of format version 1 does not count it.
    #[serde(default)]
    pub content_encodings: bool,
    pub access: Access,
    /// The server that stood in for AWS, at the start or at the last release.
    pub endpoint: Option<String>,
    #[serde(rename = "allow")]
    pub rules: Vec<Rule>,
}

impl Plan {
    /// Looks at local paths, and sends no request.
    pub fn new(
        config: &Config,
        lock: Option<Lock>,
        run: &RunId,
        guarded: &[Guarded],
    ) -> Result<Self> {
        let claim = lock.as_ref().map(Lock::claim);
        let mut plan = Self {
            sources: Vec::new(),
            destinations: Vec::new(),
            notices: Vec::new(),
            claim,
        };
        let mut from_lock = lock
            .as_ref()
            .filter(|_| config.inputs.is_empty())
            .map(Lock::specs)
            .transpose()?;
        if let Some(inputs) = &mut from_lock {
            // A lock has an updated place as one of its inputs.
            let updated = Vec::from_iter(
                config
                    .updates
                    .iter()
                    .flat_map(|one| resolve(&one.place, guarded)),
            );
            inputs.retain(|input| {
                updated
                    .iter()
                    .all(|(_, url)| input.place.alias.as_ref() != Some(url))
            });
        }
        for input in from_lock.as_ref().unwrap_or(&config.inputs) {
            let source = Source::new(input, &config.own_files, guarded, &mut plan.notices);
            let source = source.and_then(|source| {
                if lock.is_some() {
                    Ok(source)
                } else {
                    source.existing()
                }
            });
            plan.sources
                .push(source.context(|| format!("cannot use the input {}", input.label))?);
        }
        for output in &config.outputs {
            plan.add_output(output, false, &config.own_files, run, guarded)
                .context(|| format!("cannot use the output {}", output.label))?;
        }
        for update in &config.updates {
            plan.add_update(update, config, run, guarded)
                .context(|| format!("cannot update {}", update.label))?;
        }
        lock.map_or(Ok(()), |lock| {
            lock.pin(&mut plan.sources, &mut plan.notices)
        })
        .map(|()| plan)
    }

    pub fn scope(&self) -> Scope {
        let writable = |to: &Destination| Writable {
            url: to.url.clone(),
            is_folder: to.is_folder(),
            is_update: to.update,
        };
        let outputs = self.destinations.iter().map(writable);
        Scope::new(
            self.sources.iter().map(|source| &source.url.bucket),
            outputs.collect(),
        )
    }

    /// The local outputs, which hold what earlier runs released.
    pub fn guarded(&self) -> impl Iterator<Item = Guarded> {
        self.destinations
            .iter()
            .filter_map(|to| match &to.location {
                Location::Folder(path) => Some(Guarded {
                    path: path.clone(),
                    what: "an output",
                    sensitivity: Sensitivity::Whole,
                }),
                Location::S3(_) => None,
            })
    }

    fn add_update(
        &mut self,
        update: &OutputSpec,
        config: &Config,
        run: &RunId,
        guarded: &[Guarded],
    ) -> Result<()> {
        let (location, url) = resolve(&update.place, guarded)?;
        if location.to_string().contains(RUN_PLACEHOLDER) || url.key.contains(RUN_PLACEHOLDER) {
            return Err(Error::new(format!(
                "a place with {RUN_PLACEHOLDER} is new, and holds nothing to update"
            ))
            .help("give it as an output"));
        }
        self.add_output(update, true, &config.own_files, run, guarded)?;
        self.sources.push(Source {
            location,
            url,
            include: Vec::new(),
            access: Access {
                kms_key: None,
                ..update.access.clone()
            },
            filter: Filter::naming(&config.named_secrets),
            is_update: true,
            pinned: None,
        });
        Ok(())
    }

    fn add_output(
        &mut self,
        output: &OutputSpec,
        is_update: bool,
        own_files: &[OwnFile],
        run: &RunId,
        guarded: &[Guarded],
    ) -> Result<()> {
        let (template, url) = resolve(&output.place, guarded)?;
        let fill = |text: &str| text.replace(RUN_PLACEHOLDER, run.as_str());
        let fill_url = |url: &S3Url| S3Url::from_path(&fill(&url.path()));
        let location = match &template {
            Location::S3(url) => Location::S3(fill_url(url)?),
            Location::Folder(path) => Location::Folder(fill(&path.to_string_lossy()).into()),
        };
        if let Location::Folder(path) = &location
            && let Some(file) = path
                .ancestors()
                .find(|path| path.exists())
                .filter(|path| !path.is_dir())
        {
            return Err(
                Error::new(format!("{} is not a folder", file.display())).help("name a folder")
            );
        }
        let spelled = match &output.place.location {
            Location::Folder(path) => Some(fill(&expand_tilde(path).to_string_lossy()).into()),
            Location::S3(_) => None,
        };
        let new = Destination {
            content_encodings: spelled.is_none(),
            location,
            url: fill_url(&url)?,
            spelled,
            update: is_update,
            // An update replaces what was frozen anyway, and never what another writer has put there since.
            overwrite: output.overwrite && !is_update,
            add: output.add,
            access: output.access.clone(),
            endpoint: None,
            rules: output.rules.clone(),
        };
        let protected = guarded.iter().map(|one| (&one.path, one.what));
        for (path, what) in protected.chain(own_files.iter().map(|file| (&file.path, file.what))) {
            if new.location.contains(&Location::Folder(path.clone())) {
                return Err(
                    Error::new(format!("it contains {what} ({})", path.display()))
                        .help("give the results a folder of their own"),
                );
            }
        }

        for other in &self.destinations {
            if other.location.contains(&new.location) || new.location.contains(&other.location) {
                return Err(
                    Error::new(format!("it overlaps the output {}", other.location))
                        .help("keep the outer one only"),
                );
            } else if other.url.contains(&new.url) || new.url.contains(&other.url) {
                return Err(same_url(&new.url, "output", &other.location));
            }
        }
        for source in &mut self.sources {
            if new.location.contains(&source.location) {
                let help = match is_update {
                    true => "leave that input out, since the code can read all of an updated place",
                    false => {
                        "write beside the input or below it; to change the data in place, give it with --update alone"
                    }
                };
                return Err(
                    Error::new(format!("the input {} is inside it", source.location)).help(help),
                );
            } else if new.url.contains(&source.url) {
                return Err(same_url(&new.url, "input", &source.location));
            }
            let real = source.leave_out(
                &source.location.to_string(),
                &template.to_string(),
                is_prefix(&template),
            )?;
            let seen = source.leave_out(
                &source.url.to_string(),
                &new.url.to_string(),
                new.url.is_prefix(),
            )?;
            let left_out = real.map(|name| source.location.describe(&name));
            if let Some(place) = left_out.or(seen.map(|name| source.location.describe(&name))) {
                self.notices.push(match is_update {
                    true => {
                        format!("{place} is updated, so all of it is frozen apart from the input around it")
                    }
                    false => format!("{place} belongs to an output, so it is left out of the inputs"),
                });
            }
        }
        self.destinations.push(new);
        Ok(())
    }
}

impl Source {
    fn new(
        input: &InputSpec,
        own_files: &[OwnFile],
        guarded: &[Guarded],
        notices: &mut Vec<String>,
    ) -> Result<Self> {
        let ((location, url), mut filter) = (
            resolve(&input.place, guarded)?,
            Filter::new(&input.include)?,
        );
        if let Location::Folder(root) = &location {
            let written = own_files
                .iter()
                .filter(|file| file.is_written)
                .filter_map(|file| file.path.strip_prefix(root).ok());
            written.for_each(|name| filter.leave_out(&name.to_string_lossy(), false));
            for Guarded { path, what, .. } in guarded.iter().filter(|one| one.covers(&one.path)) {
                if let Ok(name) = path.strip_prefix(root).map(Path::to_string_lossy)
                    && filter.leave_out_tree(&name)
                    && path.exists()
                {
                    notices.push(format!(
                        "{} holds {what}, so it is left out of the inputs",
                        path.display()
                    ));
                }
            }
        }
        Ok(Self {
            location,
            url,
            include: input.include.clone(),
            access: input.access.clone(),
            filter,
            is_update: false,
            pinned: None,
        })
    }

    fn existing(self) -> Result<Self> {
        let Location::Folder(root) = &self.location else {
            return Ok(self);
        };
        match root.metadata() {
            Ok(found) if found.is_dir() => Ok(self),
            Ok(_) => Err(Error::new("it is not a folder")
                .help("name its folder, and pick the file with --include NAME")),
            Err(cause) => {
                Err(Error::from(cause)
                    .help("name a local folder that exists, or s3://bucket/prefix/"))
            }
        }
    }

    /// If `output`, up to its `{run}`, is below `root`, leaves it out and gives its name there.
    fn leave_out(
        &mut self,
        root: &str,
        output: &str,
        output_is_prefix: bool,
    ) -> Result<Option<String>> {
        let (stem, has_run) = output
            .split_once(RUN_PLACEHOLDER)
            .map_or((output, false), |(stem, _)| (stem, true));
        let Some(name) = stem.strip_prefix(root).filter(|_| self.url.is_prefix()) else {
            return Ok(None);
        };
        if name.is_empty() {
            return Err(Error::new(format!(
                "earlier runs' results could be anywhere in the input {root}"
            ))
            .help(format!(
                "give them a folder of their own, as in {root}out/{RUN_PLACEHOLDER}/"
            )));
        }
        self.filter.leave_out(name, has_run || output_is_prefix);
        Ok(Some(name.to_owned()))
    }
}

impl Destination {
    pub fn is_folder(&self) -> bool {
        matches!(self.location, Location::Folder(_))
    }
}

fn is_prefix(location: &Location) -> bool {
    !matches!(location, Location::S3(url) if !url.is_prefix())
}

fn same_url(url: &S3Url, kind: &str, other: &Location) -> Error {
    Error::new(format!(
        "the code would see it as {url}, where the {kind} {other} is too"
    ))
    .help("give one of them another URL with PLACE::s3://name/")
}

#[cfg(test)]
mod tests;
