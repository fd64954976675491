//! What a receipt says of a conversation that `serve` hosts.

use std::time::Duration;

use jiff::Timestamp;
use s3diode_types::{Digest, Error, ErrorKind, Span};
use serde::{Deserialize, Serialize};

/// The terms on which a conversation was started. They are stored, and so outlast a restart.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hosting {
    /// The name of the interpreter.
    pub name: String,
    /// The conversation is sealed once it has had no request for this long.
    pub idle_seconds: u64,
    /// The conversation is sealed at this time at the latest.
    pub expires: Timestamp,
    /// The time from the start to `expires`, which `capacity_bits` counts.
    pub lifetime_seconds: u64,
    /// Why the conversation runs no more code. It is absent while the conversation is open.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ended: Option<HostedEnd>,
    /// The conversation is open, and has had no sandbox since the server restarted. Only a receipt
    /// that the server shows has this, and never a stored one.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub suspended: bool,
    /// What the caller calls the conversation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    /// The hash of the secret that MCP's tools need in order to reach the conversation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub handle: Option<Digest>,
}

/// What has ended a hosted conversation for good.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum HostedEnd {
    /// A caller has sealed, released or discarded the run.
    Asked,
    /// A caller has said that its own work has failed, so the outputs may be incomplete.
    Abandoned,
    IdleTimeout,
    Lifetime,
    SandboxDied,
}

impl HostedEnd {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Asked => "asked",
            Self::Abandoned => "abandoned",
            Self::IdleTimeout => "idle-timeout",
            Self::Lifetime => "lifetime",
            Self::SandboxDied => "sandbox-died",
        }
    }
}

impl Hosting {
    /// When the conversation ends unless it gets a request after `last_used`, and by which timer.
    pub fn deadline(&self, last_used: Timestamp) -> (Timestamp, HostedEnd) {
        match last_used.checked_add(Duration::from_secs(self.idle_seconds)) {
            Ok(idle) if idle < self.expires => (idle, HostedEnd::IdleTimeout),
            _ => (self.expires, HostedEnd::Lifetime),
        }
    }

    /// What the conversation's callers are told of an end that none of them asked for.
    pub fn error_of(&self, end: HostedEnd) -> Option<Error> {
        let (kind, cause) = match end {
            HostedEnd::Asked | HostedEnd::Abandoned => return None,
            HostedEnd::IdleTimeout => {
                let time = Span(Duration::from_secs(self.idle_seconds));
                (ErrorKind::Limit, format!("it was idle for {time}"))
            }
            HostedEnd::Lifetime => {
                let time = Span(Duration::from_secs(self.lifetime_seconds));
                (ErrorKind::Limit, format!("its lifetime of {time} ran out"))
            }
            HostedEnd::SandboxDied => (ErrorKind::Gone, "its sandbox died".to_owned()),
        };
        let error = Error::of_kind(kind, format!("the conversation was sealed because {cause}"));
        Some(error.help("its outputs are kept; release or delete it, and start another"))
    }
}
