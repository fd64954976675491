//! Which snapshot is asked for, and which was found.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Query {
    /// The version as it was typed, or `None` for the current snapshot.
    pub version: Option<String>,
    /// The real URL or absolute path of the place, with its final slash.
    pub location: String,
    /// The URL at which the code sees the place, with its final slash.
    pub url: String,
    /// The code may commit to the table, so it also needs the files that a commit tidies up.
    pub is_updated: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Delta,
    Iceberg,
}

/// What showed which Iceberg metadata file to start from. A named snapshot is looked up in that file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FoundBy {
    /// The operator named the file.
    Name,
    /// The file has the highest version, and `version-hint.text` names it.
    VersionHint,
    /// The file has the highest version, and only the catalog could confirm its commit.
    HighestVersion,
}

/// The snapshot whose files were kept.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Selected {
    pub format: Format,
    /// A Delta version or an Iceberg snapshot id. An Iceberg table without data has none.
    pub version: Option<i64>,
    /// The name of the Iceberg metadata file that readers have to open.
    pub metadata_file: Option<String>,
    /// Set for an Iceberg table.
    pub found_by: Option<FoundBy>,
    /// What the operator has to know about this snapshot, as a clause.
    pub warning: Option<String>,
}

impl fmt::Display for Selected {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.format, self.version) {
            (Format::Delta, Some(version)) => write!(f, "Delta version {version}")?,
            (Format::Iceberg, Some(id)) => write!(f, "Iceberg snapshot {id}")?,
            (_, None) => write!(f, "its state before any snapshot")?,
        }
        if let Some(name) = &self.metadata_file {
            write!(f, ", from {name}")?;
        }
        if self.found_by == Some(FoundBy::HighestVersion) {
            write!(f, ", which no catalog has confirmed")?;
        }
        Ok(())
    }
}
