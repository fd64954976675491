//! The host's end of the line to the Python kernel. The code can write to the other end, so what comes is
//! only ever data for one reply.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use rustix::event::PollFlags;
use s3diode_sandbox::Process;
use serde::Deserialize;

use super::capture::Clipped;
use super::command::{Exception, Reply};

pub const KERNEL: &str = include_str!("../../kernel/kernel.py");
pub const MAX_IMAGES: usize = 8;
pub const MAX_IMAGE_BYTES: usize = 3 << 20;
/// Enough for the images in base64, and the texts with every character escaped.
const MAX_LINE_BYTES: usize = 40 << 20;

#[derive(Debug)]
pub struct Interpreter {
    pub process: Process,
    pub line: Line,
}

#[derive(Debug)]
pub struct Line {
    pub socket: UnixStream,
    cell: u64,
    unsent: io::Cursor<Vec<u8>>,
    received: Vec<u8>,
    is_closed: bool,
}

#[derive(Debug, Deserialize)]
pub struct Answer {
    cell: u64,
    value: Option<String>,
    error: Option<Exception>,
    images: Images,
    images_left_out: usize,
}

/// A list of empty strings would take many times its length in memory.
#[derive(Debug)]
struct Images(Vec<String>);

/// What came is not the answer to this cell.
#[derive(Debug)]
pub struct Garbled;

impl Line {
    /// With the kernel's end.
    pub fn new() -> io::Result<(Self, UnixStream)> {
        let (socket, theirs) = UnixStream::pair()?;
        socket.set_nonblocking(true)?;
        Ok((
            Self {
                socket,
                cell: 0,
                unsent: Default::default(),
                received: Vec::new(),
                is_closed: false,
            },
            theirs,
        ))
    }

    pub fn ask(&mut self, cell: u64, code: &str) {
        let request = serde_json::json!({"cell": cell, "code": code}).to_string() + "\n";
        (self.cell, self.unsent) = (cell, io::Cursor::new(request.into_bytes()));
    }

    /// `None` once there is nothing more to wait for.
    pub fn interest(&self) -> Option<PollFlags> {
        (!self.is_closed).then(|| {
            if self.rest().is_empty() {
                PollFlags::IN
            } else {
                PollFlags::IN | PollFlags::OUT
            }
        })
    }

    /// Sends and receives what it can without waiting.
    pub fn advance(&mut self) -> Option<Result<Answer, Garbled>> {
        if !self.rest().is_empty() {
            let sent = (&self.socket).write(self.rest()).unwrap_or(0);
            self.unsent
                .set_position(self.unsent.position() + sent as u64);
        }
        let (known, room) = (self.received.len(), MAX_LINE_BYTES - self.received.len());
        let read = (&self.socket)
            .take(room as u64)
            .read_to_end(&mut self.received);
        self.is_closed |=
            read.map_or_else(|cause| cause.kind() != io::ErrorKind::WouldBlock, |_| true);
        if !self.received[known..].contains(&b'\n') && self.received.len() < MAX_LINE_BYTES {
            return None;
        }
        let answer = serde_json::from_slice::<Answer>(&std::mem::take(&mut self.received)).ok();
        Some(
            answer
                .filter(|answer| answer.cell == self.cell && self.rest().is_empty())
                .ok_or(Garbled),
        )
    }

    fn rest(&self) -> &[u8] {
        self.unsent
            .get_ref()
            .get(self.unsent.position() as usize..)
            .unwrap_or_default()
    }
}

impl Answer {
    pub fn fill(self, reply: &mut Reply) {
        let mut clip = |text: String| Clipped::of(&text).take(&mut reply.truncated);
        reply.value = self.value.map(&mut clip);
        reply.error = self.error.map(|Exception { name, traceback }| Exception {
            name: name.chars().take(200).collect(),
            traceback: clip(traceback),
        });
        let is_png = |bytes: &Vec<u8>| {
            bytes.starts_with(b"\x89PNG\r\n\x1a\n") && bytes.len() <= MAX_IMAGE_BYTES
        };
        reply.images = self
            .images
            .0
            .iter()
            .filter_map(|text| STANDARD.decode(text).ok())
            .filter(is_png)
            .collect();
        if self.images_left_out > 0 || reply.images.len() < self.images.0.len() {
            let most = MAX_IMAGE_BYTES >> 20;
            reply.notices.push(format!(
                "some figures are left out: a reply has at most {MAX_IMAGES}, of {most} MiB each"
            ));
        }
    }
}

impl<'de> Deserialize<'de> for Images {
    fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_seq(Self(Vec::new()))
    }
}

impl<'de> serde::de::Visitor<'de> for Images {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a few images")
    }

    /// The parser refuses a list that has more.
    fn visit_seq<A: serde::de::SeqAccess<'de>>(self, mut list: A) -> Result<Self, A::Error> {
        std::iter::from_fn(|| list.next_element().transpose())
            .take(MAX_IMAGES)
            .collect::<Result<_, _>>()
            .map(Self)
    }
}
