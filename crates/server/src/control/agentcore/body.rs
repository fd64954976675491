//! Reading a request's body before anyone knows who has sent it, in bounded time and memory.
//!
//! A body that finds no room is still hashed. If its signature is good, its client is told to try again.

use std::time::Duration;

use axum::body::HttpBody;
use http_body_util::BodyExt;
use s3diode_types::{Digest, Error, Result, Sha256, Size};
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use super::fault::{Exception, Fault};
use crate::control::api::body_memory::{Charge, LARGEST_BODY_BYTES};

const BODY_TIME: Duration = Duration::from_secs(120);

pub struct Body {
    bytes: Vec<u8>,
    pub charge: Charge,
}

pub struct Received {
    pub hash: Digest,
    /// An error if there was no room for the body.
    pub kept: Result<Body>,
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

    pub fn into_parts(self) -> (Vec<u8>, Charge) {
        (self.bytes, self.charge)
    }

    /// Frees the bytes, and keeps their charge for what has been parsed from them.
    pub fn into_charge(self) -> Charge {
        self.charge
    }

    fn with_piece(mut self, piece: &[u8]) -> Result<Self> {
        self.charge.grow_to(self.bytes.len() + piece.len())?;
        self.bytes.extend_from_slice(piece);
        Ok(self)
    }
}

impl Received {
    /// Charges the body to the tenant whose signature it has turned out to have.
    pub fn move_to_tenant(&mut self, tenant: &str) {
        if let Ok(body) = &mut self.kept
            && let Err(no_room) = body.charge.move_to_tenant(tenant)
        {
            self.kept = Err(no_room);
        }
    }
}

pub async fn read(arriving: axum::body::Body, charge: Charge) -> Result<Received> {
    if arriving.size_hint().lower() > LARGEST_BODY_BYTES as u64 {
        return Err(too_large());
    }
    match timeout(BODY_TIME, read_to_end(arriving, charge)).await {
        Ok(read) => read,
        Err(_elapsed) => Err(incomplete()),
    }
}

async fn read_to_end(mut arriving: axum::body::Body, charge: Charge) -> Result<Received> {
    let mut hash = Sha256::default();
    let mut length = 0;
    let mut kept = Ok(Body {
        bytes: Vec::new(),
        charge,
    });
    while let Some(frame) = arriving.frame().await {
        let frame = frame.map_err(|_| incomplete())?;
        let Some(piece) = frame.data_ref() else {
            continue;
        };
        length += piece.len();
        if length > LARGEST_BODY_BYTES {
            return Err(too_large());
        }
        hash.update(piece);
        if let Ok(body) = kept {
            kept = body.with_piece(piece);
        }
    }
    Ok(Received {
        hash: hash.finish(),
        kept,
    })
}

fn too_large() -> Error {
    Error::invalid(format!(
        "the body is over {}",
        Size(LARGEST_BODY_BYTES as u64)
    ))
    .help("send fewer files at a time, or have the operator make the data an input")
}

fn incomplete() -> Error {
    Error::invalid("the body did not arrive whole").help("send it again")
}
