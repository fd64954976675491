//! A run's places: where each really is, how the code sees it, and what may not overlap.

mod filter;

use std::path::{Component, Path};

use s3diode_gateway::{Scope, Writable};
use s3diode_rules::Rule;
use s3diode_sandbox::{Guarded, Sensitivity};
use s3diode_types::{
    Access, Context, Error, Location, Place, RUN_PLACEHOLDER, Result, RunId, S3Url, expand_tilde,
    resolve_path,
};
use serde::{Deserialize, Serialize};

pub use self::filter::Filter;
use crate::config::{Config, InputSpec, OutputSpec, OwnFile};
use crate::lock::{Lock, Objects};

#[derive(Debug)]
pub struct Plan {
    pub sources: Vec<Source>,
    pub destinations: Vec<Destination>,
    pub notices: Vec<String>,
    /// What the inputs have to come to, if they are from a lock.
    pub locked_digest: Option<String>,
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
    /// From a lock, in place of a listing.
    pub pinned: Option<Objects>,
}

/// An output, with the run's id filled in.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Destination {
    pub location: Location,
    /// As the code sees it.
    pub url: S3Url,
    pub overwrite: bool,
    pub access: Access,
    /// The server that stood in for AWS, at the start or at the last release.
    pub endpoint: Option<String>,
    #[serde(rename = "allow")]
    pub rules: Vec<Rule>,
}

impl Plan {
    /// Looks at local paths, and sends no request.
    pub fn new(config: &Config, lock: Option<Lock>, run: &RunId, guarded: &[Guarded]) -> Result<Self> {
        let locked_digest = lock.as_ref().map(|lock| lock.digest.clone());
        let mut plan =
            Self { sources: Vec::new(), destinations: Vec::new(), notices: Vec::new(), locked_digest };
        let from_lock = lock.as_ref().filter(|_| config.inputs.is_empty()).map(Lock::specs).transpose()?;
        for input in from_lock.as_ref().unwrap_or(&config.inputs) {
            let source = Source::new(input, &config.own_files, guarded, &mut plan.notices);
            let source =
                source.and_then(|source| if lock.is_some() { Ok(source) } else { source.existing() });
            plan.sources.push(source.context(|| format!("cannot use the input {}", input.label))?);
        }
        for output in &config.outputs {
            plan.add_output(output, &config.own_files, run, guarded)
                .context(|| format!("cannot use the output {}", output.label))?;
        }
        lock.map_or(Ok(()), |lock| lock.pin(&mut plan.sources)).map(|()| plan)
    }

    pub fn scope(&self) -> Scope {
        let outputs =
            self.destinations.iter().map(|to| Writable { url: to.url.clone(), is_folder: to.is_folder() });
        Scope::new(self.sources.iter().map(|source| &source.url.bucket), outputs.collect())
    }

    /// The local outputs, which hold what earlier runs released.
    pub fn guarded(&self) -> impl Iterator<Item = Guarded> {
        self.destinations.iter().filter_map(|to| match &to.location {
            Location::Folder(path) => {
                Some(Guarded { path: path.clone(), what: "an output", sensitivity: Sensitivity::Whole })
            }
            Location::S3(_) => None,
        })
    }

