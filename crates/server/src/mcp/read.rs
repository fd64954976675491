//! The answer to `read_output`: a piece of an output or of a work file.

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use rmcp::model::ContentBlock;
use s3diode_runner::conversation::{Conversation, MAX_IMAGE_BYTES, MAX_TEXT_BYTES, Piece};
use s3diode_types::Error;
use s3diode_types::text::inert_lines;
use serde_json::json;

use super::answer::{Answer, Failure, host_block, tool_result};

/// One call reads at most this much. An image is shown whole, so this is no less than [`MAX_IMAGE_BYTES`].
const MAX_PIECE_BYTES: u64 = 3 << 20;
const PNG_SIGNATURE: &[u8] = b"\x89PNG\r\n\x1a\n";
/// A character has up to four bytes in UTF-8, so a cut inside it leaves up to three.
const MAX_PARTIAL_CHARACTER_BYTES: usize = 3;

/// `name` is an output's URL, or the path of a file in the sandbox.
pub fn read_output(
    conversation: &Conversation,
    name: &str,
    offset: u64,
    wants_base64: bool,
) -> Answer {
    let piece = conversation.read(name, offset, MAX_PIECE_BYTES);
    let Piece {
        bytes, size, etag, ..
    } = piece.map_err(Failure::of)?;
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
