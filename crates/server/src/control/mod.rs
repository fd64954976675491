//! `serve`: the gateway alone, with a control API on a port of its own.

mod create;
mod fleet;
mod listen;
mod log;
mod metrics;
mod reply;
mod routes;
mod unique;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

pub use listen::{Address, Url};
use s3diode_engine::served::{Host, Port};
use s3diode_engine::{CancellationToken, Engine, Limits};
use s3diode_types::text::read_file;
use s3diode_types::{Context, Digest, Error, Result};
use serde_json::json;

use self::fleet::Fleet;
use self::listen::Listener;
use self::routes::Api;

/// The limit on open files is shared out, so that nothing can take another's. An open run has three of its own, and two
/// connections of two each. Connections beyond those get an eighth, and each port's strangers a 32nd.
const DESCRIPTORS_FOR_A_RUN: u64 = 10;
const MAX_STRANGERS: u64 = 1024;
const MIN_TOKEN_CHARS: usize = 16;

#[derive(Debug)]
pub struct Settings {
    pub data: Side,
    pub control: Side,
    pub token_file: PathBuf,
    /// The control port may be without TLS on an address other than loopback.
    pub allow_plain_control: bool,
    pub allow_in: Vec<String>,
    pub allow_out: Vec<String>,
    /// For each run. The timeout is its time to live.
    pub limits: Limits,
    pub max_runs: usize,
    /// How long a stop waits for open runs to be sealed by their callers.
    pub drain: Duration,
    pub keep_receipts: Duration,
}

/// One of the two ports.
#[derive(Debug)]
pub struct Side {
    pub listen: Address,
    pub advertise: Option<Url>,
    /// A certificate chain and its key.
    pub tls: Option<(PathBuf, PathBuf)>,
}

/// Serves until `stop`, and then until no run is open and no release is under way.
pub async fn serve(settings: Settings, stop: &CancellationToken) -> Result<()> {
    let token = token(&settings.token_file)
        .context(|| format!("cannot read the token in {}", settings.token_file.display()))?;
    let Side { listen, tls, .. } = &settings.control;
    if tls.is_none() && !listen.is_loopback() && !settings.allow_plain_control {
        return Err(Error::new(format!("cannot use --control {listen}: without TLS, the token would cross a network in clear"))
            .help("give --control-tls-cert and --control-tls-key, or a loopback address; if something else encrypts that network, add --allow-plain-control"));
    }
    let keys = [&settings.data, &settings.control]
        .into_iter()
        .filter_map(|side| Some(&side.tls.as_ref()?.1));
    let secrets = keys.chain([&settings.token_file]).map(PathBuf::as_path);
    let host = Host::new(
        Engine::from_env()?,
        &settings.allow_in,
        &settings.allow_out,
        secrets,
        settings.limits,
    )?;
    let (data, control) = (
        Listener::bind(&settings.data, "--listen").await?,
        Listener::bind(&settings.control, "--control").await?,
    );

    let descriptors = most_descriptors();
    let max_runs = settings
        .max_runs
        .min(usize::try_from(descriptors / DESCRIPTORS_FOR_A_RUN).unwrap_or(usize::MAX));
    if max_runs < settings.max_runs {
        log::warn(
            "the limit on open files lowers --max-runs",
            json!({"max_runs": max_runs, "open_files": descriptors}),
        );
    }
    let domain = settings
        .data
        .advertise
        .as_ref()
        .map(|url| url.host().to_owned());
    let strangers = MAX_STRANGERS.min(descriptors / 32) as usize;
    let port = Port::new(domain, strangers, (descriptors / 16).min(1 << 20) as usize);
    let fleet = Fleet::new(host, port.clone(), max_runs, stop.clone());
    let addresses = json!({"data": data.origin.address, "control": control.origin.address, "release": env!("CARGO_PKG_VERSION")});
    let api = Arc::new(Api {
        fleet: fleet.clone(),
        token,
        data: data.origin.clone(),
        control: control.origin.clone(),
    });
    let servers = [
        tokio::spawn(port.serve(data.socket, data.tls)),
        tokio::spawn(control.serve(api, strangers)),
    ];
    log::info("listening", addresses);

    let recovered = fleet.recover().await;
    if recovered.is_ok() {
        stop.run_until_cancelled(fleet.tidy(settings.keep_receipts))
            .await;
        log::info("stopping", json!({"open_runs": fleet.open_runs()}));
        fleet.stop(settings.drain).await;
        log::info("stopped", json!({}));
    }
    servers.iter().for_each(tokio::task::JoinHandle::abort);
    recovered
}

/// Only its hash is kept.
fn token(path: &Path) -> Result<Digest> {
    let text = read_file(path, 4096)?;
    let token = text.trim();
    if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(
            Error::new("it is not one word of ASCII").help("make one with `openssl rand -hex 32`")
        );
    } else if token.len() < MIN_TOKEN_CHARS {
        return Err(Error::new(format!(
            "it has fewer than {MIN_TOKEN_CHARS} characters, and so is short enough to guess"
        ))
        .help("make one with `openssl rand -hex 32`"));
    }
    Ok(Digest::of(token.as_bytes()))
}

fn most_descriptors() -> u64 {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(
        Resource::Nofile,
        Rlimit {
            current: maximum,
            maximum,
        },
    );
    getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
}
