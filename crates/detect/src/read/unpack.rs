//! From stored bytes to UTF-8 or to a container of files, within the limits on size.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, BufReader, Cursor, Read, Seek};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;
use s3diode_types::Size;

use crate::limits;
use crate::sources::Progress;

pub type Stream<'a> = Box<dyn Read + 'a>;

/// How many bytes are looked at to tell a file's form. This reaches the mark of a tar file.
const HEAD_BYTES: u64 = 262;
const GZIP_BUFFER_BYTES: usize = 64 << 10;
/// The first bytes of the packings that are recognised only so that the report can name them.
const UNSUPPORTED_PACKINGS: [(&[u8], &str); 4] = [
    (b"BZh9", "bzip2"),
    (b"\xfd7zXZ", "xz"),
    (b"7z\xbc\xaf", "7z"),
    (b"\x04\x22\x4d\x18", "LZ4"),
];

/// A file without its compression.
pub struct Opened<'a> {
    pub form: Form,
    pub stream: Stream<'a>,
    /// The layers of packing so far. An archive counts itself among them.
    pub layers: usize,
}

#[derive(Clone, Copy)]
pub enum Form {
    /// The stream is in UTF-8.
    Text,
    Parquet,
    Zip,
    Tar,
}

/// Takes off every compression. `layers` counts the layers of packing around the stream.
pub fn open<'a>(
    mut stream: Stream<'a>,
    mut layers: usize,
    budget: &'a Budget,
) -> io::Result<Opened<'a>> {
    while layers <= limits::LAYERS {
        layers += 1;
        let mut head = Vec::new();
        stream.by_ref().take(HEAD_BYTES).read_to_end(&mut head)?;
        stream = Box::new(Cursor::new(head.clone()).chain(stream));
        let form = match head[..] {
            _ if is_tar(&head) => Form::Tar,
            [0x1f, 0x8b, ..] => {
                let buffered = BufReader::with_capacity(GZIP_BUFFER_BYTES, stream);
                stream = budget.unpacked(MultiGzDecoder::new(buffered));
                continue;
            }
            // The second mark is that of a frame to skip, which parallel compressors put first.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
                stream = budget.unpacked(zstd::Decoder::new(stream)?);
                continue;
            }
            [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => Form::Zip,
            [b'P', b'A', b'R', b'1', ..] => Form::Parquet,
            _ => {
                refuse_unsupported_packing(&head)?;
                stream = decode(stream);
                Form::Text
            }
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

/// A byte order mark says which encoding a text has. A text without a mark is taken for UTF-8.
fn decode(stream: Stream<'_>) -> Stream<'_> {
    // UTF-8 passes through unchanged, so that a damaged record is reported and not repaired.
    let decoded = DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(stream);
    Box::new(decoded)
}

/// A log may have the word `ustar` at this offset too, but a log has no zero byte, and a tar header
/// has many. If a gzip file stores a tar file uncompressed, the mark is further on.
fn is_tar(head: &[u8]) -> bool {
    head.get(257..) == Some(b"ustar") && head.contains(&0)
}

fn refuse_unsupported_packing(head: &[u8]) -> io::Result<()> {
    for (mark, format) in UNSUPPORTED_PACKINGS {
        if head.starts_with(mark) {
            return Err(io::Error::other(format!(
                "it is packed with {format}; unpack it first"
            )));
        }
    }
    Ok(())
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

/// The bytes of one stored file, and all that came out of it. Its layers and members share the
/// limits.
#[derive(Debug, Default)]
pub struct Budget {
    stored: Cell<u64>,
    unpacked: Cell<u64>,
}

impl Budget {
    /// Wraps the stream of the file as it is stored, to count its bytes and report progress.
    pub fn stored<'a>(&'a self, stream: impl Read + 'a, progress: &'a impl Progress) -> Stream<'a> {
        metered(stream, move |bytes| {
            progress.advance(bytes);
            self.stored.set(self.stored.get() + bytes);
            self.check()
        })
    }

    /// Wraps a decompressor, to count the bytes that come out of it.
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
            return Err(limits::file_too_large());
        }
        Ok(())
    }
}

/// Wraps a stream so that `check` is told the length of each read, and can end the stream with an
/// error.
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