    fn add_output(
        &mut self,
        output: &OutputSpec,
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
            && let Some(file) = path.ancestors().find(|path| path.exists()).filter(|path| !path.is_dir())
        {
            return Err(Error::new(format!("{} is not a folder", file.display())).help("name a folder"));
        }
        let OutputSpec { overwrite, access, rules, .. } = output.clone();
        let new = Destination { location, url: fill_url(&url)?, overwrite, access, endpoint: None, rules };
        let protected = guarded.iter().map(|one| (&one.path, one.what));
        for (path, what) in protected.chain(own_files.iter().map(|file| (&file.path, file.what))) {
            if new.location.contains(&Location::Folder(path.clone())) {
                return Err(Error::new(format!("it contains {what} ({})", path.display()))
                    .help("give the results a folder of their own"));
            }
        }

        for other in &self.destinations {
            if other.location.contains(&new.location) || new.location.contains(&other.location) {
                return Err(Error::new(format!("it overlaps the output {}", other.location))
                    .help("keep the outer one only"));
            } else if other.url.contains(&new.url) || new.url.contains(&other.url) {
                return Err(same_url(&new.url, "output", &other.location));
            }
        }
        for source in &mut self.sources {
            if new.location.contains(&source.location) {
                return Err(Error::new(format!("the input {} is inside it", source.location)).help(
                    "one run's results would be the next one's instructions; write beside the input or below it",
                ));
            } else if new.url.contains(&source.url) {
                return Err(same_url(&new.url, "input", &source.location));
            }
            let real = source.leave_out(
                &source.location.to_string(),
                &template.to_string(),
                is_prefix(&template),
            )?;
            let seen =
                source.leave_out(&source.url.to_string(), &new.url.to_string(), new.url.is_prefix())?;
            let left_out = real.map(|name| source.location.describe(&name));
            if let Some(place) = left_out.or(seen.map(|name| source.location.describe(&name))) {
                self.notices.push(format!("{place} belongs to an output, so it is left out of the inputs"));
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
        let ((location, url), mut filter) = (resolve(&input.place, guarded)?, Filter::new(&input.include)?);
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
                    notices.push(format!("{} holds {what}, so it is left out of the inputs", path.display()));
                }
            }
        }
        Ok(Self {
            location,
            url,
            include: input.include.clone(),
            access: input.access.clone(),
            filter,
            pinned: None,
        })
    }

    fn existing(self) -> Result<Self> {
        let Location::Folder(root) = &self.location else { return Ok(self) };
        match root.metadata() {
            Ok(found) if found.is_dir() => Ok(self),
            Ok(_) => Err(Error::new("it is not a folder")
                .help("name its folder, and pick the file with --include NAME")),
            Err(cause) => {
                Err(Error::from(cause).help("name a local folder that exists, or s3://bucket/prefix/"))
            }
        }
    }

    /// If `output`, up to its `{run}`, is below `root`, leaves it out and gives its name there.
    fn leave_out(&mut self, root: &str, output: &str, output_is_prefix: bool) -> Result<Option<String>> {
        let (stem, has_run) =
            output.split_once(RUN_PLACEHOLDER).map_or((output, false), |(stem, _)| (stem, true));
        let Some(name) = stem.strip_prefix(root).filter(|_| self.url.is_prefix()) else { return Ok(None) };
        if name.is_empty() {
            return Err(Error::new(format!("earlier runs' results could be anywhere in the input {root}"))
                .help(format!("give them a folder of their own, as in {root}out/{RUN_PLACEHOLDER}/")));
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
    Error::new(format!("the code would see it as {url}, where the {kind} {other} is too"))
        .help("give one of them another URL with PLACE::s3://name/")
}

/// A place's real location and its URL in the sandbox. Both are prefixes, or both are keys.
pub fn resolve(place: &Place, guarded: &[Guarded]) -> Result<(Location, S3Url)> {
    let Place { location, alias } = place.clone();
    let as_prefix = |url: S3Url| if url.is_prefix() { url } else { url.join("/") };
    match location {
        Location::S3(real) => {
            let url = match alias {
                None => real.clone(),
                Some(alias) if real.is_prefix() => as_prefix(alias),
                Some(alias) if alias.is_prefix() => {
                    alias.join(real.key.rsplit('/').next().unwrap_or_default())
                }
                Some(alias) => alias,
            };
            Ok((Location::S3(real), url))
        }
        Location::Folder(typed) => {
            let typed = expand_tilde(&typed);
            let real = resolve_path(&typed)?;
            if real.to_str().is_none() {
                return Err(Error::new("its full path is not UTF-8").help("rename the folder"));
            } else if let Some(Guarded { what, .. }) = guarded.iter().find(|guarded| guarded.covers(&real)) {
                return Err(Error::new(format!("it is part of {what}")).help("use another folder"));
            }
            let url = alias.map_or_else(|| url_of_folder(&typed, &real), |alias| Ok(as_prefix(alias)))?;
            Ok((Location::Folder(real), url))
        }
    }
}

/// `./data` is `s3://data/`, and `./results/{run}` is `s3://results/{run}/`.
fn url_of_folder(typed: &Path, real: &Path) -> Result<S3Url> {
    // A link goes by its own name, which is the one that the operator knows.
    let typed = std::path::absolute(typed)?;
    let path = if typed.components().any(|part| part == Component::ParentDir) { real } else { &typed };
    let parts: Vec<_> = path.iter().skip(1).map(|part| part.to_string_lossy()).collect();
    let fixed = parts.iter().take_while(|part| !part.contains(RUN_PLACEHOLDER)).count();
    S3Url::from_path(&(parts[fixed.saturating_sub(1)..].join("/") + "/"))
        .map_err(|error| error.help("give the folder a URL, as in FOLDER::s3://name/"))
}

#[cfg(test)]
mod tests;
