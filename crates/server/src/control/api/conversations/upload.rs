//! `PUT /v1/runs/ID/files/PATH`: streaming a request's body into the work folder.
//!
//! Only the start and the end of an upload take the conversation's turn, so commands run while the
//! bytes arrive. The file has no name until its last byte is there.

use std::time::Duration;

use axum::body::{Body, BodyDataStream};
use futures_util::StreamExt;
use http::{HeaderMap, StatusCode, header};
use s3diode_engine::Upload;
use s3diode_runner::conversation::{Conversation, Incoming};
use s3diode_types::{Error, ErrorKind, Result, Span};
use tokio::time::timeout;

use super::body::{drain, drain_unread};
use super::caller::Caller;
use super::file_path::FilePath;
use super::transfer::Transfer;
use crate::control::api::reply::{Reply, document};

/// This much is collected before it is written.
const PIECE_BYTES: usize = 1 << 20;
/// An upload is dropped once no byte has arrived for this long.
const MAX_STALL: Duration = Duration::from_secs(60);

pub async fn upload(caller: Caller, file: FilePath, headers: HeaderMap, body: Body) -> Reply {
    let mut chunks = body.into_data_stream();
    let (transfer, incoming) = match begin(&caller, file, &headers).await {
        Ok(begun) => begun,
        Err(error) => {
            drain_unread(chunks, &headers).await;
            return Err(error.into());
        }
    };
    match receive(transfer, incoming, &mut chunks).await {
        Ok(upload) => document(StatusCode::OK, "upload", upload),
        Err(error) => {
            drain(chunks).await;
            Err(error.into())
        }
    }
}

async fn begin(
    caller: &Caller,
    file: FilePath,
    headers: &HeaderMap,
) -> Result<(Transfer, Incoming)> {
    // Ignoring either header would store other contents than the caller means.
    for name in [header::CONTENT_RANGE, header::CONTENT_ENCODING] {
        if headers.contains_key(&name) {
            let error = Error::invalid(format!("an upload cannot have the header {name}"));
            return Err(error.help("send the whole file as it is"));
        }
    }
    let transfer = caller.transfer(&file.run).await?;
    let beginning = transfer.hosted.in_turn(move |conversation, _| {
        check_running(conversation)?;
        conversation.begin_upload(&file.path)
    });
    let incoming = beginning.await?;
    Ok((transfer, incoming))
}

async fn receive(
    transfer: Transfer,
    mut incoming: Incoming,
    chunks: &mut BodyDataStream,
) -> Result<Upload> {
    let mut is_complete = false;
    while !is_complete {
        let piece = transfer.unless_ended(next_piece(chunks)).await??;
        is_complete = piece.len() < PIECE_BYTES;
        let writing = tokio::task::spawn_blocking(move || incoming.append(&piece));
        incoming = writing.await.map_err(Error::bug)??;
    }
    let finishing = transfer.hosted.in_turn(move |conversation, _| {
        check_running(conversation)?;
        conversation.finish_upload(incoming)
    });
    finishing.await
}

/// A piece is shorter than [`PIECE_BYTES`] only at the end of a whole body. hyper reports a body
/// that ends before its length or its last chunk as an error.
async fn next_piece(chunks: &mut BodyDataStream) -> Result<Vec<u8>> {
    let mut piece = Vec::new();
    while piece.len() < PIECE_BYTES {
        let cause = match timeout(MAX_STALL, chunks.next()).await {
            Ok(Some(Ok(chunk))) => {
                piece.extend_from_slice(&chunk);
                continue;
            }
            Ok(None) => break,
            Ok(Some(Err(_))) => "the file did not arrive whole".to_owned(),
            Err(_elapsed) => format!("no byte of the file arrived for {}", Span(MAX_STALL)),
        };
        return Err(Error::invalid(cause).help("send it again"));
    }
    Ok(piece)
}

/// The runner reports a lifetime that is over as a limit, which would read as a file that is too large.
fn check_running(conversation: &Conversation) -> Result<()> {
    let checked = conversation.check_running();
    checked.map_err(|error| error.with_kind(ErrorKind::Gone))
}
