//! Writing a lock.

use std::fs::File;
use std::io::{self, BufWriter, Seek, Write};
use std::path::{Path, PathBuf};

use s3diode_types::Location;
use s3diode_types::text::inert_json;
use serde::Serialize;

use super::objects::{LIST_START, LockedObject};
use super::{FORMAT, LockedInput, folder_of, owner_only};
use crate::plan::Source;

/// Its digest comes first and is known last, so the rest waits in a file.
#[derive(Debug)]
pub struct NewLock {
    pub digest: String,
    inputs: File,
}

impl NewLock {
    /// For a lock that will be at `path`. Each source's objects are sorted by name.
    pub fn new<'a>(
        scratch: File,
        path: &Path,
        inputs: impl Iterator<Item = (&'a Source, impl Iterator<Item = LockedObject<'a>>)>,
    ) -> io::Result<Self> {
        let (folder, mut out) = (
            folder_of(path)?,
            BufWriter::with_capacity(64 << 10, scratch),
        );
        for (index, (source, objects)) in inputs.enumerate() {
            let from = match &source.location {
                Location::S3(url) => url.to_string(),
                Location::Folder(path) => relative(path, &folder).display().to_string(),
            };
            let input = line(&LockedInput {
                from,
                url: source.url.clone(),
                include: source.include.clone(),
                access: owner_only(&source.access),
                objects: Default::default(),
            })?;
            write!(
                out,
                "{}\n    {}{LIST_START}",
                comma(index),
                input.strip_suffix('}').unwrap_or_default()
            )?;
            for (index, object) in objects.enumerate() {
                write!(out, "{}\n      {}", comma(index), line(&object)?)?;
            }
            write!(out, "\n    ]}}")?;
        }
        Ok(Self {
            digest: String::new(),
            inputs: out.into_inner()?,
        })
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        let version = FORMAT.version;
        let kind = FORMAT.kind;
        let digest = &self.digest;
        let mut inputs = &self.inputs;
        write!(
            out,
            "{{\n  \"version\": {version},\n  \"kind\": \"{kind}\",\n  \"digest\": \"{digest}\",\n  \"inputs\": ["
        )?;
        inputs.rewind()?;
        io::copy(&mut inputs, out)?;
        writeln!(out, "\n  ]\n}}")
    }
}

fn comma(index: usize) -> &'static str {
    if index == 0 { "" } else { "," }
}

fn line(value: &impl Serialize) -> io::Result<String> {
    let json = serde_json::to_string(value)?;
    Ok(if json.bytes().all(|byte| byte < 0x7f) {
        json
    } else {
        inert_json(&json)
    })
}

fn relative(path: &Path, from: &Path) -> PathBuf {
    let shared = path.iter().zip(from).take_while(|(a, b)| a == b).count();
    let up = from.iter().skip(shared).map(|_| "..".as_ref());
    [".".as_ref()]
        .into_iter()
        .chain(up)
        .chain(path.iter().skip(shared))
        .collect()
}
