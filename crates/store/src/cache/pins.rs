//! The files in `manifests`. Each lists the objects of one freeze, and pins them while a process
//! holds a shared flock on it.
//!
//! A file is JSON Lines: a header, the size and hash of each object, and the boot stamp.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::SystemTime;

use s3diode_types::Digest;
use serde::Deserialize;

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

#[derive(Deserialize)]
struct ObjectLine {
    sha256: Digest,
    size: u64,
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
            write_pins(&mut out, manifest.from(""))?;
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
pub(super) fn write_pins<'a>(
    out: &mut impl Write,
    inputs: impl Iterator<Item = Input<'a>>,
) -> io::Result<()> {
    FORMAT.write_line(out, ())?;
    for Input { size, sha256, .. } in inputs {
        writeln!(out, r#"{{"size":{size},"sha256":"{sha256}"}}"#)?;
    }
    Ok(())
}

/// The size of each object that a file lists. Lines that name no object are skipped, which is safe
/// because only a file that nobody has pinned can have torn lines.
pub(super) fn read_pins(path: &Path) -> io::Result<HashMap<Digest, u64>> {
    let mut objects = HashMap::new();
    let Some(file) = files::if_present(File::open(path))? else {
        return Ok(objects);
    };
    for line in BufReader::new(file).split(b'\n') {
        if let Ok(ObjectLine { sha256, size }) = serde_json::from_slice(&line?) {
            objects.insert(sha256, size);
        }
    }
    Ok(objects)
}

fn ends_with(path: &Path, end: &str) -> io::Result<bool> {
    let file = File::open(path)?;
    let offset = file.metadata()?.len().saturating_sub(end.len() as u64);
    let mut found = vec![0; end.len()];
    file.read_exact_at(&mut found, offset)?;
    Ok(found == end.as_bytes())
}
