//! The files in `manifests`. Each lists the objects of one freeze, and pins them while a process
//! holds a shared flock on it.
//!
//! A file is JSON Lines: a header, the size and hash of each object, and the boot stamp.
//! The growing pin of a freeze that is under way has only the lines of [`Line`].

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::SystemTime;

use s3diode_types::Digest;
use serde::{Deserialize, Serialize};

use super::folder::{BLOCK_BYTES, Cache};
use crate::files;
use crate::format::Format;
use crate::manifest::{Input, Manifest};

const FORMAT: Format = Format {
    kind: "manifest",
    version: 1,
};

/// Keeps a manifest's objects in the cache until it is dropped.
#[derive(Debug)]
pub struct Pin {
    /// The name of the freeze, for [`super::KeptFreezes`].
    pub name: Digest,
    _manifest: File,
}

#[derive(Serialize)]
#[serde(untagged)]
pub(super) enum Line {
    Object {
        sha256: Digest,
        size: u64,
        /// The freeze's reserved room covers this object, which may not be in the cache yet.
        is_fetched: bool,
    },
    /// The freeze has added this many bytes to the cache's usage.
    Reserved { reserved: u64 },
    /// The freeze has written this pack, and its reserved room covers the pack.
    Pack { pack: String, size: u64 },
    /// The room is for a [`super::ReservedFile`], which lasts as long as its run.
    Lasting { is_lasting: bool },
}

/// Any line as it is read. Reading an untagged enum would be several times slower.
#[derive(Default, Deserialize)]
#[serde(default)]
struct AnyLine {
    sha256: Option<Digest>,
    size: u64,
    is_fetched: bool,
    reserved: u64,
    pack: Option<String>,
    is_lasting: bool,
}

/// What a file in `manifests` says.
#[derive(Default)]
pub(super) struct Pins {
    /// The size of each object.
    pub objects: HashMap<Digest, u64>,
    /// How many more lines than one name each object. Several inputs can have the same contents.
    pub repeats: HashMap<Digest, u32>,
    /// The objects that the reserved room covers.
    pub fetched: HashSet<Digest>,
    pub reserved: u64,
    /// The size of each pack that the reserved room covers.
    pub packs: HashMap<OsString, u64>,
    pub is_lasting: bool,
}

impl Cache {
    /// The caller must be holding off eviction.
    pub(super) fn pin(&self, name: Digest, manifest: &Manifest) -> io::Result<Pin> {
        let path = self.manifest_path(name);
        // A file that was finished since the machine started is whole.
        let last_line = format!("{{\"stamp\":{:>10}}}\n", self.stamp);
        let is_whole = ends_with(&path, &last_line).unwrap_or(false);
        if !is_whole {
            // Another freeze may have its flock on the file at this path, so the file is written
            // in place and never replaced.
            let file = files::private().create(true).truncate(false).open(&path)?;
            let mut out = BufWriter::with_capacity(64 << 10, &file);
            write_pins(&mut out, manifest.cached())?;
            out.write_all(last_line.as_bytes())?;
            out.flush()?;
            let bytes = file.metadata()?.len().next_multiple_of(BLOCK_BYTES);
            self.add_usage(bytes, u64::MAX)?;
        }
        let file = File::open(&path)?;
        file.lock_shared()?;
        file.set_modified(SystemTime::now())?;
        Ok(Pin {
            name,
            _manifest: file,
        })
    }
}

/// Writes a header, and a line for each input.
fn write_pins<'a>(out: &mut impl Write, inputs: impl Iterator<Item = Input<'a>>) -> io::Result<()> {
    FORMAT.write_line(out, ())?;
    for Input { size, sha256, .. } in inputs {
        writeln!(out, r#"{{"size":{size},"sha256":"{sha256}"}}"#)?;
    }
    Ok(())
}

/// Lines that cannot be read are skipped. That is safe, because a line is torn only in a file that
/// nobody has pinned, or before its freeze relies on it.
pub(super) fn read_pins(path: &Path) -> io::Result<Pins> {
    let mut pins = Pins::default();
    let Some(file) = files::if_present(File::open(path))? else {
        return Ok(pins);
    };
    for line in BufReader::new(file).split(b'\n') {
        let Ok(line) = serde_json::from_slice::<AnyLine>(&line?) else {
            continue;
        };
        pins.reserved = pins.reserved.saturating_add(line.reserved);
        pins.is_lasting |= line.is_lasting;
        if let Some(pack) = line.pack {
            pins.packs.insert(pack.into(), line.size);
        }
        if let Some(sha256) = line.sha256 {
            let is_repeat = pins.objects.insert(sha256, line.size).is_some();
            if is_repeat {
                let repeats = pins.repeats.entry(sha256).or_default();
                *repeats = repeats.saturating_add(1);
            }
            if line.is_fetched {
                pins.fetched.insert(sha256);
            }
        }
    }
    Ok(pins)
}

fn ends_with(path: &Path, end: &str) -> io::Result<bool> {
    let file = File::open(path)?;
    let offset = file.metadata()?.len().saturating_sub(end.len() as u64);
    let mut found = vec![0; end.len()];
    file.read_exact_at(&mut found, offset)?;
    Ok(found == end.as_bytes())
}
