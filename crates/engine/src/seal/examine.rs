//! Describing a sealed outbox in the run's receipt, and storing the result.

use s3diode_store::{Manifest, Originals, SealedOutbox};
use s3diode_types::{Error, Result};

use super::check::Checker;
use super::{metadata, warnings};
use crate::receipt::{Delete, Event, Hold, Output, Reason, Record, Totals};
use crate::storage::{HeldOutputs, Run, unsaved};

/// The record is read for every listing of runs, so it has to stay small.
const MAX_VIOLATIONS: usize = 1000;

/// Fills the receipt with the outputs, the deletes, their violations and warnings, and the digest.
/// After a crash there is no manifest, so the outputs are not compared with the inputs.
pub fn examine(run: &mut Run, outbox: &SealedOutbox, manifest: Option<&Manifest>) -> Result<()> {
    let is_empty = outbox.objects().is_empty() && outbox.deleted().is_empty();
    let originals = if is_empty {
        Originals::default()
    } else {
        run.originals()?
    };
    let checker = Checker::new(&run.record().destinations)?;
    let mut outputs = checker.outputs(outbox, &originals, run.dir())?;
    let deletes = checker.deletes(outbox, &originals)?;
    if let Some(manifest) = manifest {
        metadata::describe_moves(&mut outputs, outbox, manifest, &checker);
    }
    warnings::names_and_copies(&mut outputs, outbox, &checker, manifest);
    if !outputs.is_empty() {
        let held = HeldOutputs::open(run.dir(), &outputs)?;
        warnings::contents(&mut outputs, &held)?;
    }

    let all_outputs: Vec<&Output> = outputs.iter().collect();
    let all_deletes: Vec<&Delete> = deletes.iter().collect();
    let mut violations = checker.violations(&all_outputs, &all_deletes);
    let totals = Totals {
        objects: outputs.len() as u64,
        bytes: outputs.iter().map(|output| output.bytes).sum(),
        refused: violations.len() as u64,
        damaged: outbox.damaged(),
        deletes: deletes.len() as u64,
        ..Totals::default()
    };
    violations.truncate(MAX_VIOLATIONS);

    let receipt = &mut run.receipt;
    receipt.outputs = outputs;
    receipt.deletes = deletes;
    receipt.record.violations = violations;
    receipt.record.outbox = totals;
    receipt.record.outbox.digest = Some(receipt.digest());
    Ok(())
}

/// Stores an examined run as held. A run that is due is stored as held too, so that a crash before
/// its release leaves it to an operator.
pub fn store_sealed(run: &mut Run, hold: Option<Hold>) -> Result<()> {
    run.advance(Event::Sealed(hold))?;
    crate::budget::show_what_is_left(&run.engine.home, &mut run.receipt.record);
    run.save()?;
    unsaved::remove(run.dir())?;
    run.sync_folder()
}

/// Seals a conversation that was reopened and has run no code since, and gives it back the record
/// that it had `before`.
pub fn hold_as_before(run: &mut Run, before: Record, manifest: &Manifest) -> Result<()> {
    run.receipt.record = before;
    let outbox = SealedOutbox::recover(&run.dir().outbox())?;
    // This also writes the canonical forms again, which the reopening has removed.
    examine(run, &outbox, Some(manifest))?;
    run.save()?;
    unsaved::remove(run.dir())
}

/// Seals a run from the log of its outbox, after the process that had it open has died.
pub fn hold_after_crash(run: &mut Run, cause: Error) -> Result<()> {
    unsaved::add_to(&mut run.receipt.record.lost_files, run.flock.dir());
    let outbox = SealedOutbox::recover(&run.dir().outbox())?;
    examine(run, &outbox, None)?;
    store_sealed(run, Some(Hold::new(Reason::Crashed, cause)))
}
