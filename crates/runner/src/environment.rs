//! The variables of a sandbox: those that lead to the gateway, and those that the operator adds.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use s3diode_config::Plan;
use s3diode_engine::{DUCKDB_ENDPOINT, Reach, client_environment};
use s3diode_gateway::REGION;
use s3diode_types::{Context, Error, Result, RunId};

use crate::aws_names;

/// The gateway's port. It is on the sandbox's own loopback, so every run has the same one.
pub const PORT: u16 = 7733;

/// These variables hold real credentials or lead to them, or would turn clients away from the gateway.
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

type Variable = (OsString, OsString);

/// `added` are the values of `--env`.
pub fn of_sandbox(run: &RunId, plan: &Plan, added: &[OsString]) -> Result<Vec<Variable>> {
    // This gateway accepts any signature, but clients refuse to send a request without keys.
    let reach = Reach {
        endpoint: &format!("http://127.0.0.1:{PORT}"),
        key_id: "s3diode",
        secret: "not-a-secret",
        region: REGION,
    };
    let mut environment = Vec::new();
    for (name, mut value) in client_environment(run, plan, &reach) {
        if name == DUCKDB_ENDPOINT {
            // In this sandbox, every bucket has a host name below localhost.
            value = format!("localhost:{PORT}");
        }
        environment.push((name.into(), value.into()));
    }
    environment.extend(aws_names::variables());
    // The streams are pipes, where Python would hold lines back and lose them at a timeout.
    environment.push(("PYTHONUNBUFFERED".into(), "1".into()));
    for text in added {
        environment.push(variable(text)?);
    }
    Ok(environment)
}

/// Reads `NAME=VALUE`, or `NAME` for the host's value.
fn variable(text: &OsStr) -> Result<Variable> {
    let mut parts = text.as_bytes().splitn(2, |byte| *byte == b'=');
    let name = OsStr::from_bytes(parts.next().unwrap_or_default());
    let given = parts.next().map(OsStr::from_bytes);
    let value =
        value_of(name, given).context(|| format!("cannot pass --env {}", name.display()))?;
    Ok((name.to_owned(), value))
}

fn value_of(name: &OsStr, given: Option<&OsStr>) -> Result<OsString> {
    if name.is_empty() {
        return Err(
            Error::invalid("the name is empty").help("write --env NAME or --env NAME=VALUE")
        );
    }
    let upper = name.to_string_lossy().to_ascii_uppercase();
    if REFUSED_PREFIXES
        .iter()
        .any(|prefix| upper.starts_with(prefix))
    {
        let error =
            Error::invalid("the host's AWS credentials and endpoints never go into the sandbox");
        return Err(error.help(
            "leave it out; clients inside are set up already, and --in and --out say what they reach",
        ));
    }
    if let Some(value) = given {
        return Ok(value.to_owned());
    }
    std::env::var_os(name).ok_or_else(|| {
        let help = format!("export it, or write --env {}=VALUE", name.display());
        Error::invalid("it is not set here").help(help)
    })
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
            let error = variable(bad.as_ref()).unwrap_err();
            assert!(!error.to_string().contains("hunter2"), "{bad}");
        }
    }
}
