//! Adds all that Python, pip and uv need to a sandbox whose command has been found.

use std::ffi::OsString;

use s3diode_config::SandboxSettings;
use s3diode_sandbox::View;
use s3diode_types::Result;

use crate::project::Project;
use crate::python::{self, Environment};
use crate::{packages, process_pools};

pub fn provide(
    view: &mut View,
    environment: &mut Environment,
    command: &mut [OsString],
    settings: &SandboxSettings,
    project: Option<&Project>,
) -> Result<()> {
    let mut project_python = None;
    let mut import_folders = Vec::new();
    if let Some(project) = project {
        // An environment of the host is of no use in an image.
        if packages::is_uv(command) && settings.image.is_none() {
            project_python = project.mount_uv_environment(view)?;
        }
        import_folders = project.import_folders(view);
    }
    python::provide(view, environment, &import_folders);
    process_pools::provide(view);
    let wheels = settings.packages.as_deref();
    packages::provide(view, environment, command, wheels, project_python)
}
