//! What the operator chooses for s3diode's own sandbox. A request from the network can set none of it.

use std::path::PathBuf;

use s3diode_types::Backend;

#[derive(Clone, Debug, Default)]
pub struct SandboxSettings {
    pub backend: Backend,
    pub image: Option<ImageName>,
    /// The folder of which the work folder starts as a copy.
    pub project: Option<PathBuf>,
    /// The folder of wheels from which the code can install packages.
    pub packages: Option<PathBuf>,
    /// The folder on disk that holds the work folder in place of memory.
    pub scratch: Option<PathBuf>,
}

/// An image as it was typed.
#[derive(Clone, Debug)]
pub struct ImageName {
    pub reference: String,
    /// If the reference is a relative path, it starts in this folder.
    pub relative_to: PathBuf,
}
