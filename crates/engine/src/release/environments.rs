//! Recognising Python environments. What a release puts into one, a later run would execute.

use std::path::Path;

/// The parts of a Python environment from which it runs code or takes settings.
const ENVIRONMENT_PARTS: [&str; 7] = [
    "bin",
    "conda-meta",
    "etc",
    "lib",
    "lib64",
    "pyvenv.cfg",
    "share",
];

/// Whether the folder is a virtual environment or a conda environment.
pub fn is_python_environment(folder: &Path) -> bool {
    folder.join("pyvenv.cfg").is_file() || folder.join("conda-meta").is_dir()
}

/// The Python environment that a release to this local path would change, at whatever depth it is.
pub fn environment_with(path: &Path) -> Option<&Path> {
    for above in path.ancestors() {
        let is_part = ENVIRONMENT_PARTS.iter().any(|part| above.ends_with(part));
        if is_part
            && let Some(folder) = above.parent()
            && is_python_environment(folder)
        {
            return Some(folder);
        }
    }
    None
}
