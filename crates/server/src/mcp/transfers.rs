//! The requests with which the client's own program moves files.
//!
//! They are JSON-RPC methods beside those of MCP. A model can only call tools, so it cannot reach
//! them. The bytes travel in the messages, and no request names a file of the host.

use std::collections::HashMap;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use s3diode_engine::CancellationToken;
use s3diode_runner::conversation::{Conversation, Incoming};
use s3diode_types::Error;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::answer::{Answer, Failure, tool_result};

/// One answer to a download has at most this much of the file.
pub const PIECE_BYTES: u64 = 1 << 20;
/// Each unfinished upload holds a file open.
const MAX_UNFINISHED_UPLOADS: usize = 256;

pub enum Transfer {
    Upload(UploadPiece),
    CancelUpload(CancelUpload),
    Download(DownloadPiece),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct UploadPiece {
    /// A number that the client has chosen, and that is the same for all the pieces of one upload.
    upload: u64,
    /// Only the first piece has the path.
    path: Option<String>,
    offset: u64,
    base64: String,
    last: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CancelUpload {
    upload: u64,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DownloadPiece {
    path: String,
    offset: u64,
}

/// The uploads that have begun and have not ended, by their numbers.
#[derive(Default)]
pub struct Uploads(HashMap<u64, Incoming>);

impl Transfer {
    /// `None` if there is no such method.
    pub fn parse(method: &str, parameters: Value) -> Option<Result<Self, Failure>> {
        match method {
            "s3diode/upload" => Some(parse(parameters).map(Self::Upload)),
            "s3diode/cancel_upload" => Some(parse(parameters).map(Self::CancelUpload)),
            "s3diode/download" => Some(parse(parameters).map(Self::Download)),
            _ => None,
        }
    }

    /// Carries out the request. It blocks.
    pub fn answer(
        self,
        conversation: &mut Conversation,
        uploads: &mut Uploads,
        cancel: &CancellationToken,
    ) -> Answer {
        match self {
            Self::Upload(piece) => uploads.add(piece, conversation, cancel),
            Self::CancelUpload(CancelUpload { upload }) => {
                uploads.0.remove(&upload);
                Ok(tool_result(Vec::new(), "upload", json!({})))
            }
            Self::Download(piece) => download(conversation, &piece),
        }
    }
}

impl Uploads {
    /// Any failure ends the upload, so that the pieces which the client has sent ahead fail too.
    fn add(
        &mut self,
        piece: UploadPiece,
        conversation: &mut Conversation,
        cancel: &CancellationToken,
    ) -> Answer {
        let begun = self.0.remove(&piece.upload);
        if cancel.is_cancelled() {
            return Err(Failure::of(Error::interrupted("the upload was cancelled")));
        }
        if let Err(error) = conversation.check_running() {
            return Err(Failure::new("ended", error));
        }
        let incoming = match (begun, &piece.path) {
            (None, Some(path)) if piece.offset == 0 => {
                self.check_room(piece.last)?;
                conversation.begin_upload(path).map_err(Failure::of)?
            }
            (Some(begun), None) if piece.offset == begun.bytes() => begun,
            _ => {
                let error = Error::invalid("the piece neither begins nor continues an upload");
                return Err(Failure::of(
                    error.help("start again, with a path and the offset 0"),
                ));
            }
        };
        let Ok(bytes) = STANDARD.decode(&piece.base64) else {
            let error = Error::invalid("the piece is not in base64");
            return Err(Failure::of(
                error.help("use the standard alphabet, with padding"),
            ));
        };
        let incoming = incoming.append(&bytes).map_err(Failure::of)?;
        if piece.last {
            let upload = conversation.finish_upload(incoming).map_err(Failure::of)?;
            return Ok(tool_result(Vec::new(), "upload", json!(upload)));
        }
        let document = json!({"bytes": incoming.bytes()});
        self.0.insert(piece.upload, incoming);
        Ok(tool_result(Vec::new(), "upload", document))
    }

    /// An upload that `is_one_piece` ends at once, and so needs no room here.
    fn check_room(&self, is_one_piece: bool) -> Result<(), Failure> {
        if is_one_piece || self.0.len() < MAX_UNFINISHED_UPLOADS {
            return Ok(());
        }
        let error = Error::limit(format!("{MAX_UNFINISHED_UPLOADS} uploads are unfinished"));
        Err(Failure::of(error.help("finish or cancel some first")))
    }
}

fn download(conversation: &mut Conversation, asked: &DownloadPiece) -> Answer {
    let piece = conversation.download(&asked.path, asked.offset, PIECE_BYTES);
    let piece = piece.map_err(Failure::of)?;
    let mut next = None;
    let end = asked.offset.saturating_add(PIECE_BYTES);
    if end < piece.size {
        next = Some(end);
    }
    let mut document = json!({
        "bytes": piece.size,
        "etag": piece.etag,
        "sha256": piece.sha256,
        "next": next,
    });
    document["base64"] = STANDARD.encode(&piece.bytes).into();
    Ok(tool_result(Vec::new(), "download", document))
}

fn parse<T: DeserializeOwned>(parameters: Value) -> Result<T, Failure> {
    serde_json::from_value(parameters)
        .map_err(|cause| Failure::of(Error::invalid(format!("wrong parameters: {cause}"))))
}
