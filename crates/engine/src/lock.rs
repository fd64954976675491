//! A freeze as a file: every field that the gateway will serve, and where the bytes can be had again.
//!
//! It is JSON with one object on each line, sorted by name, and without anything that depends on
//! when or where the freeze was made.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use s3diode_store::files;
use s3diode_types::text::{inert_json, read_file};
use s3diode_types::{Access, Context, Digest, Error, Location, Place, Result, S3Url, resolve_path};
use serde::{Deserialize, Serialize};

use crate::config::InputSpec;
use crate::plan::Source;

const KIND: &str = "lock";
const MAX_FILE_BYTES: u64 = 4 << 30;

#[derive(Debug, Deserialize)]
pub struct Lock {
    /// As in the receipt of every run that uses it.
    pub(crate) digest: String,
    pub(crate) inputs: Vec<LockedInput>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct LockedInput {
    /// In the file, a folder is relative to the file.
    from: String,
    #[serde(rename = "as")]
    url: S3Url,
    include: Vec<String>,
    access: Access,
    #[serde(skip_serializing)]
    pub objects: Vec<LockedObject>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct LockedObject {
    pub name: String,
    pub size: u64,
    pub sha256: Digest,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version_id: Option<String>,
    pub etag: String,
    pub modified: Timestamp,
    pub attributes: BTreeMap<String, String>,
}

impl Lock {
    pub fn read(path: &Path) -> Result<Self> {
        let read = || {
            let text = read_file(path, MAX_FILE_BYTES)?;
            let mut lock: Self = files::parse(&text, KIND, "make it again with `s3diode freeze`")?;
            let folder = folder_of(path)?;
            for input in lock.inputs.iter_mut().filter(|input| !input.from.contains("://")) {
                input.from = folder.join(&input.from).display().to_string();
            }
            Ok::<_, Error>(lock)
        };
        read().context(|| format!("cannot use the lock {}", path.display()))
    }

    /// The same places, which is enough to describe them.
    pub fn without_objects(&self) -> Self {
        let input = |LockedInput { from, url, include, access, .. }: &LockedInput| LockedInput {
            from: from.clone(),
            url: url.clone(),
            include: include.clone(),
            access: access.clone(),
            objects: Vec::new(),
        };
        Self { digest: self.digest.clone(), inputs: self.inputs.iter().map(input).collect() }
    }

    /// Each input with its objects.
    pub fn into_inputs(self) -> Result<Vec<(InputSpec, Vec<LockedObject>)>> {
        Ok(self.specs()?.into_iter().zip(self.inputs.into_iter().map(|input| input.objects)).collect())
    }

    /// The inputs as the freeze was given them.
    pub(crate) fn specs(&self) -> Result<Vec<InputSpec>> {
        let spec = |LockedInput { from, url, include, access, .. }: &LockedInput| {
            let place = Place { alias: Some(url.clone()), ..from.parse()? };
            Ok(InputSpec {
                place,
                label: format!("{from} (from the lock)"),
                include: include.clone(),
                access: access.clone(),
            })
        };
        self.inputs.iter().map(spec).collect()
    }

    /// Gives each source its objects. The sources say where to look, and may not ask for anything else.
    pub(crate) fn pin(mut self, sources: &mut [Source]) -> Result<()> {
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
            let LockedInput { objects, access, .. } = self.inputs.remove(at);
            if let Some(object) = objects.iter().find(|object| source.filter.leaves_out(&object.name)) {
                let place = source.location.describe(&object.name);
                return Err(Error::new(format!(
                    "the lock holds {place}, which may not be an input of this run"
                ))
                .help("freeze again, with the same outputs as the run"));
            }
            if source.access == Access::default() {
                source.access = access;
            }
            source.pinned = Some(objects);
        }
        self.inputs.first().map_or(Ok(()), |extra| Err(outdated(format!("it also has {}", extra.from))))
    }

    pub(crate) fn new(
        digest: String,
        sources: &[Source],
        objects: Vec<Vec<LockedObject>>,
        path: &Path,
    ) -> Result<Self> {
        let folder = folder_of(path)?;
        let input = |(source, mut objects): (&Source, Vec<LockedObject>)| {
            objects.sort_unstable_by(|a, b| a.name.cmp(&b.name));
            let from = match &source.location {
                Location::S3(url) => url.to_string(),
                Location::Folder(path) => relative(path, &folder).display().to_string(),
            };
            LockedInput {
                from,
                url: source.url.clone(),
                include: source.include.clone(),
                access: source.access.clone(),
                objects,
            }
        };
        Ok(Self { digest, inputs: sources.iter().zip(objects).map(input).collect() })
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        fn line(value: &impl Serialize) -> io::Result<String> {
            Ok(inert_json(&serde_json::to_string(value)?))
        }
        let comma = |index: usize, length: usize| if index + 1 < length { "," } else { "" };
        let (version, digest) = (files::VERSION, &self.digest);
        writeln!(
            out,
            "{{\n  \"version\": {version},\n  \"kind\": \"{KIND}\",\n  \"digest\": \"{digest}\",\n  \"inputs\": ["
        )?;
        for (index, input) in self.inputs.iter().enumerate() {
            writeln!(out, "    {},\"objects\":[", line(input)?.strip_suffix('}').unwrap_or_default())?;
            for (index, object) in input.objects.iter().enumerate() {
                writeln!(out, "      {}{}", line(object)?, comma(index, input.objects.len()))?;
            }
            writeln!(out, "    ]}}{}", comma(index, self.inputs.len()))?;
        }
        writeln!(out, "  ]\n}}")
    }
}

fn folder_of(file: &Path) -> io::Result<PathBuf> {
    resolve_path(std::path::absolute(file)?.parent().unwrap_or(file))
}

fn relative(path: &Path, from: &Path) -> PathBuf {
    let shared = path.iter().zip(from).take_while(|(a, b)| a == b).count();
    let up = from.iter().skip(shared).map(|_| "..".as_ref());
    [".".as_ref()].into_iter().chain(up).chain(path.iter().skip(shared)).collect()
}
