//! One JSON object on each line of standard error.
//!
//! No line has a secret, or anything that the code chose: whoever reads the logs would otherwise have a channel.

use std::io::Write;

use s3diode_types::text::inert_json;
use serde_json::{Value, json};

pub fn info(message: &str, fields: Value) {
    write("info", message, fields);
}

pub fn warn(message: &str, fields: Value) {
    write("warn", message, fields);
}

fn write(level: &str, message: &str, fields: Value) {
    let time = format!("{:.3}", jiff::Timestamp::now());
    let mut line =
        json!({"version": 1, "kind": "log", "time": time, "level": level, "message": message});
    for (name, value) in fields.as_object().into_iter().flatten() {
        line[name] = value.clone();
    }
    let _ = std::io::stderr().write_all((inert_json(&line.to_string()) + "\n").as_bytes());
}
