//! From stored bytes to UTF-8, within the limits on size.

use std::cell::Cell;
use std::io::{self, BufReader, Cursor, Read};
use std::rc::Rc;

use encoding_rs::{UTF_16BE, UTF_16LE};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;
use s3diode_types::Size;

use crate::limits;
use crate::sources::Progress;

type Stream<'a> = Box<dyn Read + 'a>;

/// Enough to reach the mark of a tar file.
const HEAD: u64 = 262;

pub fn text<'a>(stored: Stream<'a>, progress: &'a impl Progress) -> io::Result<Stream<'a>> {
    let packed = Rc::new(Cell::new(0));
    let tally = packed.clone();
    let mut stream = metered(stored, move |new, total| {
        progress.advance(new);
        tally.set(total);
        Ok(())
    });
    for _ in 0..=limits::GZIP_LAYERS {
        let mut head = Vec::new();
        stream.by_ref().take(HEAD).read_to_end(&mut head)?;
        let whole = Cursor::new(head.clone()).chain(stream);
        let encoding = match head[..] {
            [0x1f, 0x8b, ..] => {
                let packed = packed.clone();
                let unpacked = MultiGzDecoder::new(BufReader::with_capacity(1 << 16, whole));
                stream = metered(Box::new(unpacked), move |_, total| check_ratio(packed.get(), total));
                continue;
            }
            _ if let Some(format) = archive(&head) => {
                return Err(io::Error::other(format!(
                    "it is a {format} file; unpack it, or turn it into JSON, first"
                )));
            }
            [0xff, 0xfe, ..] | [1..=255, 0, 1..=255, 0, ..] => UTF_16LE,
            [0xfe, 0xff, ..] | [0, 1..=255, 0, 1..=255, ..] => UTF_16BE,
            _ => return Ok(Box::new(whole)),
        };
        return Ok(Box::new(DecodeReaderBytesBuilder::new().encoding(Some(encoding)).build(whole)));
    }
    Err(io::Error::other(format!("it is gzipped more than {} times; unpack it first", limits::GZIP_LAYERS)))
}

fn archive(head: &[u8]) -> Option<&'static str> {
    let marks: [(usize, &[u8], &str); 7] = [
        (0, b"PK\x03\x04", "zip"),
        (0, b"\x28\xb5\x2f\xfd", "zstd"),
        (0, b"BZh9", "bzip2"),
        (0, b"\xfd7zXZ", "xz"),
        (0, b"7z\xbc\xaf", "7z"),
        (0, b"PAR1\x15", "Parquet"),
        (257, b"ustar", "tar"),
    ];
    // No log has a zero in it, and the header of a tar file has many.
    let has = |at: usize, mark| {
        head.get(at..).is_some_and(|rest| rest.starts_with(mark)) && (at == 0 || head.contains(&0))
    };
    marks.into_iter().find(|(at, mark, _)| has(*at, mark)).map(|(.., format)| format)
}

fn check_ratio(packed: u64, unpacked: u64) -> io::Result<()> {
    if unpacked > limits::RATIO_FROM && unpacked / limits::RATIO > packed {
        return Err(io::Error::other(format!(
            "it unpacks to over {} and {} times its size; if it is a real log, unpack it first",
            Size(limits::RATIO_FROM),
            limits::RATIO
        )));
    }
    Ok(())
}

pub fn too_large() -> io::Error {
    io::Error::other(format!("it is over {}; split it", Size(limits::FILE_BYTES)))
}

/// `check` is told of the new bytes, and of all so far.
fn metered<'a>(inner: Stream<'a>, check: impl FnMut(u64, u64) -> io::Result<()> + 'a) -> Stream<'a> {
    struct Meter<'a, F>(Stream<'a>, u64, F);
    impl<F: FnMut(u64, u64) -> io::Result<()>> Read for Meter<'_, F> {
        fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
            let new = self.0.read(into)?;
            self.1 += new as u64;
            (self.2)(new as u64, self.1)?;
            if self.1 > limits::FILE_BYTES { Err(too_large()) } else { Ok(new) }
        }
    }
    Box::new(Meter(inner, 0, check))
}
