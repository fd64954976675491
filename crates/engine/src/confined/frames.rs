//! The frames on a confined process's socket.
//!
//! A frame is one byte for its kind, four for its length, and then either JSON or plain bytes.

use std::io::{self, Read, Write};

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

const MESSAGE: u8 = 0;
const BYTES: u8 = 1;

type Header = [u8; 5];

#[derive(Debug)]
pub enum Frame<M> {
    Message(M),
    Bytes(Vec<u8>),
}

pub fn send_message(to: impl Write, message: &impl Serialize) -> io::Result<()> {
    send(to, MESSAGE, &serde_json::to_vec(message)?)
}

pub fn send_bytes(to: impl Write, bytes: &[u8]) -> io::Result<()> {
    send(to, BYTES, bytes)
}

fn send(mut to: impl Write, kind: u8, body: &[u8]) -> io::Result<()> {
    let frame = [&header_of(kind, body)?, body].concat();
    to.write_all(&frame)
}

/// A frame that is malformed, or longer than `max_bytes`, is an error of the kind `InvalidData`.
pub fn receive<M: DeserializeOwned>(mut from: impl Read, max_bytes: usize) -> io::Result<Frame<M>> {
    let mut header = Header::default();
    from.read_exact(&mut header)?;
    let mut body = empty_body(header, max_bytes)?;
    from.read_exact(&mut body)?;
    decode(header, body)
}

pub async fn send_message_async(to: &mut UnixStream, message: &impl Serialize) -> io::Result<()> {
    send_async(to, MESSAGE, &serde_json::to_vec(message)?).await
}

pub async fn send_bytes_async(to: &mut UnixStream, bytes: &[u8]) -> io::Result<()> {
    send_async(to, BYTES, bytes).await
}

async fn send_async(to: &mut UnixStream, kind: u8, body: &[u8]) -> io::Result<()> {
    to.write_all(&header_of(kind, body)?).await?;
    to.write_all(body).await
}

/// The same as [`receive`], for a caller that has to stay interruptible.
pub async fn receive_async<M: DeserializeOwned>(
    from: &mut UnixStream,
    max_bytes: usize,
) -> io::Result<Frame<M>> {
    let mut header = Header::default();
    from.read_exact(&mut header).await?;
    let mut body = empty_body(header, max_bytes)?;
    from.read_exact(&mut body).await?;
    decode(header, body)
}

fn header_of(kind: u8, body: &[u8]) -> io::Result<Header> {
    let length = u32::try_from(body.len()).map_err(io::Error::other)?;
    let mut header = [kind; 5];
    header[1..].copy_from_slice(&length.to_le_bytes());
    Ok(header)
}

fn empty_body(header: Header, max_bytes: usize) -> io::Result<Vec<u8>> {
    let [_, length @ ..] = header;
    let length = u32::from_le_bytes(length) as usize;
    if length > max_bytes {
        return Err(unexpected());
    }
    Ok(vec![0; length])
}

fn decode<M: DeserializeOwned>(header: Header, body: Vec<u8>) -> io::Result<Frame<M>> {
    let [kind, ..] = header;
    match kind {
        BYTES => Ok(Frame::Bytes(body)),
        MESSAGE => match serde_json::from_slice(&body) {
            Ok(message) => Ok(Frame::Message(message)),
            Err(_) => Err(unexpected()),
        },
        _ => Err(unexpected()),
    }
}

/// The error for a frame that breaks the protocol.
pub fn unexpected() -> io::Error {
    io::ErrorKind::InvalidData.into()
}
