//! From stored bytes to UTF-8 or to a container of files, within the limits on size.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, BufReader, Cursor, Read, Seek};

use encoding_rs::{UTF_16BE, UTF_16LE};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;
use s3diode_types::Size;

use crate::limits;
use crate::sources::Progress;

pub type Stream<'a> = Box<dyn Read + 'a>;

/// Enough to reach the mark of a tar file.
const HEAD: u64 = 262;

pub struct Opened<'a> {
    pub form: Form,
    pub stream: Stream<'a>,
    /// The layers of packing so far, with this one if it is an archive.
    pub layers: usize,
}

#[derive(Clone, Copy)]
pub enum Form {
    /// In UTF-8.
    Text,
    Parquet,
    Zip,
    Tar,
}

/// Takes off every compression.
pub fn open<'a>(
    mut stream: Stream<'a>,
    mut layers: usize,
    budget: &'a Budget,
) -> io::Result<Opened<'a>> {
    while layers <= limits::LAYERS {
        let mut head = Vec::new();
        stream.by_ref().take(HEAD).read_to_end(&mut head)?;
        let whole = Cursor::new(head.clone()).chain(stream);
        let text = |whole, encoding| -> Stream<'a> {
            Box::new(
                DecodeReaderBytesBuilder::new()
                    .encoding(Some(encoding))
                    .build(whole),
            )
        };
        layers += 1;
        let (form, stream): (Form, Stream<'a>) = match head[..] {
            _ if is_tar(&head) => (Form::Tar, Box::new(whole)),
            [0x1f, 0x8b, ..] => {
                stream = budget.unpacked(MultiGzDecoder::new(BufReader::with_capacity(
                    1 << 16,
                    whole,
                )));
                continue;
            }
            // The second is a frame to skip, which parallel compressors put first.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
                stream = budget.unpacked(zstd::Decoder::new(whole)?);
                continue;
            }
            [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => (Form::Zip, Box::new(whole)),
            [b'P', b'A', b'R', b'1', ..] => (Form::Parquet, Box::new(whole)),
            _ if let Some(format) = other_packing(&head) => {
                return Err(io::Error::other(format!(
                    "it is packed with {format}; unpack it first"
                )));
            }
            [0xff, 0xfe, ..] | [1..=255, 0, 1..=255, 0, ..] => (Form::Text, text(whole, UTF_16LE)),
            [0xfe, 0xff, ..] | [0, 1..=255, 0, 1..=255, ..] => (Form::Text, text(whole, UTF_16BE)),
            _ => (Form::Text, Box::new(whole)),
        };
        return Ok(Opened {
            form,
            stream,
            layers,
        });
    }
    Err(io::Error::other(format!(
        "it is packed more than {} times; unpack it first",
        limits::LAYERS
    )))
}

/// No log has a zero in it, and the header of a tar file has many. A gzip file may store a tar file uncompressed,
/// but then the mark is further on.
fn is_tar(head: &[u8]) -> bool {
    head.get(257..) == Some(b"ustar") && head.contains(&0)
}

fn other_packing(head: &[u8]) -> Option<&'static str> {
    let marks: [(&[u8], &str); 4] = [
        (b"BZh9", "bzip2"),
        (b"\xfd7zXZ", "xz"),
        (b"7z\xbc\xaf", "7z"),
        (b"\x04\x22\x4d\x18", "LZ4"),
    ];
    marks
        .into_iter()
        .find(|(mark, _)| head.starts_with(mark))
        .map(|(_, format)| format)
}

/// Zip and Parquet are read from their ends, and a stream cannot go back.
pub fn to_temporary_file(mut stream: Stream<'_>) -> io::Result<File> {
    let mut file = tempfile::tempfile().map_err(|cause| {
        io::Error::other(format!(
            "it needs a temporary file: {cause}; set TMPDIR to a writable folder"
        ))
    })?;
    io::copy(&mut stream, &mut file)?;
    file.rewind()?;
    Ok(file)
}

/// The bytes of one stored file, and all that came out of it. Its layers and members share the limits.
#[derive(Debug, Default)]
pub struct Budget {
    stored: Cell<u64>,
    unpacked: Cell<u64>,
}

impl Budget {
    pub fn stored<'a>(&'a self, stream: impl Read + 'a, progress: &'a impl Progress) -> Stream<'a> {
        metered(stream, move |bytes| {
            progress.advance(bytes);
            self.stored.set(self.stored.get() + bytes);
            self.check()
        })
    }

    pub fn unpacked<'a>(&'a self, stream: impl Read + 'a) -> Stream<'a> {
        metered(stream, move |bytes| self.spend(bytes))
    }

    pub fn spend(&self, unpacked: u64) -> io::Result<()> {
        self.unpacked
            .set(self.unpacked.get().saturating_add(unpacked));
        self.check()
    }

    pub fn check(&self) -> io::Result<()> {
        let stored = self.stored.get();
        let unpacked = self.unpacked.get();
        if unpacked > limits::RATIO_FROM && unpacked / limits::RATIO > stored {
            return Err(io::Error::other(format!(
                "it unpacks to over {} and {} times its size; if it is a real log, unpack it first",
                Size(limits::RATIO_FROM),
                limits::RATIO
            )));
        }
        if stored.max(unpacked) > limits::FILE_BYTES {
            return Err(too_large());
        }
        Ok(())
    }
}

pub fn too_large() -> io::Error {
    io::Error::other(format!("it is over {}; split it", Size(limits::FILE_BYTES)))
}

/// `check` is told of the bytes of each read, and can end the stream with an error.
pub fn metered<'a>(
    inner: impl Read + 'a,
    check: impl FnMut(u64) -> io::Result<()> + 'a,
) -> Stream<'a> {
    struct Meter<R, F> {
        inner: R,
        check: F,
    }
    impl<R: Read, F: FnMut(u64) -> io::Result<()>> Read for Meter<R, F> {
        fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
            let bytes = self.inner.read(into)?;
            (self.check)(bytes as u64)?;
            Ok(bytes)
        }
    }
    Box::new(Meter { inner, check })
}
