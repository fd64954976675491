//! A freeze as a file: every field that the gateway will serve, and where the bytes can be had again.
//!
//! It is JSON with one object on each line, sorted by name, and without anything that depends on
//! when or where the freeze was made.

mod claim;
mod objects;
mod write;

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use s3diode_store::{Digests, Format, ManifestBuilder};
use s3diode_types::text::read_file;
use s3diode_types::{
    Access, Context, Error, LabelledDigest, Location, Place, Result, S3Url, resolve_path,
};
use serde::{Deserialize, Serialize};

pub use self::claim::Claim;
pub use self::objects::{LockedObject, Objects};
pub use self::write::NewLock;
use crate::plan::Source;
use crate::read::InputSpec;

/// The digest of version 2 also covers ETags, times and metadata.
const FORMAT: Format = Format {
    kind: "lock",
    version: 2,
};
const MAX_FILE_BYTES: u64 = 4 << 30;

#[derive(Clone, Debug, Deserialize)]
pub struct Lock {
    version: u32,
    digest: String,
    pub inputs: Vec<LockedInput>,
    /// The digest that the operator insists on.
    #[serde(skip)]
    pub expected: Option<LabelledDigest>,
    #[serde(skip)]
    is_own: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LockedInput {
    /// In the file, a folder is relative to the file.
    from: String,
    #[serde(rename = "as")]
    url: S3Url,
    include: Vec<String>,
    access: Access,
    #[serde(skip_serializing)]
    pub objects: Objects,
}

impl Lock {
    pub fn read(path: &Path) -> Result<Self> {
        let read = || {
            let whole = || {
                FORMAT.parse(
                    &read_file(path, MAX_FILE_BYTES)?,
                    "make it again with `s3diode freeze`",
                )
            };
            let mut lock = by_lines(path).map_or_else(whole, Ok)?;
            let folder = folder_of(path)?;
            for input in lock
                .inputs
                .iter_mut()
                .filter(|input| !input.from.contains("://"))
            {
                input.from = folder.join(&input.from).display().to_string();
            }
            Ok::<_, Error>(lock)
        };
        read().context(|| format!("cannot use the lock {}", path.display()))
    }

    /// For the lock in a run's own folder.
    pub fn read_own(path: &Path) -> Result<Self> {
        Ok(Self {
            is_own: true,
            ..Self::read(path)?
        })
    }

    pub fn claim(&self) -> Claim {
        Claim {
            version: self.version,
            digest: self.digest.clone(),
            urls: self.inputs.iter().map(|input| input.url.clone()).collect(),
            expected: self.expected,
            is_own: self.is_own,
        }
    }

    /// Checks its claim without a freeze.
    pub fn verify(&self) -> Result<Digests> {
        let mut builder = ManifestBuilder::default();
        for input in &self.inputs {
            input.objects.try_for_each(|object| {
                let path = input.url.path() + &object.name;
                let (index, cached) = object.list_as(&path, &mut builder)?;
                builder.fill(index, cached)
            })?;
        }
        let digests = builder.digests();
        self.claim().check(&digests).map(|_| digests)
    }

    /// Each input with its objects.
    pub fn into_inputs(self) -> Result<Vec<(InputSpec, Objects)>> {
        Ok(self
            .specs()?
            .into_iter()
            .zip(self.inputs.into_iter().map(|input| input.objects))
            .collect())
    }

    /// The inputs as the freeze was given them.
    pub fn specs(&self) -> Result<Vec<InputSpec>> {
        let spec = |LockedInput {
                        from,
                        url,
                        include,
                        access,
                        ..
                    }: &LockedInput| {
            let place = Place {
                alias: Some(url.clone()),
                ..from.parse()?
            };
            Ok(InputSpec {
                place,
                label: format!("{from} (from the lock)"),
                include: include.clone(),
                access: owner_only(access),
            })
        };
        self.inputs.iter().map(spec).collect()
    }

    /// Gives each source its objects. The sources say where to look, and may not ask for anything else.
    pub fn pin(mut self, sources: &mut [Source], notices: &mut Vec<String>) -> Result<()> {
        let outdated = |cause: String| {
            Error::new(format!("the lock is not for these inputs: {cause}"))
                .help("run `s3diode freeze` again, or leave the inputs out")
        };
        for source in sources {
            let is_same = |input: &LockedInput| {
                let is_there =
                    !matches!(&source.location, Location::S3(url) if url.to_string() != input.from);
                is_there
                    && input.url == source.url
                    && (source.include.is_empty() || source.include == input.include)
            };
            let at = self
                .inputs
                .iter()
                .position(is_same)
                .ok_or_else(|| outdated(format!("it lacks {}", source.location)))?;
            let LockedInput {
                objects, access, ..
            } = self.inputs.remove(at);
            let names_a_server =
                |access: &Access| access.endpoint.is_some() || access.profile.is_some();
            if names_a_server(&access) && !names_a_server(&source.access) && !self.is_own {
                notices.push(format!(
                    "the lock's endpoint or profile for {} is ignored; give yours in --config or the environment",
                    source.location
                ));
            }
            source.access.expected_owner = source
                .access
                .expected_owner
                .take()
                .or(access.expected_owner);
            source.pinned = Some(objects);
        }
        self.inputs.first().map_or(Ok(()), |extra| {
            Err(outdated(format!("it also has {}", extra.from)))
        })
    }
}

impl Source {
    /// Refuses an object that the run's outputs rule out as an input.
    pub fn for_each_pinned(
        &self,
        mut visit: impl FnMut(LockedObject<'_>) -> Result<()>,
    ) -> Result<()> {
        let Some(objects) = &self.pinned else {
            return Ok(());
        };
        objects.try_for_each(|object| {
            if self.filter.leaves_out(&object.name) {
                let place = self.location.describe(&object.name);
                return Err(Error::new(format!(
                    "the lock holds {place}, which may not be an input of this run"
                ))
                .help("freeze again, with the same outputs as the run"));
            }
            visit(object)
        })
    }
}

/// Where requests go, and with which credentials, is for the operator alone to say. An owner only narrows that.
fn owner_only(access: &Access) -> Access {
    Access {
        expected_owner: access.expected_owner.clone(),
        ..Access::default()
    }
}

/// `None` leaves it to the reader of whole files, which also says what is wrong.
fn by_lines(path: &Path) -> Option<Lock> {
    path.metadata()
        .ok()
        .filter(|found| found.is_file() && found.len() <= MAX_FILE_BYTES)?;
    let (rest, lists) = Objects::split(File::open(path).ok()?)?;
    let mut lock: Lock = FORMAT.parse(rest.trim_start_matches('\u{feff}'), "").ok()?;
    let is_whole = lock.inputs.len() == lists.len()
        && lock.inputs.iter().all(|input| input.objects.count() == 0);
    lock.inputs
        .iter_mut()
        .zip(lists)
        .for_each(|(input, objects)| input.objects = objects);
    is_whole.then_some(lock)
}

fn folder_of(file: &Path) -> io::Result<PathBuf> {
    resolve_path(std::path::absolute(file)?.parent().unwrap_or(file))
}
