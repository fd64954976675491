//! Reading pieces of several files as one stream.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

/// Some bytes of one file.
#[derive(Clone, Debug)]
pub struct Extent {
    pub path: PathBuf,
    pub range: Range<u64>,
}

/// Reads extents with one file open at a time. A file that is shorter than its extent is an error,
/// and does not pass for the end of the stream.
#[derive(Debug)]
pub struct ExtentReader {
    extents: VecDeque<Extent>,
    file: Option<File>,
    /// Stands in for the extents in a reader that was made of bytes.
    in_memory: VecDeque<u8>,
    left: u64,
}

impl ExtentReader {
    /// Reads the bytes `wanted` of the extents laid end to end.
    pub fn new(extents: impl IntoIterator<Item = Extent>, wanted: Range<u64>) -> Self {
        let mut reader = Self {
            extents: VecDeque::new(),
            file: None,
            in_memory: VecDeque::new(),
            left: 0,
        };
        let mut start = 0;
        for Extent { path, range } in extents {
            let end = start + (range.end - range.start);
            let first = wanted.start.max(start);
            let last = wanted.end.min(end);
            if first < last {
                reader.extents.push_back(Extent {
                    path,
                    range: range.start + first - start..range.start + last - start,
                });
                reader.left += last - first;
            }
            start = end;
        }
        reader
    }

    /// Reads bytes that are already in memory.
    pub fn of_bytes(bytes: Vec<u8>) -> Self {
        Self {
            extents: VecDeque::new(),
            file: None,
            left: bytes.len() as u64,
            in_memory: bytes.into(),
        }
    }

    pub fn left(&self) -> u64 {
        self.left
    }

    /// The next `most` bytes, or all that are left if they are fewer.
    pub fn next_chunk(&mut self, most: usize) -> io::Result<Vec<u8>> {
        let mut chunk = vec![0; at_most(self.left, most)];
        self.read_exact(&mut chunk)?;
        Ok(chunk)
    }

    /// Sends up to `most` bytes, and returns how many the socket took.
    pub fn send_to(&mut self, socket: BorrowedFd<'_>, most: usize) -> io::Result<usize> {
        if !self.in_memory.is_empty() {
            let bytes = self.in_memory.make_contiguous();
            let sent = rustix::io::write(socket, &bytes[..most.min(bytes.len())])?;
            self.in_memory.drain(..sent);
            self.left -= sent as u64;
            return Ok(sent);
        }
        self.advance(most, |file, offset, length| {
            let sent = send_file(socket, file, offset, length)?;
            if sent == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            Ok(sent)
        })
    }

    /// Offers `take` a file, an offset and a length, and moves on by as many bytes as it returns.
    fn advance(
        &mut self,
        most: usize,
        take: impl FnOnce(&File, u64, usize) -> io::Result<usize>,
    ) -> io::Result<usize> {
        let Some(Extent { path, range }) = self.extents.front_mut() else {
            return Ok(0);
        };
        let file = match &self.file {
            Some(file) => file,
            None => self.file.insert(File::open(path)?),
        };
        let offered = at_most(range.end - range.start, most);
        let length = take(file, range.start, offered)?;
        range.start += length as u64;
        self.left -= length as u64;
        if range.is_empty() {
            self.extents.pop_front();
            self.file = None;
        }
        Ok(length)
    }
}

impl Read for ExtentReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if !self.in_memory.is_empty() {
            let length = self.in_memory.read(buffer)?;
            self.left -= length as u64;
            return Ok(length);
        }
        self.advance(buffer.len(), |file, offset, length| {
            file.read_exact_at(&mut buffer[..length], offset)?;
            Ok(length)
        })
    }
}

fn at_most(bytes: u64, most: usize) -> usize {
    usize::try_from(bytes).unwrap_or(usize::MAX).min(most)
}

/// The kernel sends the bytes, without a copy in this process.
#[cfg(target_os = "linux")]
fn send_file(
    socket: BorrowedFd<'_>,
    file: &File,
    mut offset: u64,
    length: usize,
) -> io::Result<usize> {
    Ok(rustix::fs::sendfile(
        socket,
        file,
        Some(&mut offset),
        length,
    )?)
}

/// Bytes that the socket does not take are read again by the next call.
#[cfg(not(target_os = "linux"))]
fn send_file(socket: BorrowedFd<'_>, file: &File, offset: u64, length: usize) -> io::Result<usize> {
    let mut buffer = vec![0; length.min(256 << 10)];
    file.read_exact_at(&mut buffer, offset)?;
    Ok(rustix::io::write(socket, &buffer)?)
}
