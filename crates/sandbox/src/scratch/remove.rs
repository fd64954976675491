//! Removing a run's folder, whatever the code has made of it.

use std::ffi::CString;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::{AtFlags, Dir, Mode, OFlags};
use rustix::io::Errno;

use super::claim::{Claim, LOCK_FILE, UNLISTED};
use super::tree;
use crate::FileId;

/// A folder above the one that is being emptied.
struct Above {
    id: FileId,
    /// The subfolder that was entered.
    entered: CString,
    /// The subfolders that are still to be removed.
    pending: Vec<CString>,
}

/// Removes the run's folder that has this name, unless the folder is in use or is another user's.
pub fn run_folder(parent: BorrowedFd<'_>, name: &str) -> io::Result<()> {
    let Some(claim) = Claim::take(parent, name)? else {
        return Ok(());
    };
    let folder = claim.folder.as_fd();
    // The folder can be listed only for the moment that it takes to open it.
    tree::set_mode(folder, Mode::RWXU)?;
    let listing = tree::listing_of(folder);
    tree::set_mode(folder, UNLISTED)?;

    for entry in Dir::new(listing?)? {
        let inner_name = entry?.file_name().to_owned();
        if [b".", b"..".as_slice(), LOCK_FILE.as_bytes()].contains(&inner_name.to_bytes()) {
            continue;
        }
        empty(tree::open_for_removal(folder, &inner_name)?)?;
        rustix::fs::unlinkat(folder, &inner_name, AtFlags::REMOVEDIR)?;
    }
    rustix::fs::unlinkat(folder, LOCK_FILE, AtFlags::empty())?;
    match rustix::fs::unlinkat(parent, name, AtFlags::REMOVEDIR) {
        // Since the file went, another process has claimed the empty folder or has removed it.
        Ok(()) | Err(Errno::NOTEMPTY | Errno::NOENT) => Ok(()),
        Err(cause) => Err(cause.into()),
    }
}

/// Removes everything in a folder. Only one folder is open at a time, so a tree can have any depth.
fn empty(top: OwnedFd) -> io::Result<()> {
    let mut way_back = Vec::new();
    let mut current = top;
    let mut pending = remove_all_but_folders(&current)?;
    loop {
        if let Some(name) = pending.pop() {
            let below = tree::open_for_removal(current.as_fd(), &name)?;
            way_back.push(Above {
                id: FileId::of(&rustix::fs::fstat(&current)?),
                entered: name,
                pending,
            });
            current = below;
            pending = remove_all_but_folders(&current)?;
        } else if let Some(above) = way_back.pop() {
            current = go_up(&current, above.id)?;
            rustix::fs::unlinkat(&current, &above.entered, AtFlags::REMOVEDIR)?;
            pending = above.pending;
        } else {
            return Ok(());
        }
    }
}

/// Returns the names of the subfolders. A link is removed, and never followed.
fn remove_all_but_folders(folder: &OwnedFd) -> io::Result<Vec<CString>> {
    let mut subfolders = Vec::new();
    for entry in Dir::read_from(folder)? {
        let entry = entry?;
        let name = entry.file_name();
        if name == c"." || name == c".." {
            continue;
        }
        match rustix::fs::unlinkat(folder, name, AtFlags::empty()) {
            Ok(()) | Err(Errno::NOENT) => {}
            Err(Errno::ISDIR) => subfolders.push(name.to_owned()),
            Err(cause) => return Err(cause.into()),
        }
    }
    Ok(subfolders)
}

/// Opens the folder above, which has to be `expected`. The processes of a run outlive a killed
/// s3diode by a moment, and by moving a folder they could otherwise lead the removal out of the tree.
fn go_up(folder: &OwnedFd, expected: FileId) -> io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let above = rustix::fs::openat(folder, "..", flags, Mode::empty())?;
    if FileId::of(&rustix::fs::fstat(&above)?) != expected {
        return Err(io::Error::other("a folder was moved during the removal"));
    }
    Ok(above)
}
