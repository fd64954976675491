//! What a planned run records of its project. A named conversation keeps the project it began with.

use std::path::{Path, PathBuf};

use s3diode_types::Result;

use super::{Pending, Planned, resume};
use crate::receipt::Project;

impl Planned {
    /// The project that a named conversation began with, if this is a later connection.
    pub fn earlier_project(&self) -> Option<&Project> {
        match &self.pending {
            Pending::Resumed(run) => run.record().project.as_ref(),
            Pending::New(_) | Pending::Unrecorded { .. } => None,
        }
    }

    /// Whether an earlier connection has frozen the project at `root`. It fails if the conversation
    /// began with another project, or if only one of the two connections has a project.
    pub fn has_frozen_project(&self, root: Option<&Path>) -> Result<bool> {
        let Pending::Resumed(run) = &self.pending else {
            return Ok(false);
        };
        let earlier = self.earlier_project().map(|project| project.path.clone());
        if earlier != root.map(|root| root.display().to_string()) {
            return Err(resume::began_with_other("project settings", run.record()));
        }
        Ok(earlier.is_some())
    }

    /// Where a named conversation keeps its frozen project. No other run keeps one.
    pub fn folder_for_project(&self) -> Option<PathBuf> {
        self.terms.name.as_ref()?;
        match &self.pending {
            Pending::New(run) | Pending::Resumed(run) => Some(run.dir().project()),
            Pending::Unrecorded { .. } => None,
        }
    }
}
