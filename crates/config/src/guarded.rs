//! The host paths that no sandbox and no input may hold.

use std::env;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use s3diode_store::Home;
use s3diode_types::resolve_path;
use s3diode_types::{Guarded, Sensitivity};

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
const CREDENTIALS_BY_VARIABLE: [&str; 4] = [
    "AWS_CONFIG_FILE",
    "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
    "AWS_SHARED_CREDENTIALS_FILE",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
];
/// Where Docker and Kubernetes put secrets.
const CREDENTIALS_IN_CONTAINERS: [&str; 2] = ["/run/secrets", "/var/run/secrets"];

/// The home folder, credentials, and s3diode's own state and cache.
pub fn on_this_host(own: &Home) -> Vec<Guarded> {
    let homes: Vec<_> = env::home_dir().into_iter().chain(account_home()).collect();
    let in_homes = homes
        .iter()
        .flat_map(|home| CREDENTIALS_IN_HOME.map(|name| home.join(name)));
    let named = CREDENTIALS_BY_VARIABLE
        .into_iter()
        .filter_map(env::var_os)
        .map(|path| {
            // The AWS SDKs expand a tilde themselves.
            let path = PathBuf::from(path);
            path.strip_prefix("~")
                .ok()
                .zip(homes.first())
                .map(|(rest, home)| home.join(rest))
                .unwrap_or(path)
        });
    let credentials = in_homes
        .chain(named)
        .chain(CREDENTIALS_IN_CONTAINERS.map(PathBuf::from));

    let guard = |path: &Path, what, sensitivity| {
        Some(Guarded {
            path: resolve_path(path).ok()?,
            what,
            sensitivity,
        })
    };
    let own = [
        (&own.state, "s3diode's state"),
        (&own.cache, "s3diode's cache"),
    ];
    (homes
        .iter()
        .map(|home| guard(home, "the home folder", Sensitivity::Whole)))
    .chain(credentials.map(|path| guard(&path, "the host's credentials", Sensitivity::Throughout)))
    .chain(own.map(|(path, what)| guard(path, what, Sensitivity::Throughout)))
    .flatten()
    .collect()
}

/// Changing `HOME` does not make the account's own home folder any less private.
fn account_home() -> Option<PathBuf> {
    let (accounts, id) = (
        std::fs::read("/etc/passwd").ok()?,
        rustix::process::geteuid().as_raw().to_string(),
    );
    accounts.split(|byte| *byte == b'\n').find_map(|line| {
        match line.split(|byte| *byte == b':').collect::<Vec<_>>()[..] {
            [_, _, user, _, _, home, ..] if user == id.as_bytes() => {
                Some(std::ffi::OsStr::from_bytes(home).into())
            }
            _ => None,
        }
    })
}
