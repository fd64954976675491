//! The checks of `s3diode doctor` that need no sandbox, and the check of the disk for `serve`.

use s3diode_types::text::count;
use s3diode_types::{Access, Result, Size};
use serde::Serialize;

use crate::engine::Engine;
use crate::receipt::State;
use crate::runs::Runs;

/// One line of the report of `s3diode doctor`.
#[derive(Clone, Debug, Serialize)]
pub struct Check {
    pub name: &'static str,
    pub status: Status,
    pub detail: String,
    pub help: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Ok,
    /// Runs work and keep every promise, with a drawback.
    Warning,
    Failed,
}

impl Check {
    /// A check that passed with this detail, or failed with this error.
    pub fn of(name: &'static str, found: Result<String>) -> Self {
        match found {
            Ok(detail) => Self::ok(name, detail),
            Err(error) => Self {
                name,
                status: Status::Failed,
                detail: error.message,
                help: error.help,
            },
        }
    }

    pub fn ok(name: &'static str, detail: impl Into<String>) -> Self {
        Self {
            name,
            status: Status::Ok,
            detail: detail.into(),
            help: None,
        }
    }

    pub fn warning(name: &'static str, drawback: impl Into<String>, help: &str) -> Self {
        Self {
            name,
            status: Status::Warning,
            detail: drawback.into(),
            help: Some(help.to_owned()),
        }
    }
}

/// Checks the state folder and the cache, and names the S3 server. It sends no request, so it says
/// nothing about credentials or rights.
pub fn checks(engine: &Engine) -> Vec<Check> {
    let endpoint = engine.block_on(engine.upstream.endpoint(&Access::default()));
    let server = endpoint.as_deref().unwrap_or("AWS");
    vec![
        Check::of("storage", describe_storage(engine)),
        Check::ok(
            "s3",
            format!("s3:// places are on {server} (not contacted)"),
        ),
    ]
}

fn describe_storage(engine: &Engine) -> Result<String> {
    // This shows that the cache can be written.
    engine.cache.begin_freeze()?.scratch()?;
    let records = Runs::of(engine).records()?.readable;
    let held = records
        .iter()
        .filter(|record| record.state() == State::Held)
        .count();
    Ok(format!(
        "{} in {}; {} free for {}",
        count(held, "held run"),
        engine.home.state.display(),
        Size(engine.cache.free_bytes()?),
        engine.home.cache.display()
    ))
}

/// Whether the disk of the runs has more than `bytes` free, once the cache has given up what it can.
///
/// A server that is not ready gets no runs, so no freeze would ever come to evict.
pub fn has_room(engine: &Engine, bytes: u64) -> bool {
    if free_bytes_for_runs(engine) > bytes {
        return true;
    }
    let kept = || Runs::of(engine).freezes_of_conversations();
    let wanted = bytes.saturating_add(1);
    // If the eviction fails, the answer is that there is no room.
    let _ = engine.off_runtime(|| engine.cache.evict_for_runs(wanted, &kept));
    free_bytes_for_runs(engine) > bytes
}

fn free_bytes_for_runs(engine: &Engine) -> u64 {
    match rustix::fs::statvfs(&engine.home.state) {
        Ok(disk) => disk.f_bavail.saturating_mul(disk.f_frsize),
        Err(_) => 0,
    }
}
