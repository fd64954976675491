//! Changing the sandbox's files for the host. Init does it, so a link that the code has left leads nowhere that
//! the code could not write to itself.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::channel::{self, Request};
use crate::view::WORK;

/// A relative path is in the work folder.
#[derive(Debug, Serialize, Deserialize)]
pub enum Edit {
    CreateFolder(String),
    /// With the folders above it. It fails if the name is taken.
    CreateFile(String),
    RemoveFile(String),
}

pub trait Editor {
    /// Gives the new file for [`Edit::CreateFile`].
    fn edit(&self, edit: Edit) -> io::Result<Option<File>>;

    /// It is also done if there is no such file.
    fn remove_file(&self, path: &str) -> io::Result<()> {
        match self.edit(Edit::RemoveFile(path.to_owned())) {
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => Err(cause),
            _ => Ok(()),
        }
    }

    fn create_file(&self, path: &str) -> io::Result<File> {
        self.edit(Edit::CreateFile(path.to_owned()))?
            .ok_or(io::ErrorKind::InvalidData.into())
    }
}

/// The supervisor's side.
pub(crate) fn ask(init: &UnixStream, edit: Edit) -> io::Result<Option<File>> {
    channel::send(init, &Request::Edit(edit), &[])?;
    let (errno, mut descriptors) = channel::receive_any::<Option<i32>>(init)?;
    match errno {
        Some(errno) => Err(io::Error::from_raw_os_error(errno)),
        None => Ok(descriptors.pop().map(File::from)),
    }
}

/// Init's side.
pub(crate) fn answer(supervisor: &UnixStream, edit: &Edit) -> io::Result<()> {
    match perform(edit) {
        Ok(file) => channel::send(
            supervisor,
            &None::<i32>,
            &Vec::from_iter(file.iter().map(AsFd::as_fd)),
        ),
        Err(cause) => channel::send(
            supervisor,
            &Some(cause.raw_os_error().unwrap_or(libc::EINVAL)),
            &[],
        ),
    }
}

fn perform(edit: &Edit) -> io::Result<Option<File>> {
    let work = Path::new(WORK);
    match edit {
        Edit::CreateFolder(path) => fs::create_dir_all(work.join(path)).map(|()| None),
        Edit::RemoveFile(path) => fs::remove_file(work.join(path)).map(|()| None),
        Edit::CreateFile(path) => {
            let path = work.join(path);
            fs::create_dir_all(path.parent().unwrap_or(work))?;
            File::create_new(path).map(Some)
        }
    }
}
