//! What the user asks to be tested, and the limits on that.

use std::ffi::OsString;
use std::time::Duration;

use s3diode_types::{Error, Result, S3Url, Span};

const MAX_CANARIES: usize = 8;
/// This leaves room in a key for the test's own names.
const MAX_PREFIX_BYTES: usize = 800;
const MAX_WAIT_SECONDS: u64 = 600;
const MAX_TIMEOUT_SECONDS: u64 = 3600;

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Each canary, with the AWS profile that reaches it if the usual credentials do not.
    pub canaries: Vec<(S3Url, Option<String>)>,
    /// A command that runs Python from its standard input. If it is empty, a person carries the
    /// probe and its output.
    pub launcher: Vec<OsString>,
    /// How long the probe watches for markers.
    pub wait: Duration,
    pub timeout: Duration,
    pub ask_metadata: bool,
    /// Whether the user knows that S3's denials reach no log that an attacker can read.
    pub accept_denials: bool,
    /// Folders of the sandbox to search and to leave a marker in, beside those that the probe
    /// finds.
    pub folders: Vec<String>,
    /// Folders of the sandbox that the probe neither searches nor writes to.
    pub skipped_folders: Vec<String>,
    /// Places that the sandbox's environment may name without their being tested.
    pub skipped_places: Vec<S3Url>,
}

impl Options {
    pub(crate) fn check(&self) -> Result<()> {
        let canaries = self.canaries.len();
        if !(1..=MAX_CANARIES).contains(&canaries) {
            let error = Error::invalid(format!("there are {canaries} canaries"));
            return Err(error.help(format!("give 1 to {MAX_CANARIES}")));
        }
        for (url, _) in &self.canaries {
            if !can_be_canary(url) {
                let help = format!(
                    "use at most {MAX_PREFIX_BYTES} bytes, with no control character and no empty, \
                     . or .. part"
                );
                return Err(Error::invalid(format!("{url} cannot be a canary")).help(help));
            }
        }
        if !(1..=MAX_WAIT_SECONDS).contains(&self.wait.as_secs()) {
            let error = Error::invalid(format!("--wait is {}", Span(self.wait)));
            return Err(error.help("give from 1s to 10m"));
        }
        let shortest = self.wait * 2;
        if self.timeout < shortest || self.timeout.as_secs() > MAX_TIMEOUT_SECONDS {
            let error = Error::invalid(format!("--timeout is {}", Span(self.timeout)));
            return Err(error.help(format!("give from twice --wait ({}) to 1h", Span(shortest))));
        }
        Ok(())
    }

    /// Adds places that lie inside the canaries as canaries of their own. Each is reached with the
    /// profile of the canary around it.
    pub(crate) fn with_more_canaries(&self, places: Vec<S3Url>) -> Self {
        let mut wider = self.clone();
        for place in places.into_iter().take(MAX_CANARIES) {
            let outer = self
                .canaries
                .iter()
                .find(|(canary, _)| as_prefix(canary).contains(&place));
            let profile = outer.and_then(|(_, profile)| profile.clone());
            wider.canaries.push((place, profile));
        }
        wider
    }
}

pub(crate) fn can_be_canary(url: &S3Url) -> bool {
    let has_odd_part = url
        .key
        .split_terminator('/')
        .any(|part| matches!(part, "" | "." | ".."));
    url.key.len() <= MAX_PREFIX_BYTES && !url.key.contains(char::is_control) && !has_odd_part
}

/// The URL with a slash at its end.
pub(crate) fn as_prefix(url: &S3Url) -> S3Url {
    if url.is_prefix() {
        return url.clone();
    }
    url.join("/")
}
