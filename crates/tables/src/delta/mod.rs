//! The files of one version of a Delta table, which `delta_kernel` finds by replaying the log.

mod engine;
mod live;
mod log;
mod paths;
mod store;

use std::sync::Arc;

use delta_kernel::Snapshot;
use s3diode_types::{Error, Result};

use self::engine::LogEngine;
pub use self::log::{LOG_FOLDER, is_table};
use self::paths::KERNEL_ROOT;
use self::store::LogStore;
use crate::files::{Files, LogEntry};
use crate::roots::Roots;
use crate::selection::{Format, Query, Selected};

pub fn select(query: &Query, log: &[LogEntry], files: Arc<dyn Files>) -> Result<Selected> {
    let version = choose_version(query, log)?;
    let store = Arc::new(LogStore::new(log, files.clone()));
    store.read_ahead(&log::commits_to_replay(log, version))?;

    let roots = Roots::of(query);
    let engine = LogEngine::new(store, roots.clone());
    let builder = Snapshot::builder_for(KERNEL_ROOT).at_version(version);
    let snapshot = builder
        .build(&engine)
        .map_err(|cause| engine.explain(version, &cause))?;
    let checkpoint = snapshot.log_segment().checkpoint_version;
    if checkpoint.is_none() {
        check_log_has_start(log, version)?;
    }
    live::keep(snapshot, &engine, &roots, &*files)?;

    // The checkpoint's parts and its sidecars are among these.
    for name in engine.parquet_files() {
        files.keep(&name)?;
    }
    log::keep(log, version, checkpoint, &*files)?;
    Ok(Selected {
        format: Format::Delta,
        version: i64::try_from(version).ok(),
        metadata_file: None,
        found_by: None,
        warning: None,
    })
}

/// Without a checkpoint, the kernel replays whichever commits are left. It would miss the files that
/// the expired commits added.
fn check_log_has_start(log: &[LogEntry], version: u64) -> Result<()> {
    if log::has_first_commit(log) {
        return Ok(());
    }
    let message =
        format!("its log has neither the first commit nor a checkpoint up to version {version}");
    Err(Error::not_found(message).help("name a later version, whose log has not expired"))
}

fn choose_version(query: &Query, log: &[LogEntry]) -> Result<u64> {
    let latest = log::latest_version(log).unwrap_or_default();
    let Some(typed) = &query.version else {
        return Ok(latest);
    };
    let help = format!("name a version up to {latest}, which is the latest");
    let Ok(version) = typed.parse::<u64>() else {
        let message =
            format!("it is a Delta table, whose versions are numbers, and {typed:?} is not");
        return Err(Error::invalid(message).help(help));
    };
    if version > latest {
        return Err(Error::not_found(format!("the table has no version {version}")).help(help));
    }
    Ok(version)
}
