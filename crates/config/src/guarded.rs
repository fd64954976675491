//! The host paths that no sandbox and no input may hold.

use std::env;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use s3diode_store::Home;
use s3diode_types::{Guarded, Sensitivity, resolve_path};

const CREDENTIALS_IN_HOME: [&str; 12] = [
    ".aws",
    ".azure",
    ".boto",
    ".config/gcloud",
    ".config/rclone",
    ".docker",
    ".duckdb/stored_secrets",
    ".gnupg",
    ".kube",
    ".netrc",
    ".s3cfg",
    ".ssh",
];
const CREDENTIALS_BY_VARIABLE: [&str; 8] = [
    "AWS_CONFIG_FILE",
    "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
    "AWS_CREDENTIAL_FILE",
    "AWS_LOGIN_CACHE_DIRECTORY",
    "AWS_SHARED_CREDENTIALS_FILE",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "BOTO_CONFIG",
    "DOCKER_CONFIG",
];
/// The host takes keys from this file, as the AWS CLI does.
const SYSTEM_BOTO_FILE: &str = "/etc/boto.cfg";
/// Where Docker and Kubernetes put secrets.
const CREDENTIALS_IN_CONTAINERS: [&str; 2] = ["/run/secrets", "/var/run/secrets"];

/// The home folder, credentials, and s3diode's own state and cache.
pub fn on_this_host(own: &Home) -> Vec<Guarded> {
    let mut homes = Vec::new();
    homes.extend(env::home_dir());
    homes.extend(account_home());

    let mut guarded = Vec::new();
    let mut guard = |path: &Path, what, sensitivity| {
        if let Ok(path) = resolve_path(path) {
            guarded.push(Guarded {
                path,
                what,
                sensitivity,
            });
        }
    };
    for home in &homes {
        guard(home, "the home folder", Sensitivity::Whole);
    }
    for path in credential_paths(&homes) {
        guard(&path, "the host's credentials", Sensitivity::Throughout);
    }
    guard(&own.state, "s3diode's state", Sensitivity::Throughout);
    guard(&own.cache, "s3diode's cache", Sensitivity::Throughout);
    for record in crate::scratch_records::all(own) {
        let what = "the scratch folder of a run";
        guard(&record.folder, what, Sensitivity::Throughout);
    }
    guarded
}

fn credential_paths(homes: &[PathBuf]) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for home in homes {
        for name in CREDENTIALS_IN_HOME {
            paths.push(home.join(name));
        }
    }
    for variable in CREDENTIALS_BY_VARIABLE {
        let Some(value) = env::var_os(variable) else {
            continue;
        };
        let mut path = PathBuf::from(value);
        // The AWS SDKs expand a tilde themselves.
        if let Ok(below_home) = path.strip_prefix("~")
            && let Some(home) = homes.first()
        {
            path = home.join(below_home);
        }
        paths.push(path);
    }
    paths.extend(CREDENTIALS_IN_CONTAINERS.map(PathBuf::from));
    if Path::new(SYSTEM_BOTO_FILE).exists() {
        paths.push(SYSTEM_BOTO_FILE.into());
    }
    paths
}

/// The home folder that `/etc/passwd` gives the user, which stays private when `HOME` is changed.
fn account_home() -> Option<PathBuf> {
    let accounts = std::fs::read("/etc/passwd").ok()?;
    let own_id = rustix::process::geteuid().as_raw().to_string();
    for line in accounts.split(|byte| *byte == b'\n') {
        let fields: Vec<&[u8]> = line.split(|byte| *byte == b':').collect();
        if let [_name, _password, user_id, _group_id, _comment, home, ..] = fields[..]
            && user_id == own_id.as_bytes()
        {
            return Some(OsStr::from_bytes(home).into());
        }
    }
    None
}
