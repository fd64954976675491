//! The logs on standard error: the log of `serve`, and the log that `S3DIODE_LOG=aws` turns on.
//!
//! Both come from `tracing`, and each has a fixed list of what it takes. `S3DIODE_LOG` is not a
//! filter in `tracing`'s syntax, because the AWS SDK's own events can hold secrets.

mod aws;
mod line;
mod server;

use tracing_subscriber::Registry;
use tracing_subscriber::layer::SubscriberExt;

use self::line::Format;

/// Starts the logs that this command has. Without any, no subscriber is installed, and every
/// `tracing` event in the process costs one comparison.
pub fn start(is_server: bool) {
    let format = if is_server {
        Format::Json
    } else {
        Format::Text
    };
    let mut layers = Vec::new();
    if is_server {
        layers.push(server::layer());
    }
    if wants_aws_log(format) {
        layers.push(aws::layer(format));
    }
    if !layers.is_empty() {
        // This fails only if there is a subscriber already, and nothing else installs one.
        let _ = tracing::subscriber::set_global_default(Registry::default().with(layers));
    }
}

/// Reads `S3DIODE_LOG`. An unknown value is reported, but is no reason to fail the command.
fn wants_aws_log(format: Format) -> bool {
    let value = std::env::var_os("S3DIODE_LOG").unwrap_or_default();
    let value = value.to_string_lossy();
    let value = value.trim();
    if value.eq_ignore_ascii_case("aws") {
        return true;
    }
    if !value.is_empty() {
        let message = "S3DIODE_LOG is ignored, because its only value is aws";
        match format {
            Format::Json => line::write_json("warn", message, serde_json::Map::new()),
            Format::Text => line::write_text(&format!("note: {message}")),
        }
    }
    false
}
