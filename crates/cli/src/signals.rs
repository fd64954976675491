//! Ctrl-C and its kin: the first stops the work in good order, the second at once.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use s3diode_engine::CancellationToken;
use s3diode_types::{Context, Result};
use tokio::signal::unix::{SignalKind, signal};

/// timeout(1) and closing terminals send one signal twice, which is not a second request.
const ECHO: Duration = Duration::from_millis(500);

#[derive(Clone, Debug, Default)]
pub struct Signals {
    pub stop: CancellationToken,
    first: Arc<OnceLock<(u8, Instant)>>,
    is_ignoring: CancellationToken,
}

impl Signals {
    pub fn listen() -> Result<Self> {
        let signals = Self::default();
        let hangup = Some(SignalKind::hangup()).filter(|kind| !is_ignored(*kind));
        for kind in [SignalKind::interrupt(), SignalKind::terminate()]
            .into_iter()
            .chain(hangup)
        {
            let (mut arrivals, signals) = (
                signal(kind).context(|| "cannot listen for signals")?,
                signals.clone(),
            );
            let code = u8::try_from(128 + kind.as_raw_value()).unwrap_or(u8::MAX);
            tokio::spawn(async move {
                while arrivals.recv().await.is_some() && !signals.is_ignoring.is_cancelled() {
                    let (_, since) = signals.first.get_or_init(|| (code, Instant::now()));
                    if since.elapsed() > ECHO {
                        // The sandbox dies with this process, and the next command to read the run holds it.
                        std::process::exit(code.into());
                    }
                    signals.stop.cancel();
                }
            });
        }
        Ok(signals)
    }

    /// From now on. The handlers stay, so that no signal ends the process either.
    pub fn ignore(&self) {
        self.is_ignoring.cancel();
    }

    /// The status for the signal that stopped the work, if one did.
    pub fn exit_code(&self) -> Option<u8> {
        self.first.get().map(|(code, _)| *code)
    }
}

/// As under nohup(1), whose point a handler would undo.
fn is_ignored(kind: SignalKind) -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status
        .lines()
        .find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    mask.is_some_and(|mask| mask >> (kind.as_raw_value() - 1) & 1 == 1)
}
