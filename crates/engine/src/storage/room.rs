//! The disk space that a run keeps in spare files, so that it can end on a full disk.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use s3diode_store::files::Durability;
use s3diode_store::{RunDir, SealedOutbox, files, spare};
use s3diode_types::{Context, Result};

use super::{format, marks};
use crate::receipt::Record;

/// An open run keeps this much for each list of its outputs, which is enough for some dozens.
const OPEN_LIST_BYTES: u64 = 16 << 10;
/// The first release to an updated place makes two folders, at which releases take turns.
const TURN_BYTES: u64 = 16 << 10;

/// Keeps room for another version of the record.
pub fn keep_for_record(dir: &RunDir) -> Result<()> {
    keep_as_much_again(&dir.record()).context(|| cannot_reserve(dir))
}

/// Saves the record, with fewer denied requests and violations if there is no room for all of them.
///
/// The code can make those two lists longer than any spare file. The record still counts all their
/// entries, and a release judges the outputs again, so no decision rests on the lists.
pub fn save_record_to_fit(dir: &RunDir, record: &Record, durability: Durability) -> Result<()> {
    let Err(error) = format::save_record(dir, record, durability) else {
        return Ok(());
    };
    let mut shorter = record.clone();
    while halve_lists(&mut shorter) {
        if format::save_record(dir, &shorter, durability).is_ok() {
            return Ok(());
        }
    }
    Err(error)
}

/// Returns false if there was nothing left to take out. The first violation always stays.
fn halve_lists(record: &mut Record) -> bool {
    let denials = &mut record.denied_requests.requests;
    let violations = &mut record.violations;
    if denials.is_empty() && violations.len() <= 1 {
        return false;
    }
    denials.truncate(denials.len() / 2);
    violations.truncate(violations.len().div_ceil(2));
    true
}

/// Keeps room for the seal and the release of a small outbox.
pub fn keep_for_seal(dir: &RunDir) -> Result<()> {
    let keep = || {
        spare::reserve(&SealedOutbox::index_path(&dir.outbox()), OPEN_LIST_BYTES)?;
        spare::reserve(&format::lists_path(dir), OPEN_LIST_BYTES)?;
        spare::reserve(&next_lists_path(dir), OPEN_LIST_BYTES)?;
        marks::reserve(dir, 0)
    };
    keep().context(|| cannot_reserve(dir))
}

/// Keeps room for the release of a sealed run that has this many changes.
pub fn keep_for_release(dir: &RunDir, changes: usize) -> Result<()> {
    let keep = || {
        spare::hand_over(&next_lists_path(dir), &format::lists_path(dir))?;
        marks::reserve(dir, changes)?;
        keep_as_much_again(&format::lists_path(dir))
    };
    keep().context(|| cannot_reserve(dir))
}

/// Keeps room for the folders at which the releases to an updated place take turns.
pub fn keep_for_turn(dir: &RunDir) -> Result<()> {
    spare::reserve(&turn_path(dir), TURN_BYTES).context(|| cannot_reserve(dir))
}

/// A folder cannot be written into a spare file, so this room has to be freed before it can be used.
pub fn free_for_turn(dir: &RunDir) -> io::Result<()> {
    spare::remove(&turn_path(dir))
}

/// On a full disk, the first lists use up their spare. The spare of this path then takes its place.
fn next_lists_path(dir: &RunDir) -> PathBuf {
    dir.path().join("next-outputs")
}

fn turn_path(dir: &RunDir) -> PathBuf {
    dir.path().join("turn")
}

/// Frees the room of a run that will never change again.
pub fn give_up(dir: &RunDir) -> io::Result<()> {
    free_for_turn(dir)?;
    spare::remove(&next_lists_path(dir))?;
    spare::remove(&dir.record())?;
    spare::remove(&format::lists_path(dir))?;
    spare::remove(&marks::path(dir))
}

fn keep_as_much_again(path: &Path) -> io::Result<()> {
    match files::if_present(fs::metadata(path))? {
        Some(stored) => spare::reserve(path, stored.len()),
        None => Ok(()),
    }
}

fn cannot_reserve(dir: &RunDir) -> String {
    format!("cannot reserve disk space in {}", dir.path().display())
}
