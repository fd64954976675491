//! Reading a receipt as it was last stored. It takes no flock, and recovers nothing.

use std::path::Path;

use s3diode_rules::advice::NOT_EXAMINED;
use s3diode_types::{Error, ErrorKind, Result, RunId};

use super::{format, marks};
use crate::engine::Engine;
use crate::receipt::{Output, Receipt, Record, State};

/// Whether there is a run with this id. A run that has an outbox and no record is damaged.
pub fn exists(engine: &Engine, id: &RunId) -> bool {
    let dir = engine.folders.get(id);
    dir.record().exists() || dir.outbox().exists()
}

pub fn record(engine: &Engine, id: &RunId) -> Result<Record> {
    let dir = engine.folders.get(id);
    // Another process may be creating or removing the run, so the outbox counts only if it is there
    // both before and after the look at the record.
    let has_outbox = dir.outbox().exists();
    match format::load_record(&dir) {
        Ok(Some(record)) => Ok(record),
        Ok(None) if has_outbox && dir.outbox().exists() => Err(missing(&dir.record(), id)),
        Ok(None) => Err(Error::not_found(format!("there is no run {id}"))
            .help("`s3diode runs list` shows the ids")),
        Err(error) => Err(with_remedy(error, id)),
    }
}

fn missing(path: &Path, id: &RunId) -> Error {
    with_remedy(Error::damaged(format!("{} is missing", path.display())), id)
}

/// Gives the error of a damaged run its next step.
fn with_remedy(error: Error, id: &RunId) -> Error {
    if error.kind != ErrorKind::Damaged {
        return error;
    }
    error.help(format!(
        "restore it from a backup, or remove the run and all its results with `s3diode runs discard {id}`"
    ))
}

/// Adds a record's stored lists to it, with the progress of a release that is under way or has died.
pub fn receipt(engine: &Engine, record: Record) -> Result<Receipt> {
    let dir = engine.folders.get(&record.run);
    let has_changes = record.outbox.objects > 0 || record.outbox.deletes > 0;
    let lists = format::load_lists(&dir).map_err(|error| with_remedy(error, &record.run))?;
    if has_changes && lists.is_none() {
        return Err(missing(&format::lists_path(&dir), &record.run));
    }
    let lists = lists.unwrap_or_default();

    let mut receipt = Receipt::of(record);
    crate::budget::show_what_is_left(&engine.home, &mut receipt.record);
    // If the record counts no changes, any in the file are from a conversation's earlier connection.
    if has_changes {
        receipt.outputs = lists.outputs;
        receipt.deletes = lists.deletes;
        warn_of_unexamined(&mut receipt.outputs);
    }
    receipt.work_files = lists.work_files;
    if !engine.work_files.has(&receipt.record.run) {
        for file in &mut receipt.work_files {
            file.kept = false;
        }
    }
    marks::apply(&dir, &mut receipt)?;

    // The digest is worked out from the lists just read, so that it covers what a reviewer gets to see.
    if receipt.record.state() != State::Running && receipt.record.inputs.digest.is_some() {
        receipt.record.outbox.digest = Some(receipt.digest());
    }
    Ok(receipt)
}

/// A run of format version 1 may have outputs whose contents nobody has read.
fn warn_of_unexamined(outputs: &mut [Output]) {
    for output in outputs {
        if output.kind.is_none() && !output.has_warning(NOT_EXAMINED) {
            output.warn(NOT_EXAMINED, "it was not searched for credentials".into());
        }
    }
}
