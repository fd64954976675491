//! The answer to `read_output`: a piece of an output or of a work file.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use rmcp::model::ContentBlock;
use s3diode_runner::conversation::{Conversation, MAX_IMAGE_BYTES, MAX_TEXT_BYTES};
use s3diode_types::text::inert_lines;
use s3diode_types::{Error, S3Url};
use serde_json::json;

use super::answer::{Answer, Failure, host_block, tool_result};

/// One call reads at most this much. An image is shown whole, so this is no less than [`MAX_IMAGE_BYTES`].
const MAX_PIECE_BYTES: u64 = 3 << 20;
const PNG_SIGNATURE: &[u8] = b"\x89PNG\r\n\x1a\n";
/// A character has up to four bytes in UTF-8, so a cut inside it leaves up to three.
const MAX_PARTIAL_CHARACTER_BYTES: usize = 3;

/// A part of an output or of a work file.
struct Piece {
    bytes: Vec<u8>,
    /// The size of the whole output or file.
    size: u64,
    /// This changes whenever the whole changes, so a client can tell that its pieces fit together.
    etag: String,
}

/// `name` is an output's URL, or the path of a file in the sandbox.
pub fn read_output(
    conversation: &Conversation,
    name: &str,
    offset: u64,
    wants_base64: bool,
) -> Answer {
    let Piece { bytes, size, etag } = read_piece(conversation, name, offset)?;
    let mut document = json!({"bytes": size, "etag": etag, "offset": offset});
    let mut blocks = Vec::new();
    let mut length = bytes.len();
    let is_small_png =
        offset == 0 && size <= MAX_IMAGE_BYTES as u64 && bytes.starts_with(PNG_SIGNATURE);
    if wants_base64 {
        // Only programs ask for base64, so there is no block of it for a model.
        document["base64"] = STANDARD.encode(&bytes).into();
    } else if is_small_png {
        blocks.push(ContentBlock::image(STANDARD.encode(&bytes), "image/png"));
    } else if let Some(text) = leading_text(&bytes) {
        length = text.len();
        document["text"] = text.into();
        let labelled = format!("contents:\n{}", inert_lines(text));
        blocks.push(ContentBlock::text(labelled));
    } else {
        let error = Error::invalid(format!(
            "its {size} bytes are not UTF-8 text from here on, nor a small PNG"
        ));
        return Err(Failure::new("bad-request", error.help("read it with code")));
    }

    let mut status = format!("{length} of {size} bytes");
    let mut next = None;
    let end = offset.saturating_add(length as u64);
    if end < size {
        status.push_str(&format!("; there is more from the offset {end}"));
        next = Some(end);
    }
    document["next"] = next.into();
    blocks.insert(0, host_block(&status));
    Ok(tool_result(blocks, "output", document))
}

/// As much of `bytes` as one answer shows as text, or `None` if that part is not text.
fn leading_text(bytes: &[u8]) -> Option<&str> {
    let head = &bytes[..bytes.len().min(MAX_TEXT_BYTES)];
    let text = match head.utf8_chunks().next() {
        Some(chunk) => chunk.valid(),
        None => "",
    };
    // Where the head stops before the end, it may stop inside a character.
    let max_invalid_bytes = if head.len() < bytes.len() {
        MAX_PARTIAL_CHARACTER_BYTES
    } else {
        0
    };
    if text.contains('\0') || head.len() - text.len() > max_invalid_bytes {
        return None;
    }
    Some(text)
}

fn read_piece(conversation: &Conversation, name: &str, offset: u64) -> Result<Piece, Failure> {
    let url = conversation.url_of(name).or_else(|| name.parse().ok());
    let piece = if let Some(url) = url {
        read_object(conversation, &url, offset)
    } else if let Some(file) = conversation.work_file(name) {
        read_work_file(file, offset).map(Some)
    } else {
        Ok(None)
    };
    match piece {
        Ok(Some(piece)) => Ok(piece),
        Ok(None) => {
            // The message has room for the longest URL, and does not repeat all of a longer name.
            let error = Error::not_found(format!("there is no output or work file {name:.1100}"));
            let error = error.help("list_outputs shows them");
            Err(Failure::new("not-found", error))
        }
        Err(cause) => Err(Failure::new("failed", cause.into())),
    }
}

/// `None` if there is no object at `url`.
fn read_object(conversation: &Conversation, url: &S3Url, offset: u64) -> io::Result<Option<Piece>> {
    let end = offset.saturating_add(MAX_PIECE_BYTES);
    let Some(mut object) = conversation.read(url, offset..end) else {
        return Ok(None);
    };
    let mut bytes = Vec::new();
    object.read_to_end(&mut bytes)?;
    Ok(Some(Piece {
        bytes,
        size: object.size,
        etag: object.etag,
    }))
}

fn read_work_file(mut file: File, offset: u64) -> io::Result<Piece> {
    let metadata = file.metadata()?;
    let size = metadata.len();
    file.seek(SeekFrom::Start(offset.min(size)))?;
    let mut bytes = Vec::new();
    file.take(MAX_PIECE_BYTES).read_to_end(&mut bytes)?;
    // A file has no ETag, so its size and the time of its last change stand in.
    let etag = format!("{size}-{}.{}", metadata.ctime(), metadata.ctime_nsec());
    Ok(Piece { bytes, size, etag })
}
