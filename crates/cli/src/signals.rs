//! Ctrl-C and its kin: the first signal stops the work in good order, and the second at once.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use s3diode_engine::CancellationToken;
use s3diode_types::{Context, Result};
use tokio::signal::unix::{Signal, SignalKind, signal};

/// timeout(1) and closing terminals send one signal twice. A signal this soon after the first is
/// not a second request.
const ECHO: Duration = Duration::from_millis(500);

#[derive(Clone, Debug, Default)]
pub struct Signals {
    /// Cancelled by the first signal.
    pub stop: CancellationToken,
    first: Arc<OnceLock<FirstSignal>>,
    ignoring: CancellationToken,
}

#[derive(Debug)]
struct FirstSignal {
    exit_code: u8,
    at: Instant,
}

impl Signals {
    pub fn listen() -> Result<Self> {
        let mut kinds = vec![SignalKind::interrupt(), SignalKind::terminate()];
        if may_handle_hangup() {
            kinds.push(SignalKind::hangup());
        }
        let signals = Self::default();
        for kind in kinds {
            let arrivals = signal(kind).context(|| "cannot listen for signals")?;
            let exit_code = u8::try_from(128 + kind.as_raw_value()).unwrap_or(u8::MAX);
            tokio::spawn(signals.clone().handle(arrivals, exit_code));
        }
        Ok(signals)
    }

    async fn handle(self, mut arrivals: Signal, exit_code: u8) {
        while arrivals.recv().await.is_some() && !self.ignoring.is_cancelled() {
            let first = self.first.get_or_init(|| FirstSignal {
                exit_code,
                at: Instant::now(),
            });
            if first.at.elapsed() > ECHO {
                // The sandbox dies with this process, and the next command to read the run holds it.
                std::process::exit(exit_code.into());
            }
            self.stop.cancel();
        }
    }

    /// Ignores all later signals. The handlers stay installed, so no signal ends the process either.
    pub fn ignore(&self) {
        self.ignoring.cancel();
    }

    /// The exit status for the signal that stopped the work, if one did.
    pub fn exit_code(&self) -> Option<u8> {
        self.first.get().map(|first| first.exit_code)
    }
}

/// Under nohup(1) a hangup is ignored, and a handler would undo that.
#[cfg(target_os = "linux")]
fn may_handle_hangup() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let hangup_bit = 1 << (SignalKind::hangup().as_raw_value() - 1);
    for line in status.lines() {
        if let Some(mask) = line.strip_prefix("SigIgn:")
            && let Ok(ignored) = u64::from_str_radix(mask.trim(), 16)
        {
            return ignored & hangup_bit == 0;
        }
    }
    true
}

/// Without /proc, safe code cannot tell whether it runs under nohup(1), so a hangup keeps its usual effect.
#[cfg(not(target_os = "linux"))]
fn may_handle_hangup() -> bool {
    false
}
