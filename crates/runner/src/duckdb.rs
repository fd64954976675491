//! DuckDB reads `s3://` URLs with an extension, which it cannot download in a sandbox.

use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use s3diode_sandbox::View;
use s3diode_types::Result;

const FILE: &str = "httpfs.duckdb_extension";
const PLATFORM: &str = if cfg!(target_arch = "aarch64") {
    "linux_arm64"
} else {
    "linux_amd64"
};

/// Puts the host's copy of the extension where DuckDB looks for it. Returns a hint if the command's
/// installation has DuckDB, and there is no such copy.
pub fn provide_httpfs(view: &mut View) -> Result<Option<String>> {
    let mut package_folders = Vec::new();
    for prefix in view.prefixes() {
        for library in children(&prefix.join("lib"), "python") {
            package_folders.push(library.join("site-packages"));
        }
    }
    let Some(version) = package_folders.iter().find_map(|folder| version_in(folder)) else {
        return Ok(None);
    };

    let in_home = PathBuf::from(format!(".duckdb/extensions/v{version}/{PLATFORM}/{FILE}"));
    let in_package = format!("duckdb_extension_httpfs/extensions/v{version}/{FILE}");
    let mut candidates = Vec::new();
    for folder in &package_folders {
        candidates.push(folder.join(&in_package));
    }
    if let Some(home) = std::env::home_dir() {
        candidates.push(home.join(&in_home));
    }
    let Some(file) = candidates.iter().find(|path| path.is_file()) else {
        return Ok(Some(format!(
            "DuckDB needs its httpfs extension to read s3:// URLs, and cannot download it in the sandbox: \
             pip install duckdb-extension-httpfs=={version}"
        )));
    };
    view.link_in_home(&in_home, file)?;
    Ok(None)
}

/// The version of DuckDB that is installed in a folder of Python packages.
fn version_in(packages: &Path) -> Option<String> {
    children(packages, "duckdb-").iter().find_map(|path| {
        let name = path.file_name()?.to_str()?;
        let version = name.strip_prefix("duckdb-")?.strip_suffix(".dist-info")?;
        Some(version.to_owned())
    })
}

/// The entries of a folder whose names start with `prefix`. A folder that cannot be read has none.
fn children(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    let Ok(entries) = fs::read_dir(folder) else {
        return Vec::new();
    };
    let mut paths = Vec::new();
    for entry in entries.flatten() {
        if entry.file_name().as_bytes().starts_with(prefix.as_bytes()) {
            paths.push(entry.path());
        }
    }
    paths
}
