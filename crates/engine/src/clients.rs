//! What unmodified S3 clients need in order to find the gateway.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use s3diode_gateway::REGION;
use s3diode_sandbox::View;
use s3diode_types::{Error, Result, RunId};

use crate::plan::Plan;

/// On the sandbox's own loopback, so every run has the same one.
pub const PORT: u16 = 7733;

const DUCKDB_ENDPOINT: &str = "DUCKDB_S3_ENDPOINT";

pub type Environment = Vec<(OsString, OsString)>;

/// These hold real credentials or lead to them, or would turn clients away from the gateway.
const REFUSED_PREFIXES: [&str; 11] = [
    "AWS_ACCESS_KEY",
    "AWS_BEARER_TOKEN",
    "AWS_CONTAINER_",
    "AWS_DEFAULT_PROFILE",
    "AWS_ENDPOINT_URL",
    "AWS_PROFILE",
    "AWS_ROLE_ARN",
    "AWS_SECRET_",
    "AWS_SECURITY_TOKEN",
    "AWS_SESSION_TOKEN",
    "AWS_WEB_IDENTITY_",
];

/// The gateway as the code reaches it.
pub struct Reach<'a> {
    pub endpoint: &'a str,
    pub key_id: &'a str,
    pub secret: &'a str,
    pub region: &'a str,
}

/// For s3diode's own sandbox. Its gateway accepts any signature, but clients refuse to go without keys.
pub fn local_environment(run: &RunId, plan: &Plan) -> Environment {
    let endpoint = &format!("http://127.0.0.1:{PORT}");
    let mut all = environment(
        run,
        plan,
        &Reach {
            endpoint,
            key_id: "s3diode",
            secret: "not-a-secret",
            region: REGION,
        },
    );
    // There every bucket has a host name.
    all.iter_mut()
        .filter(|(name, _)| name == DUCKDB_ENDPOINT)
        .for_each(|(_, value)| *value = format!("localhost:{PORT}").into());
    // The streams are pipes, where Python would hold lines back and lose them at a timeout.
    all.push(("PYTHONUNBUFFERED".into(), "1".into()));
    all
}

pub fn environment(
    run: &RunId,
    plan: &Plan,
    &Reach {
        endpoint,
        key_id,
        secret,
        region,
    }: &Reach<'_>,
) -> Environment {
    let (scheme, host) = endpoint.split_once("://").unwrap_or_default();
    let (input, output) = (plan.sources.first(), plan.destinations.first());
    let (input, output) = (
        input.map(|from| from.url.to_string()),
        output.map(|to| to.url.to_string()),
    );
    let variables = [
        ("AWS_ENDPOINT_URL", endpoint),
        ("AWS_ACCESS_KEY_ID", key_id),
        ("AWS_SECRET_ACCESS_KEY", secret),
        ("AWS_EC2_METADATA_DISABLED", "true"),
        ("AWS_DEFAULT_REGION", region),
        ("AWS_REGION", region),
        // deltalake and obstore
        ("AWS_ALLOW_HTTP", "true"),
        // s5cmd
        ("S3_ENDPOINT_URL", endpoint),
        ("RCLONE_CONFIG_S3_TYPE", "s3"),
        ("RCLONE_CONFIG_S3_PROVIDER", "Other"),
        ("RCLONE_CONFIG_S3_ENV_AUTH", "true"),
        ("RCLONE_CONFIG_S3_ENDPOINT", endpoint),
        // DuckDB puts the bucket in front of the host. Before an @ it needs no DNS, and still reaches the gateway.
        (DUCKDB_ENDPOINT, &format!("localhost@{host}")),
        (
            "DUCKDB_S3_USE_SSL",
            if scheme == "https" { "true" } else { "false" },
        ),
        ("S3DIODE_RUN", run.as_str()),
    ];
    let places = [("S3DIODE_INPUT", &input), ("S3DIODE_OUTPUT", &output)];
    let places = places
        .into_iter()
        .filter_map(|(name, url)| Some((name, url.as_deref()?)));
    variables
        .into_iter()
        .chain(places)
        .map(|(name, value)| (name.into(), value.into()))
        .collect()
}

