//! The limit on the number of JSON values in a message.
//!
//! rmcp builds a tree of the whole message, in which a value of two bytes takes dozens. Without this
//! limit, a message could take many times the memory that it is charged for.

use s3diode_types::{Error, Result};

const MAX_VALUES: usize = 10_000;

/// Counts the commas and opening brackets outside strings. Every value but the first follows one.
pub fn check_count(message: &[u8]) -> Result<()> {
    let mut values = 0;
    let mut is_in_string = false;
    let mut is_escaped = false;
    for byte in message {
        match byte {
            _ if is_escaped => is_escaped = false,
            b'\\' if is_in_string => is_escaped = true,
            b'"' => is_in_string = !is_in_string,
            b',' | b'[' | b'{' if !is_in_string => values += 1,
            _ => {}
        }
    }
    if values > MAX_VALUES {
        let error = Error::limit(format!("the message has over {MAX_VALUES} JSON values"));
        return Err(error.help("send only the arguments that the tool takes"));
    }
    Ok(())
}
