//! The parts of a place or a rule whose meaning depends on who wrote it.

use std::path::{Path, PathBuf};

use s3diode_types::{Access, Location, Result};

use super::table::{Item, Table};

/// The operator, who writes a file, or a caller of the control API, who sends a request.
pub trait Author {
    /// How the host reaches the place that `table` describes.
    fn access(&self, table: &Table<'_>, location: &Location) -> Result<Access>;

    /// The path that a typed path stands for.
    fn path(&self, typed: &Path) -> PathBuf;

    /// The JSON Schema that a rule's `schema` key stands for.
    fn schema(&mut self, item: &Item<'_>) -> Result<serde_json::Value>;
}
