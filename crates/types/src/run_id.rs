//! The name of a run.

use std::fmt;
use std::str::FromStr;

use crate::{Error, Result, serde_as_text};

/// A run's id: its start in UTC and a random tail. It is safe as a file name and inside a key.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RunId(String);

impl RunId {
    /// A new id for a run that starts now.
    pub fn generate() -> Result<Self> {
        let random = getrandom::u32()
            .map_err(|cause| Error::io(format!("cannot get random numbers: {cause}")))?;
        let start = jiff::Timestamp::now().strftime("%Y%m%d-%H%M%S");
        Ok(Self(format!("{start}-{random:08x}")))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for RunId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if (1..=64).contains(&text.len())
            && text.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-')
        {
            return Ok(Self(text.to_ascii_lowercase()));
        }
        Err(Error::invalid(format!("\"{text}\" is not a run's id"))
            .help("`s3diode runs list` shows the ids"))
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

serde_as_text!(RunId);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_is_never_a_path() {
        let id = RunId::generate().unwrap();
        assert_eq!(id.as_str().parse(), Ok(id));
        for bad in ["", ".", "..", "a/b", "/a", "a\0"] {
            assert!(bad.parse::<RunId>().is_err(), "{bad:?}");
        }
    }
}
