//! Spare files, which let a file be replaced on a disk that has no free space.
//!
//! The spare of `NAME` is `NAME.spare`, and holds nothing but disk blocks. On a full disk the new
//! contents are written over those blocks, and the two files then swap their names. No block is freed
//! on the way, so no other process can take it. A copy-on-write file system needs free space even for
//! this, and there a spare does not help.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Seek, Write};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, RenameFlags};

use crate::files::{self, Durability};

/// Makes sure that the spare of `path` can hold `bytes`.
pub fn reserve(path: &Path, bytes: u64) -> io::Result<()> {
    let spare = spare_path(path);
    let mut file = files::private().create(true).append(true).open(spare)?;
    let missing = bytes.saturating_sub(file.metadata()?.len());
    pad(&mut file, missing)
}

/// Like [`files::replace`], but on a full disk it writes into the spare of `path`.
///
/// Spaces follow the contents, so their format has to allow that. There are `slack` of them, so that
/// the file can take longer contents once it has become the spare.
pub fn replace(
    path: &Path,
    durability: Durability,
    slack: u64,
    write: impl Fn(&mut BufWriter<&File>) -> io::Result<()>,
) -> io::Result<()> {
    let replaced = files::replace(path, durability, |out| {
        write(out)?;
        pad(out, slack)
    });
    let cause = match replaced {
        Err(cause) if is_out_of_space(&cause) => cause,
        other => return other,
    };
    let Some(spare) = files::if_present(files::private().open(spare_path(path)))? else {
        return Err(cause);
    };
    overwrite(&spare, write)?;
    swap_with_spare(path)?;
    match path.parent() {
        Some(folder) => files::sync_path(folder),
        None => Ok(()),
    }
}

/// Removes the file at `path`, and keeps its blocks as its spare.
pub fn recycle(path: &Path) -> io::Result<()> {
    files::if_present(fs::rename(path, spare_path(path)))?;
    Ok(())
}

/// Gives the spare of `from` to `to` if that has none. Otherwise the spare of `from` is removed.
pub fn hand_over(from: &Path, to: &Path) -> io::Result<()> {
    if spare_path(to).exists() {
        return remove(from);
    }
    files::if_present(fs::rename(spare_path(from), spare_path(to)))?;
    Ok(())
}

/// Removes the spare of `path`.
pub fn remove(path: &Path) -> io::Result<()> {
    files::if_present(fs::remove_file(spare_path(path)))?;
    Ok(())
}

fn overwrite(
    spare: &File,
    write: impl Fn(&mut BufWriter<&File>) -> io::Result<()>,
) -> io::Result<()> {
    // A reader may have opened this file before it became the spare. Readers hold a shared flock.
    spare.lock()?;
    let capacity = spare.metadata()?.len();
    let mut out = BufWriter::with_capacity(64 << 10, spare);
    write(&mut out)?;
    let written = out.stream_position()?;
    pad(&mut out, capacity.saturating_sub(written))?;
    out.flush()?;
    spare.sync_all()?;
    spare.unlock()
}

fn swap_with_spare(path: &Path) -> io::Result<()> {
    let spare = spare_path(path);
    if rustix::fs::renameat_with(CWD, &spare, CWD, path, RenameFlags::EXCHANGE).is_ok() {
        return Ok(());
    }
    // There is no file at `path` yet, or the file system cannot swap names. This uses up the spare.
    fs::rename(spare, path)
}

fn pad(out: &mut impl Write, bytes: u64) -> io::Result<()> {
    io::copy(&mut io::repeat(b' ').take(bytes), out)?;
    Ok(())
}

fn is_out_of_space(cause: &io::Error) -> bool {
    matches!(
        cause.kind(),
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded
    )
}

fn spare_path(path: &Path) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(".spare");
    name.into()
}
