//! Reading a request's body before anyone knows who has sent it, in bounded time and memory.
//!
//! Large bodies share a fixed amount of memory. Connections that have never sent a good signature
//! have a share of their own, so that they cannot take the tenants' share. A body that finds no room
//! is still hashed. If its signature is good, its client is told to try again, and the connection
//! then has the tenants' share.

use std::sync::Arc;
use std::time::Duration;

use axum::body::HttpBody;
use http_body_util::BodyExt;
use s3diode_types::{Digest, Error, Result, Sha256, Size};
use serde::de::DeserializeOwned;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use super::connection::Connection;
use super::fault::{Exception, Fault};

/// This is enough for AgentCore's largest file, of 100,000,000 bytes, in base64.
const MAX_BYTES: usize = 128 << 20;
/// Any connection may hold this much without a share, so small requests never wait for large ones.
const FREE_BYTES: usize = 64 << 10;
const UNAUTHENTICATED_SHARE_BYTES: usize = MAX_BYTES;
const TENANTS_SHARE_BYTES: usize = 2 * MAX_BYTES;
const BODY_TIME: Duration = Duration::from_secs(120);

/// The memory for large bodies. Each permit stands for one byte.
pub struct Memory {
    unauthenticated: Arc<Semaphore>,
    tenants: Arc<Semaphore>,
}

impl Memory {
    pub fn new() -> Self {
        Self {
            unauthenticated: Arc::new(Semaphore::new(UNAUTHENTICATED_SHARE_BYTES)),
            tenants: Arc::new(Semaphore::new(TENANTS_SHARE_BYTES)),
        }
    }
}

/// The part of a share that one body takes, until this is dropped.
#[derive(Default)]
pub struct Room(Option<OwnedSemaphorePermit>);

#[derive(Default)]
pub struct Body {
    bytes: Vec<u8>,
    room: Room,
}

impl Body {
    /// An empty body stands for `{}`.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, Fault> {
        let json = match self.bytes.trim_ascii() {
            [] => b"{}",
            json => json,
        };
        serde_json::from_slice(json).map_err(|cause| {
            let exception = if cause.is_data() {
                Exception::Validation
            } else {
                Exception::CannotParse
            };
            let cause = cause.to_string();
            let message = format!("s3diode cannot take the request's body: {cause:.400}");
            Fault::new(exception, &message)
        })
    }

    /// Frees the bytes, and keeps their room for what has been parsed from them.
    pub fn into_room(self) -> Room {
        self.room
    }

    /// `None` if the share has no room for the piece.
    fn with_piece(mut self, piece: &[u8], share: &Arc<Semaphore>) -> Option<Self> {
        if self.bytes.len() + piece.len() > FREE_BYTES {
            let bytes = u32::try_from(piece.len()).ok()?;
            let permits = share.clone().try_acquire_many_owned(bytes).ok()?;
            match &mut self.room.0 {
                Some(held) => held.merge(permits),
                None => self.room.0 = Some(permits),
            }
        }
        self.bytes.extend_from_slice(piece);
        Some(self)
    }
}

/// Returns the body's hash, and the body itself if there was room for it.
pub async fn read(
    arriving: axum::body::Body,
    memory: &Memory,
    connection: &Connection,
) -> Result<(Digest, Option<Body>)> {
    if arriving.size_hint().lower() > MAX_BYTES as u64 {
        return Err(too_large());
    }
    let share = if connection.has_signed() {
        &memory.tenants
    } else {
        &memory.unauthenticated
    };
    match timeout(BODY_TIME, read_to_end(arriving, share)).await {
        Ok(read) => read,
        Err(_elapsed) => Err(incomplete()),
    }
}

async fn read_to_end(
    mut arriving: axum::body::Body,
    share: &Arc<Semaphore>,
) -> Result<(Digest, Option<Body>)> {
    let mut hash = Sha256::default();
    let mut length = 0;
    let mut kept = Some(Body::default());
    while let Some(frame) = arriving.frame().await {
        let frame = frame.map_err(|_| incomplete())?;
        let Some(piece) = frame.data_ref() else {
            continue;
        };
        length += piece.len();
        if length > MAX_BYTES {
            return Err(too_large());
        }
        hash.update(piece);
        if let Some(body) = kept {
            kept = body.with_piece(piece, share);
        }
    }
    Ok((hash.finish(), kept))
}

fn too_large() -> Error {
    Error::invalid(format!("the body is over {}", Size(MAX_BYTES as u64)))
        .help("send fewer files at a time, or have the operator make the data an input")
}

fn incomplete() -> Error {
    Error::invalid("the body did not arrive whole").help("send it again")
}
