//! The ways in which s3diode can isolate code itself.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// The kernel that answers the code's system calls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Backend {
    /// The host's kernel, behind namespaces, seccomp and Landlock.
    #[default]
    Bubblewrap,
    /// gVisor's kernel, which itself runs in those namespaces.
    Gvisor,
}

impl FromStr for Backend {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.to_ascii_lowercase().as_str() {
            "bubblewrap" => Ok(Self::Bubblewrap),
            "gvisor" => Ok(Self::Gvisor),
            _ => {
                let message = format!("\"{text:.80}\" is not a kind of isolation");
                Err(Error::invalid(message).help("use one of: bubblewrap, gvisor"))
            }
        }
    }
}
