//! Which snapshot of a Delta or Iceberg table an input is, and what a table's input may not have.

use s3diode_types::{Access, Error, Result};
use serde::{Deserialize, Serialize};

/// A version is a number, or the name of a branch, a tag or a file.
const MAX_VERSION_BYTES: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TableVersion {
    Current,
    /// A Delta version, or an Iceberg snapshot id, branch, tag or metadata file, as it was typed.
    Named(String),
}

impl TableVersion {
    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Current => None,
            Self::Named(name) => Some(name),
        }
    }

    /// Completes the sentence "The input holds only …".
    pub fn describe(&self) -> String {
        match self {
            Self::Current => "the table's current snapshot".to_owned(),
            Self::Named(name) => format!("the table's version {name}"),
        }
    }

    pub(crate) fn check(&self) -> Result<()> {
        if self
            .name()
            .is_some_and(|name| name.is_empty() || name.len() > MAX_VERSION_BYTES)
        {
            let message = format!("the table's version has to have 1 to {MAX_VERSION_BYTES} bytes");
            return Err(
                Error::invalid(message).help("name a version, a snapshot, a branch or a tag")
            );
        }
        Ok(())
    }
}

/// A table that is updated is read with the update's settings, so other settings would be ignored.
pub(crate) fn check_same_access(input: &Access, update: &Access) -> Result<()> {
    if input != update && *input != Access::default() {
        return Err(Error::invalid(
            "its input as a table has other settings for reaching the bucket",
        )
        .help(
            "give the input and the update the same settings, or give them to the update alone",
        ));
    }
    Ok(())
}
