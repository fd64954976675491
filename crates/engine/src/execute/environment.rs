//! The variables that make unmodified S3 clients find the gateway.

use s3diode_config::Plan;
use s3diode_types::RunId;

pub const DUCKDB_ENDPOINT: &str = "DUCKDB_S3_ENDPOINT";

/// Names of variables, with their values.
pub type Environment = Vec<(&'static str, String)>;

/// The gateway as the code reaches it.
#[allow(missing_debug_implementations, reason = "it holds a secret key")]
pub struct Reach<'a> {
    pub endpoint: &'a str,
    pub key_id: &'a str,
    pub secret: &'a str,
    pub region: &'a str,
}

pub fn client_environment(run: &RunId, plan: &Plan, reach: &Reach<'_>) -> Environment {
    let (scheme, host) = reach.endpoint.split_once("://").unwrap_or_default();
    let uses_tls = scheme == "https";
    let mut environment = Environment::new();
    let mut set = |name: &'static str, value: &str| environment.push((name, value.to_owned()));

    set("AWS_ENDPOINT_URL", reach.endpoint);
    set("AWS_ACCESS_KEY_ID", reach.key_id);
    set("AWS_SECRET_ACCESS_KEY", reach.secret);
    set("AWS_EC2_METADATA_DISABLED", "true");
    set("AWS_DEFAULT_REGION", reach.region);
    set("AWS_REGION", reach.region);
    // A client would ask for a session if the name is a directory bucket's, and the gateway has none.
    set("AWS_S3_DISABLE_EXPRESS_SESSION_AUTH", "true");
    // This one is for deltalake and obstore.
    set("AWS_ALLOW_HTTP", "true");
    // This one is for s5cmd.
    set("S3_ENDPOINT_URL", reach.endpoint);
    set("RCLONE_CONFIG_S3_TYPE", "s3");
    set("RCLONE_CONFIG_S3_PROVIDER", "Other");
    set("RCLONE_CONFIG_S3_ENV_AUTH", "true");
    set("RCLONE_CONFIG_S3_ENDPOINT", reach.endpoint);
    // DuckDB puts the bucket in front of this value. Before an @, the bucket is part of a user
    // name, so the request needs no DNS entry for it and still reaches the gateway.
    set(DUCKDB_ENDPOINT, &format!("localhost@{host}"));
    set("DUCKDB_S3_USE_SSL", &uses_tls.to_string());

    set("S3DIODE_RUN", run.as_str());
    if let Some(input) = plan.sources.first() {
        set("S3DIODE_INPUT", &input.url.to_string());
    }
    if let Some(output) = plan.destinations.first() {
        set("S3DIODE_OUTPUT", &output.url.to_string());
    }
    environment
}
