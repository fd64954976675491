//! The messages of an invocation's event stream.

use aws_smithy_eventstream::frame::write_message_to;
use aws_smithy_types::event_stream::{Header, HeaderValue, Message};
use s3diode_types::{Error, Result};

use super::fault::Fault;
use super::result::ToolResult;

pub const CONTENT_TYPE: &str = "application/vnd.amazon.eventstream";

pub fn result(result: &ToolResult) -> Result<Vec<u8>> {
    let payload = serde_json::to_vec(result).map_err(Error::bug)?;
    message("event", ":event-type", "result".to_owned(), payload)
}

pub fn exception(fault: &Fault) -> Result<Vec<u8>> {
    let payload = fault.document().to_string().into_bytes();
    message(
        "exception",
        ":exception-type",
        fault.name_in_stream(),
        payload,
    )
}

/// AgentCore has no such event. Clients skip an event that they do not know, so it only keeps their
/// read from timing out.
pub fn keep_alive() -> Result<Vec<u8>> {
    message(
        "event",
        ":event-type",
        "keepAlive".to_owned(),
        b"{}".to_vec(),
    )
}

fn message(
    message_type: &'static str,
    header_of_name: &'static str,
    name: String,
    payload: Vec<u8>,
) -> Result<Vec<u8>> {
    let headers = vec![
        Header::new(":message-type", HeaderValue::String(message_type.into())),
        Header::new(header_of_name, HeaderValue::String(name.into())),
        Header::new(
            ":content-type",
            HeaderValue::String("application/json".into()),
        ),
    ];
    let mut frame = Vec::new();
    write_message_to(&Message::new_from_parts(headers, payload), &mut frame).map_err(Error::bug)?;
    Ok(frame)
}
