//! Putting a file from the caller into the work folder.
//!
//! The file has no name until it is whole and its hash is on the stored receipt. So the code never
//! sees a part of an upload, nor an upload that the receipt lacks.

use std::fs::File;
use std::io::{self, Write};

use s3diode_engine::Upload;
use s3diode_sandbox::{Edit, Editor, Stamp};
use s3diode_types::{Error, Result, Sha256, Size};

use super::paths::path_of_upload;
use super::running::Conversation;

/// An upload that has begun. Dropping it frees its room, and leaves any file at its path as it was.
pub struct Incoming {
    path: String,
    file: File,
    bytes: u64,
    hash: Sha256,
    /// How much the work folder can hold.
    max_bytes: u64,
}

impl Conversation {
    /// Begins an upload to the path `name` in the work folder, and makes the folders above that path.
    pub fn begin_upload(&self, name: &str) -> Result<Incoming> {
        self.check_running()?;
        let path = path_of_upload(name).map_err(|error| cannot_upload(name, error))?;
        if self.live.watched.files().work.touches_area(path) {
            let error = Error::invalid("that path belongs to a local output");
            let error = error.help("upload it elsewhere, and have the code copy it");
            return Err(cannot_upload(path, error));
        }
        let max_bytes = self.live.open.limits().work_bytes;
        let created = self
            .session()
            .edit(Edit::CreateUnnamedFile(path.to_owned()));
        let created = created.map_err(|cause| failure(path, cause, max_bytes))?;
        let Some(file) = created else {
            return Err(Error::bug("an upload without a file"));
        };
        Ok(Incoming {
            path: path.to_owned(),
            file,
            bytes: 0,
            hash: Sha256::default(),
            max_bytes,
        })
    }

    /// Stores the upload on the receipt, and then puts it in place of any file at its path.
    pub fn finish_upload(&mut self, incoming: Incoming) -> Result<Upload> {
        self.check_running()?;
        let upload = Upload {
            path: incoming.path,
            bytes: incoming.bytes,
            sha256: incoming.hash.finish(),
        };
        let path = &upload.path;
        let recorded = self.live.open.record_upload(&upload);
        recorded.map_err(|error| cannot_upload(path, error))?;
        let named = self.session().name_file(&incoming.file, path);
        named.map_err(|cause| failure(path, cause, incoming.max_bytes))?;

        let stamp = Stamp::of(&incoming.file)?;
        self.live.watched.files().work.note_upload(path, stamp);
        self.live.watched.look_now();
        Ok(upload)
    }
}

impl Incoming {
    /// How much has arrived so far.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Adds the next piece. A failure consumes the upload, so a file with a gap cannot be finished.
    pub fn append(mut self, piece: &[u8]) -> Result<Self> {
        self.bytes += piece.len() as u64;
        if self.bytes > self.max_bytes {
            return Err(cannot_upload(&self.path, does_not_fit(self.max_bytes)));
        }
        if let Err(cause) = self.file.write_all(piece) {
            return Err(failure(&self.path, cause, self.max_bytes));
        }
        self.hash.update(piece);
        Ok(self)
    }
}

impl std::fmt::Debug for Incoming {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Incoming")
    }
}

/// The error for what the sandbox's file system has answered.
fn failure(path: &str, cause: io::Error, max_bytes: u64) -> Error {
    let other_name = "give it another name, or have the code clear the path";
    let error = match cause.kind() {
        io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => does_not_fit(max_bytes),
        io::ErrorKind::IsADirectory => Error::conflict("a folder has that name").help(other_name),
        io::ErrorKind::NotADirectory => {
            Error::conflict("a file or a link has the name of a folder above it").help(other_name)
        }
        io::ErrorKind::PermissionDenied => {
            Error::conflict("the code has taken away the permission to write to its folder")
                .help(other_name)
        }
        _ => Error::from(cause),
    };
    cannot_upload(path, error)
}

fn does_not_fit(max_bytes: u64) -> Error {
    let error = Error::limit(format!(
        "it does not fit into the work folder, which holds {} in all",
        Size(max_bytes)
    ));
    error.help("remove files there, or raise --max-work-size")
}

/// The message has room for the longest path, and does not repeat all of a longer name.
fn cannot_upload(name: &str, error: Error) -> Error {
    error.within(format!("cannot upload {name:.1100}"))
}
