//! `s3diode review`: serves the review console for this user's runs.

use clap::Args;
use s3diode_server::control::ReviewServer;
use s3diode_types::{Result, Span};

use crate::args::positive;
use crate::output::{self, Text};
use crate::signals::Signals;

/// The text that follows the flags in `s3diode review --help`.
pub const HELP: &str = "\
It listens on 127.0.0.1, and prints a link that signs one browser in. The link works once.

Examples:
  s3diode review
  s3diode review --port 7735

Exit status: 0 after a signal, 125 if it cannot start.";

#[derive(Debug, Args)]
pub struct Review {
    /// The port on 127.0.0.1 [default: any that is free]
    #[arg(long, value_name = "N")]
    port: Option<u16>,
    /// Sign the browser out after this long
    #[arg(long, value_name = "TIME", default_value = "8h", value_parser = positive::<Span>)]
    sign_out_after: Span,
}

/// Serves until a signal, and returns the exit status.
pub async fn review(flags: &Review) -> Result<u8> {
    let signals = Signals::listen()?;
    let port = flags.port.unwrap_or(0);
    let server = ReviewServer::bind(port, flags.sign_out_after.0, &signals.stop).await?;
    output::notice("open this link in a browser, where it works once; Ctrl-C stops the console");
    let mut text = Text::default();
    text.line(server.link());
    text.to_stdout()?;
    server.serve().await;
    Ok(0)
}
