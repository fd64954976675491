//! Reading an output or a work file for the caller, one piece at a time.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;

use s3diode_types::{Digest, Error, Result, S3Url, Size};

use super::paths::relative;
use super::running::Conversation;

/// A part of an output or of a work file.
#[derive(Debug)]
pub struct Piece {
    pub bytes: Vec<u8>,
    /// The size of the whole output or file.
    pub size: u64,
    /// The pieces of one download fit together only if they all have the same ETag.
    pub etag: String,
    /// The hash of the whole work file, with the last piece of a download. A work file's ETag misses
    /// a write through a memory mapping, so the caller has to compare this with what it has got.
    pub sha256: Option<Digest>,
}

enum Source {
    Object(S3Url),
    WorkFile(File),
}

impl Conversation {
    /// Reads up to `length` bytes. `name` is an output's URL, or the path of a file in the sandbox.
    pub fn read(&self, name: &str, offset: u64, length: u64) -> Result<Piece> {
        match self.find(name)? {
            Source::Object(url) => self.read_object(name, &url, offset, length),
            Source::WorkFile(file) => Ok(read_work_file(&file, offset, length)?),
        }
    }

    /// Like [`Conversation::read`], for a caller that reads all the pieces in order.
    pub fn download(&mut self, name: &str, offset: u64, length: u64) -> Result<Piece> {
        let file = match self.find(name)? {
            Source::Object(url) => {
                if offset == 0 {
                    self.collect_between_commands();
                }
                return self.read_object(name, &url, offset, length);
            }
            Source::WorkFile(file) => file,
        };
        let mut piece = read_work_file(&file, offset, length)?;
        // A file of holes takes no room in the sandbox, but could fill the caller's memory or disk.
        let max_bytes = self.live.open.limits().work_bytes;
        if piece.size > max_bytes {
            let error = Error::limit(format!(
                "{name} has holes that make it {} long, which is over the {} of --max-work-size",
                Size(piece.size),
                Size(max_bytes)
            ));
            return Err(error.help("have the code write the data to a smaller file"));
        }
        if offset.saturating_add(length) >= piece.size {
            (&file).rewind()?;
            piece.sha256 = Some(Digest::of_reader(file.take(piece.size))?);
        }
        Ok(piece)
    }

    fn find(&self, name: &str) -> Result<Source> {
        let path = relative(name);
        let files = self.live.watched.files();
        if let Some(url) = files.url_of(path) {
            return Ok(Source::Object(url));
        }
        if let Ok(url) = name.parse() {
            return Ok(Source::Object(url));
        }
        if path.split('/').any(|part| part == "..") {
            return Err(not_found(name));
        }
        // Only a regular file is opened, and no link is followed.
        match files.work.open(path) {
            Ok(file) => Ok(Source::WorkFile(file)),
            Err(_) => Err(not_found(name)),
        }
    }

    fn read_object(&self, name: &str, url: &S3Url, offset: u64, length: u64) -> Result<Piece> {
        let range = offset..offset.saturating_add(length);
        let Some(mut object) = self.live.open.gateway().open(url, range) else {
            return Err(not_found(name));
        };
        let mut bytes = Vec::new();
        object.read_to_end(&mut bytes)?;
        Ok(Piece {
            bytes,
            size: object.size,
            etag: object.etag,
            sha256: None,
        })
    }
}

fn read_work_file(mut file: &File, offset: u64, length: u64) -> io::Result<Piece> {
    let metadata = file.metadata()?;
    let size = metadata.len();
    let start = offset.min(size);
    let length = length.min(size - start);
    file.seek(SeekFrom::Start(start))?;
    let mut bytes = Vec::with_capacity(length as usize);
    file.take(length).read_to_end(&mut bytes)?;
    // A file has no ETag, so its size and the time of its last change stand in.
    let etag = format!("{size}-{}.{}", metadata.ctime(), metadata.ctime_nsec());
    Ok(Piece {
        bytes,
        size,
        etag,
        sha256: None,
    })
}

/// The message has room for the longest URL, and does not repeat all of a longer name.
fn not_found(name: &str) -> Error {
    let error = Error::not_found(format!("there is no output or work file {name:.1100}"));
    error.help("list_outputs shows them")
}
