//! Reading a range of an object, wherever its bytes are.

use std::io::{self, Read};
use std::sync::Arc;

use bytes::Bytes;
use s3diode_store::{ExtentReader, Object};

use crate::staged::StagedReader;

/// An object's bytes, which stay on disk while this exists, even if the object is deleted.
#[derive(Debug)]
pub(crate) struct Contents {
    pub reader: ExtentReader,
    /// Keeps a written object's files from being removed.
    pub _object: Option<Arc<Object>>,
}

#[derive(Debug)]
pub(crate) enum Reader {
    Disk(Contents),
    Stage(StagedReader),
}

/// Why the next bytes of an object could not be had.
#[derive(Debug)]
pub(crate) enum Unreadable {
    Disk(io::Error),
    Stage,
}

impl Reader {
    pub fn left(&self) -> u64 {
        match self {
            Self::Disk(contents) => contents.reader.left(),
            Self::Stage(reader) => reader.left(),
        }
    }

    /// The next bytes, which are at most `most`. They are empty at the end of the range.
    pub async fn next_chunk(&mut self, most: usize) -> Result<Bytes, Unreadable> {
        match self {
            Self::Disk(contents) => match contents.reader.next_chunk(most) {
                Ok(chunk) => Ok(chunk.into()),
                Err(cause) => Err(Unreadable::Disk(cause)),
            },
            Self::Stage(reader) => reader.next_chunk(most).await.or(Err(Unreadable::Stage)),
        }
    }
}

impl Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Disk(contents) => contents.reader.read(buffer),
            Self::Stage(reader) => {
                let chunk = reader.blocking_next_chunk(buffer.len())?;
                buffer[..chunk.len()].copy_from_slice(&chunk);
                Ok(chunk.len())
            }
        }
    }
}
