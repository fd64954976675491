//! Reading a line as an MCP message, and choosing the error for a line that is not a message.
//!
//! The MCP library drops such a line in silence, which leaves the client waiting for ever.

use std::fmt;

use rmcp::model::RequestId;
use rmcp::service::{RxJsonRpcMessage, TxJsonRpcMessage};
use rmcp::{ErrorData, RoleServer};
use s3diode_types::Size;
use serde::Deserializer;
use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde_json::Value;

use super::lines::{Line, MAX_LINE_BYTES};

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

pub enum Received {
    Message(Box<RxJsonRpcMessage<RoleServer>>),
    /// The line is not a message, and this is the answer to send.
    Refused(Box<TxJsonRpcMessage<RoleServer>>),
    /// The line is not a message, and needs no answer.
    Ignored,
}

pub fn parse(line: &Line) -> Received {
    match line {
        Line::Whole(bytes) => parse_whole(without_mark(bytes)),
        Line::TooLong(start) => {
            let most = Size(MAX_LINE_BYTES as u64);
            let message = format!("the message is over {most}; send less code in one call");
            refuse(
                without_mark(start),
                ErrorData::invalid_request(message, None),
            )
        }
        Line::Unfinished(start) => {
            let message = "the input ended inside a message; end each message with a newline";
            refuse(without_mark(start), ErrorData::parse_error(message, None))
        }
    }
}

fn without_mark(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(bytes)
}

fn parse_whole(bytes: &[u8]) -> Received {
    if bytes.trim_ascii().is_empty() {
        return Received::Ignored;
    }
    let cause = match serde_json::from_slice(bytes) {
        Ok(message) => return Received::Message(message),
        Err(cause) => cause,
    };
    let error = if cause.is_data() {
        let message = "the message is not a JSON-RPC 2.0 request; \
             send one object with `jsonrpc`, `id` and `method` on each line";
        ErrorData::invalid_request(message, None)
    } else {
        let message = format!(
            "the message cannot be read as JSON ({cause}); \
             send it on one line, in UTF-8 and without lone surrogates"
        );
        ErrorData::parse_error(message, None)
    };
    refuse(bytes, error)
}

/// The answer has the request's id if that can be read, so that the client's call ends.
fn refuse(bytes: &[u8], error: ErrorData) -> Received {
    let mut envelope = Envelope::default();
    let mut reader = serde_json::Deserializer::from_slice(bytes);
    let is_whole_object = reader.deserialize_map(&mut envelope).is_ok() && reader.end().is_ok();
    // JSON-RPC never answers a notification or a response. Two peers could otherwise send each
    // other errors without end.
    let is_notification = is_whole_object && envelope.has_method && !envelope.has_id;
    let is_response = envelope.has_outcome && !envelope.has_method;
    if is_notification || is_response {
        return Received::Ignored;
    }
    let answer = TxJsonRpcMessage::<RoleServer>::error(error, envelope.id);
    Received::Refused(Box::new(answer))
}

/// The top-level fields of a message, as far as they could be read before the first syntax error.
#[derive(Default)]
struct Envelope {
    has_id: bool,
    /// `None` if the id is missing, or is neither a string nor an integer.
    id: Option<RequestId>,
    has_method: bool,
    /// Whether the message has a `result` or an `error`.
    has_outcome: bool,
}

impl<'de> Visitor<'de> for &mut Envelope {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        while let Some(key) = fields.next_key::<String>()? {
            match key.as_str() {
                "id" => {
                    self.has_id = true;
                    let id: Value = fields.next_value()?;
                    self.id = serde_json::from_value(id).ok();
                }
                "method" => {
                    let method: Value = fields.next_value()?;
                    self.has_method = method.is_string();
                }
                "result" | "error" => {
                    self.has_outcome = true;
                    fields.next_value::<IgnoredAny>()?;
                }
                // Skipping a value does not decode its strings, so an id is found even after a
                // lone surrogate or bytes that are not UTF-8.
                _ => {
                    fields.next_value::<IgnoredAny>()?;
                }
            }
        }
        Ok(())
    }
}
