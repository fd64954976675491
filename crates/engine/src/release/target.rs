//! A destination during a release.

use s3diode_config::Destination;
use s3diode_upstream::{Remote, Writer};

/// A destination with the reviewer's choices applied, and the ways to read and to change it.
pub struct Target {
    pub to: Destination,
    pub remote: Remote,
    pub writer: Writer,
}
