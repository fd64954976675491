//! A live test of whether S3 can carry messages to or from a sandbox.
//!
//! The host plants random markers below a canary while a probe in the sandbox looks for them, and the
//! probe writes a marker of the host's that the host then looks for. Nothing else can be sent: the
//! probe takes no payload, and drops whatever it reads that is not one of those markers.

#![forbid(unsafe_code)]

mod carrier;
mod judge;
mod launcher;
mod markers;
mod probe;
mod report;
mod session;
mod site;
mod transcript;

use std::ffi::OsString;
use std::time::Duration;

use s3diode_types::S3Url;

pub use crate::carrier::{Caller, Carrier, Direction};
pub use crate::report::{
    CanaryReport, Finding, Folder, FolderFinding, NamedPlace, Report, Status, When,
};
pub use crate::session::verify;

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Each with the AWS profile that reaches it, if that is not the usual one.
    pub canaries: Vec<(S3Url, Option<String>)>,
    /// Runs Python from its standard input. If it is empty, a person carries the probe and its output.
    pub launcher: Vec<OsString>,
    /// How long the probe watches for markers.
    pub wait: Duration,
    pub timeout: Duration,
    pub ask_metadata: bool,
    /// The user knows that S3's denials reach no log that an attacker can read.
    pub accept_denials: bool,
    /// Folders of the sandbox to search and to leave a marker in, beside those that the probe finds.
    pub folders: Vec<String>,
    /// Folders of the sandbox that the probe neither searches nor writes to.
    pub skipped_folders: Vec<String>,
    /// Places that the sandbox's environment may name without their being tested.
    pub skipped_places: Vec<S3Url>,
}
