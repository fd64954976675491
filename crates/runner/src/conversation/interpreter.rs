//! The host's end of the line to the kernel, the program that runs Python cells in the sandbox.
//!
//! The line is a socket that carries one line of JSON each way for each cell. The cells run in the
//! kernel's process and can write to the socket too. So whatever arrives is untrusted, is bounded in
//! size, and only ever becomes data in one reply.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use rustix::event::PollFlags;
use s3diode_sandbox::Process;
use serde::Deserialize;

use super::capture::Clipped;
use super::command::{Exception, Image, Reply};

/// The program for `python -c`. It imports the package that `kernel.rs` shows in the sandbox.
pub const KERNEL: &str = include_str!("../../kernel/start.py");
/// The limits on the images of one reply. The kernel's `outlet.py` has the same two numbers.
const MAX_IMAGES: usize = 8;
pub const MAX_IMAGE_BYTES: usize = 3 << 20;
/// This is enough for the images in base64, and for the texts with every character escaped.
const MAX_ANSWER_BYTES: usize = 40 << 20;
const MAX_EXCEPTION_NAME_CHARACTERS: usize = 200;

/// A Python process that runs the kernel.
#[derive(Debug)]
pub struct Interpreter {
    pub process: Process,
    pub line: Line,
}

/// The host's end of the socket. Nothing here blocks, because the code decides when the other end
/// reads and writes.
#[derive(Debug)]
pub struct Line {
    pub socket: UnixStream,
    /// The number of the latest cell, which its answer has to repeat.
    cell: u64,
    /// The request for the latest cell, and how much of that the socket has taken.
    request: Vec<u8>,
    sent_bytes: usize,
    /// The start of an answer whose end has not arrived.
    received: Vec<u8>,
    is_closed: bool,
}

/// What the kernel reports about one cell.
#[derive(Debug, Deserialize)]
pub struct Answer {
    cell: u64,
    value: Option<String>,
    error: Option<Exception>,
    images: Images,
    images_left_out: usize,
}

/// At most [`MAX_IMAGES`] images in base64. The count is checked while parsing, because a long list
/// of empty strings would take many times as much memory as its JSON.
#[derive(Debug)]
struct Images(Vec<String>);

/// What arrived is not the answer to the latest cell.
#[derive(Debug)]
pub struct Garbled;

impl Line {
    /// Returns the host's end and the kernel's end of a new line.
    pub fn new() -> io::Result<(Self, UnixStream)> {
        let (socket, kernel_end) = UnixStream::pair()?;
        socket.set_nonblocking(true)?;
        let line = Self {
            socket,
            cell: 0,
            request: Vec::new(),
            sent_bytes: 0,
            received: Vec::new(),
            is_closed: false,
        };
        Ok((line, kernel_end))
    }

    /// Prepares the request to run a cell. [`Line::advance`] sends it.
    pub fn ask(&mut self, cell: u64, code: &str) {
        let request = serde_json::json!({"cell": cell, "code": code}).to_string() + "\n";
        self.cell = cell;
        self.request = request.into_bytes();
        self.sent_bytes = 0;
    }

    /// The events for which to poll the socket, or `None` once the line is closed.
    pub fn interest(&self) -> Option<PollFlags> {
        if self.is_closed {
            None
        } else if self.unsent().is_empty() {
            Some(PollFlags::IN)
        } else {
            Some(PollFlags::IN | PollFlags::OUT)
        }
    }

    /// Sends and receives what it can without waiting. It is `None` until a whole answer has arrived.
    pub fn advance(&mut self) -> Option<Result<Answer, Garbled>> {
        self.send();
        let has_line_end = self.receive();
        if !has_line_end && self.received.len() < MAX_ANSWER_BYTES {
            return None;
        }
        Some(self.take_answer())
    }

    fn send(&mut self) {
        if self.unsent().is_empty() {
            return;
        }
        // A full socket is tried again later, and `receive` notices a closed socket.
        if let Ok(length) = (&self.socket).write(self.unsent()) {
            self.sent_bytes += length;
        }
    }

    /// Returns whether the new bytes hold the end of a line.
    fn receive(&mut self) -> bool {
        let old_length = self.received.len();
        let room = MAX_ANSWER_BYTES - old_length;
        let mut socket = (&self.socket).take(room as u64);
        match socket.read_to_end(&mut self.received) {
            Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {}
            // The other end is closed, the answer is too long, or the socket has failed.
            Ok(_) | Err(_) => self.is_closed = true,
        }
        self.received[old_length..].contains(&b'\n')
    }

    fn take_answer(&mut self) -> Result<Answer, Garbled> {
        let received = std::mem::take(&mut self.received);
        let answer: Answer = serde_json::from_slice(&received).map_err(|_| Garbled)?;
        // The kernel cannot have answered a request that it has not got in full.
        if answer.cell != self.cell || !self.unsent().is_empty() {
            return Err(Garbled);
        }
        Ok(answer)
    }

    fn unsent(&self) -> &[u8] {
        &self.request[self.sent_bytes..]
    }
}

impl Answer {
    /// Puts the value, the exception and the images into the reply, within the host's limits.
    pub fn fill(self, reply: &mut Reply) {
        if let Some(value) = self.value {
            reply.value = Some(Clipped::of(&value).take(&mut reply.truncated));
        }
        if let Some(Exception { name, traceback }) = self.error {
            reply.error = Some(Exception {
                name: name.chars().take(MAX_EXCEPTION_NAME_CHARACTERS).collect(),
                traceback: Clipped::of(&traceback).take(&mut reply.truncated),
            });
        }
        let Images(encoded_images) = self.images;
        for encoded in &encoded_images {
            if let Ok(bytes) = STANDARD.decode(encoded)
                && bytes.len() <= MAX_IMAGE_BYTES
                && let Some(image) = Image::recognize(bytes)
            {
                reply.images.push(image);
            }
        }
        if self.images_left_out > 0 || reply.images.len() < encoded_images.len() {
            let mebibytes = MAX_IMAGE_BYTES >> 20;
            reply.notices.push(format!(
                "some figures are left out: a reply has at most {MAX_IMAGES}, each a PNG or JPEG of up to {mebibytes} MiB"
            ));
        }
    }
}

impl<'de> Deserialize<'de> for Images {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(ImagesVisitor)
    }
}

struct ImagesVisitor;

impl<'de> serde::de::Visitor<'de> for ImagesVisitor {
    type Value = Images;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a few images")
    }

    /// Reads at most [`MAX_IMAGES`] elements. The JSON parser then fails if the list has more.
    fn visit_seq<A: serde::de::SeqAccess<'de>>(self, mut list: A) -> Result<Images, A::Error> {
        let mut images = Vec::new();
        while images.len() < MAX_IMAGES {
            let Some(image) = list.next_element()? else {
                break;
            };
            images.push(image);
        }
        Ok(Images(images))
    }
}
