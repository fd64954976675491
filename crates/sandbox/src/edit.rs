//! Changing the sandbox's files on behalf of the host.
//!
//! Init makes each change from inside the sandbox, so a link that the code has left cannot lead
//! anywhere that the code could not write to itself.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::UnixStream;
use std::path::Path;

use crate::channel::{self, Edit, Request};
use crate::unnamed;
use crate::view::WORK;

/// A sandbox whose files the host can change.
pub trait Editor {
    /// Makes the change. For [`Edit::CreateFile`] it returns the new file.
    fn edit(&self, edit: Edit) -> io::Result<Option<File>>;

    /// Removes a file, and also succeeds if the file does not exist.
    fn remove_file(&self, path: &str) -> io::Result<()> {
        match self.edit(Edit::RemoveFile(path.to_owned())) {
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => Err(cause),
            _ => Ok(()),
        }
    }

    fn create_file(&self, path: &str) -> io::Result<File> {
        let file = self.edit(Edit::CreateFile(path.to_owned()))?;
        file.ok_or(io::ErrorKind::InvalidData.into())
    }
}

/// The supervisor's side: asks init for the change, and waits for the answer.
pub(crate) fn ask(
    init: &UnixStream,
    edit: Edit,
    files: &[BorrowedFd<'_>],
) -> io::Result<Option<File>> {
    channel::send(init, &Request::Edit(edit), files)?;
    let (errno, mut descriptors) = channel::receive_any::<Option<i32>>(init)?;
    match errno {
        Some(errno) => Err(io::Error::from_raw_os_error(errno)),
        None => Ok(descriptors.pop().map(File::from)),
    }
}

/// Init's side: makes the change, and answers the supervisor.
pub(crate) fn answer(supervisor: &UnixStream, edit: &Edit, files: Vec<OwnedFd>) -> io::Result<()> {
    let no_errno: Option<i32> = None;
    match perform(edit, files) {
        Ok(Some(file)) => channel::send(supervisor, &no_errno, &[file.as_fd()]),
        Ok(None) => channel::send(supervisor, &no_errno, &[]),
        Err(cause) => {
            let errno = cause.raw_os_error().unwrap_or(libc::EINVAL);
            channel::send(supervisor, &Some(errno), &[])
        }
    }
}

fn perform(edit: &Edit, files: Vec<OwnedFd>) -> io::Result<Option<File>> {
    let work = Path::new(WORK);
    match edit {
        Edit::CreateFolder(path) => {
            fs::create_dir_all(work.join(path))?;
            Ok(None)
        }
        Edit::RemoveFile(path) => {
            fs::remove_file(work.join(path))?;
            Ok(None)
        }
        Edit::CreateLink { path, target } => {
            symlink(target, work.join(path))?;
            Ok(None)
        }
        Edit::SetMode { path, mode } => {
            fs::set_permissions(work.join(path), fs::Permissions::from_mode(*mode))?;
            Ok(None)
        }
        Edit::CreateFile(path) => {
            let path = work.join(path);
            fs::create_dir_all(path.parent().unwrap_or(work))?;
            File::create_new(path).map(Some)
        }

        Edit::CreateUnnamedFile(path) => unnamed::create(path).map(Some),
        Edit::NameFile(path) => {
            let [file] = channel::exactly(files)?;
            unnamed::name(&file, path)?;
            Ok(None)
        }
    }
}
