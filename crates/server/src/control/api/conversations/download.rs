//! `GET /v1/runs/ID/files/PATH`: streaming an output or a work file to the caller.
//!
//! Each piece takes the conversation's turn for itself, so commands run between the pieces and can
//! change the file. The last piece is sent only if all the pieces are of one version. Otherwise the
//! answer ends short of its `Content-Length`, which HTTP clients report as an error.

use std::time::Duration;

use axum::body::Body;
use futures_util::stream;
use http::{HeaderValue, header};
use s3diode_runner::conversation::{Conversation, Piece};
use s3diode_types::{Error, Result, Sha256};
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::caller::Caller;
use super::file_path::FilePath;
use super::transfer::Transfer;
use crate::control::api::reply::{Reply, typed};
use crate::mcp::PIECE_BYTES;

/// A download is dropped once its caller has taken no piece for this long.
const MAX_STALL: Duration = Duration::from_secs(60);

/// A download, and what is known of the pieces that it has read.
struct Reading {
    path: String,
    offset: u64,
    /// The size and the ETag that the first piece came with.
    size: u64,
    etag: String,
    hash: Sha256,
}

pub async fn download(caller: Caller, file: FilePath) -> Reply {
    let transfer = caller.transfer(&file.run).await?;
    let beginning = transfer
        .hosted
        .in_turn(move |conversation, _| Reading::begin(conversation, file.path));
    let (reading, first_piece) = beginning.await?;
    let size = reading.size;

    let body = if reading.is_complete() {
        Body::from(first_piece)
    } else {
        let (sender, receiver) = mpsc::channel(1);
        tokio::spawn(async move {
            // The status has been sent, so the caller learns of a failure only from the short body.
            let _ = send_pieces(transfer, reading, first_piece, sender).await;
        });
        Body::from_stream(stream::try_unfold((receiver, size), next_to_send))
    };
    // The code chose the bytes, so no browser may show them.
    let mut response = typed("application/octet-stream", body);
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_LENGTH, size.into());
    headers.insert(
        header::CONTENT_DISPOSITION,
        HeaderValue::from_static("attachment"),
    );
    Ok(response)
}

async fn send_pieces(
    transfer: Transfer,
    mut reading: Reading,
    mut piece: Vec<u8>,
    sender: mpsc::Sender<Vec<u8>>,
) -> Result<()> {
    loop {
        let sending = timeout(MAX_STALL, sender.send(piece));
        let has_sent = matches!(transfer.unless_ended(sending).await?, Ok(Ok(())));
        if !has_sent || reading.is_complete() {
            return Ok(());
        }
        let continuing = transfer
            .hosted
            .in_turn(move |conversation, _| reading.advance(conversation));
        tokio::select! {
            outcome = continuing => (reading, piece) = outcome?,
            () = sender.closed() => return Ok(()),
        }
    }
}

/// The pieces that wait for the caller, and how many bytes the answer still lacks.
type Unsent = (mpsc::Receiver<Vec<u8>>, u64);

async fn next_to_send((mut pieces, lacking): Unsent) -> Result<Option<(Vec<u8>, Unsent)>> {
    if lacking == 0 {
        return Ok(None);
    }
    let Some(piece) = pieces.recv().await else {
        return Err(Error::interrupted("the download was broken off"));
    };
    let lacking = lacking.saturating_sub(piece.len() as u64);
    Ok(Some((piece, (pieces, lacking))))
}

impl Reading {
    fn begin(conversation: &mut Conversation, path: String) -> Result<(Self, Vec<u8>)> {
        let piece = conversation.download(&path, 0, PIECE_BYTES)?;
        let reading = Self {
            path,
            offset: 0,
            size: piece.size,
            etag: piece.etag.clone(),
            hash: Sha256::default(),
        };
        reading.accept(piece)
    }

    fn advance(self, conversation: &mut Conversation) -> Result<(Self, Vec<u8>)> {
        let piece = conversation.download(&self.path, self.offset, PIECE_BYTES)?;
        self.accept(piece)
    }

    /// Fails unless the piece continues the same version of the file.
    fn accept(mut self, piece: Piece) -> Result<(Self, Vec<u8>)> {
        let length = PIECE_BYTES.min(self.size - self.offset);
        let is_whole = piece.bytes.len() as u64 == length;
        if !is_whole || piece.size != self.size || piece.etag != self.etag {
            return Err(self.has_changed());
        }
        self.offset += length;
        self.hash.update(&piece.bytes);
        // Only the last piece of a work file has a hash. An output's ETag follows from its contents.
        if let Some(of_the_file) = piece.sha256 {
            let of_the_pieces = std::mem::take(&mut self.hash).finish();
            if of_the_pieces != of_the_file {
                return Err(self.has_changed());
            }
        }
        Ok((self, piece.bytes))
    }

    fn is_complete(&self) -> bool {
        self.offset == self.size
    }

    fn has_changed(&self) -> Error {
        Error::conflict(format!("{:.1100} changed during its download", self.path))
            .help("stop its writer, and try again")
    }
}