/// `NAME=VALUE`, or `NAME` for the host's value.
pub fn variable(text: &OsStr) -> Result<(OsString, OsString)> {
    let mut parts = text
        .as_bytes()
        .splitn(2, |byte| *byte == b'=')
        .map(OsStr::from_bytes);
    let (name, value) = (parts.next().unwrap_or_default(), parts.next());
    let upper = name.to_string_lossy().to_ascii_uppercase();
    let value = if name.is_empty() {
        Err(Error::new("the name is empty").help("write --env NAME or --env NAME=VALUE"))
    } else if REFUSED_PREFIXES
        .iter()
        .any(|prefix| upper.starts_with(prefix))
    {
        Err(Error::new("the host's AWS credentials and endpoints never go into the sandbox")
            .help("leave it out; clients inside are set up already, and --in and --out say what they reach"))
    } else {
        value
            .map(OsString::from)
            .or_else(|| std::env::var_os(name))
            .ok_or_else(|| {
                Error::new("it is not set here").help(format!(
                    "export it, or write --env {}=VALUE",
                    name.display()
                ))
            })
    };
    Ok((
        name.into(),
        value
            .map_err(|error| error.within(format_args!("cannot pass --env {}", name.display())))?,
    ))
}

/// DuckDB cannot download its S3 extension in a sandbox, so this puts it where DuckDB looks.
///
/// Gives a notice for an installation that has DuckDB but no copy of the extension.
pub fn provide_duckdb_httpfs(view: &mut View) -> Result<Option<String>> {
    const FILE: &str = "httpfs.duckdb_extension";
    let platform = if cfg!(target_arch = "aarch64") {
        "linux_arm64"
    } else {
        "linux_amd64"
    };
    let libraries = view
        .prefixes()
        .iter()
        .flat_map(|prefix| children(&prefix.join("lib"), "python"));
    let packages: Vec<_> = libraries
        .map(|library| library.join("site-packages"))
        .collect();
    let Some(version) = packages
        .iter()
        .flat_map(|folder| children(folder, "duckdb-"))
        .find_map(|info| {
            Some(
                info.file_name()?
                    .to_str()?
                    .strip_prefix("duckdb-")?
                    .strip_suffix(".dist-info")?
                    .to_owned(),
            )
        })
    else {
        return Ok(None);
    };
    let name = PathBuf::from(format!(".duckdb/extensions/v{version}/{platform}/{FILE}"));
    let from_pypi = format!("duckdb_extension_httpfs/extensions/v{version}/{FILE}");
    let candidates = packages.iter().map(|folder| folder.join(&from_pypi));
    match candidates
        .chain(std::env::home_dir().map(|home| home.join(&name)))
        .find(|path| path.is_file())
    {
        Some(file) => view.link_in_home(&name, &file).map(|()| None),
        None => Ok(Some(format!(
            "DuckDB needs its httpfs extension to read s3:// URLs, and cannot download it in the sandbox: \
             pip install duckdb-extension-httpfs=={version}"
        ))),
    }
}

fn children(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_name().as_bytes().starts_with(prefix.as_bytes()))
        .map(|entry| entry.path())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_variable_keeps_its_equals_signs_and_never_holds_credentials() {
        assert_eq!(variable("A=b=c".as_ref()), Ok(("A".into(), "b=c".into())));
        assert_eq!(variable("A=".as_ref()), Ok(("A".into(), "".into())));
        for bad in [
            "",
            "=x",
            "S3DIODE_NEVER_SET",
            "AWS_SECRET_ACCESS_KEY=hunter2",
            "aws_session_token=hunter2",
        ] {
            assert!(
                !variable(bad.as_ref())
                    .unwrap_err()
                    .to_string()
                    .contains("hunter2"),
                "{bad}"
            );
        }
    }
}
