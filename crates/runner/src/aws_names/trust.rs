//! Having the libraries in a sandbox trust the run's certificate authority.
//!
//! The sandbox's bundle has that authority alone, since the code can reach no other server.

use std::ffi::OsString;

use s3diode_sandbox::View;

const BUNDLE: &str = "/.s3diode/authority.pem";
/// Where Debian and Alpine, Red Hat, and the BSDs keep their bundle. A library that brings its own
/// curl, as DuckDB does, tries these paths and reads no variable.
const USUAL_PATHS: [&str; 3] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/cert.pem",
];
/// OpenSSL, Go and rustls read the first variable, requests and botocore the second, and curl the
/// third. `AWS_CA_BUNDLE` is left out: botocore does without it, and rclone fails if it is set.
const VARIABLES: [&str; 3] = ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"];

const NODE_OPTIONS: &str = "NODE_OPTIONS";
/// Has node read `SSL_CERT_FILE`. `NODE_EXTRA_CA_CERTS` would double the time that node 20 takes
/// to start.
const NODE_USES_OPENSSL: &str = "--use-openssl-ca";
/// Node refuses to start with both options.
const NODE_USES_ITS_OWN: &str = "--use-bundled-ca";

type Variable = (OsString, OsString);

/// Shows the authority's certificate, also to node.
pub fn provide(certificate_pem: String, view: &mut View, environment: &mut Vec<Variable>) {
    view.add_text(BUNDLE.into(), certificate_pem);
    for path in USUAL_PATHS {
        view.add_link(path, BUNDLE);
    }
    add_node_option(environment);
}

/// The variables that name the bundle.
pub fn variables() -> [Variable; 3] {
    VARIABLES.map(|name| (name.into(), BUNDLE.into()))
}

/// Puts the option before those that the operator or an image has given.
fn add_node_option(environment: &mut Vec<Variable>) {
    let mut options = OsString::from(NODE_USES_OPENSSL);
    // If a variable is repeated, its last value wins.
    if let Some((_, given)) = environment.iter().rfind(|(name, _)| name == NODE_OPTIONS) {
        if given.to_string_lossy().contains(NODE_USES_ITS_OWN) {
            return;
        }
        options.push(" ");
        options.push(given);
    }
    environment.retain(|(name, _)| name != NODE_OPTIONS);
    environment.push((NODE_OPTIONS.into(), options));
}
