//! Which snapshot of a table a run has read.

use s3diode_tables::{Format, FoundBy};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FrozenTable {
    /// Where the code sees the table.
    pub url: String,
    pub format: Format,
    /// A Delta version or an Iceberg snapshot id. It is text, because many readers of JSON round a
    /// number of that size. Null for an Iceberg table that has no snapshot.
    pub version: Option<String>,
    /// The Iceberg metadata file that was frozen, by its name below `url`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub metadata_file: Option<String>,
    /// How the freeze found an Iceberg table's current metadata file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub found_by: Option<FoundBy>,
}
