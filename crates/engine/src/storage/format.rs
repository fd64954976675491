//! The stored form of a receipt: `run.json` and `outputs.json`.
//!
//! Every later release has to open these files, while the public JSON grows on its own. So the stored
//! types are separate from the public ones. The small values that both share, such as [`Totals`], are
//! pinned by the test below.

use std::fs;
use std::path::PathBuf;

use jiff::Timestamp;
use s3diode_config::Destination;
use s3diode_gateway::Denials;
use s3diode_store::files::{self, Durability};
use s3diode_store::{Format, RunDir};
use s3diode_types::{Digest, Error, Result, RunId, S3Url};
use serde::{Deserialize, Serialize, Serializer};

use crate::receipt::{
    BudgetUse, Change, Delete, Hosting, Idempotency, Image, Inputs, Isolation, Output, Project,
    Reason, Receipt, Record, State, Status, Totals, Upload, Violation, Warning, WorkFile,
};

/// Version 2 adds updates and deletes. A reader of version 1 would release without them.
/// Version 3 adds budgets. A reader of version 2 would release without a charge.
pub(super) const RECORD: Format = Format {
    kind: "run",
    version: 3,
};
/// A run that needs nothing of version 3 stays readable for an earlier s3diode.
const RECORD_WITHOUT_BUDGET: Format = Format {
    version: 2,
    ..RECORD
};
const LISTS: Format = Format {
    kind: "run-outputs",
    version: 1,
};

/// What a release or a discard can add to a record, which is mostly an error.
const RECORD_SLACK_BYTES: u64 = 6 << 10;
/// What a release can add to an entry of the lists: `maybe_released` and `attempted`.
const SLACK_BYTES_PER_CHANGE: u64 = 40;

/// The lists of a receipt, as `outputs.json` has them.
#[derive(Debug, Default)]
pub struct Lists {
    pub outputs: Vec<Output>,
    pub deletes: Vec<Delete>,
    pub work_files: Vec<WorkFile>,
}

pub fn save_record(dir: &RunDir, record: &Record, durability: Durability) -> Result<()> {
    let stored = StoredRecord::from(record.clone());
    let slack = if record.state().is_final() {
        0
    } else {
        RECORD_SLACK_BYTES
    };
    let format = match record.budget {
        Some(_) => RECORD,
        None => RECORD_WITHOUT_BUDGET,
    };
    format.save_with_spare(&dir.record(), stored, durability, slack)
}

/// Whether a release has sent any output or delete.
pub(super) fn has_sent(record: &Record) -> bool {
    record.outbox.released > 0 || record.outbox.deleted > 0
}

pub fn load_record(dir: &RunDir) -> Result<Option<Record>> {
    let stored: Option<StoredRecord> = RECORD.load(&dir.record())?;
    Ok(stored.map(Record::from))
}

/// Saves the receipt's lists. If all of them are empty, the run has no such file.
pub fn save_lists(dir: &RunDir, receipt: &Receipt) -> Result<()> {
    if receipt.changes() == 0 && receipt.work_files.is_empty() {
        files::if_present(fs::remove_file(lists_path(dir)))?;
        return Ok(());
    }
    let lists = BorrowedLists {
        outputs: &receipt.outputs,
        deletes: &receipt.deletes,
        work_files: &receipt.work_files,
    };
    let slack = if receipt.record.state().is_final() {
        0
    } else {
        receipt.changes() as u64 * SLACK_BYTES_PER_CHANGE
    };
    LISTS.save_with_spare(&lists_path(dir), lists, Durability::Synced, slack)
}

pub fn load_lists(dir: &RunDir) -> Result<Option<Lists>> {
    let Some(stored) = LISTS.load::<StoredLists>(&lists_path(dir))? else {
        return Ok(None);
    };
    Ok(Some(Lists {
        outputs: stored.outputs.into_iter().map(Output::from).collect(),
        deletes: stored.deletes.into_iter().map(Delete::from).collect(),
        work_files: stored.work_files,
    }))
}

pub fn lists_path(dir: &RunDir) -> PathBuf {
    dir.path().join("outputs.json")
}

/// `outputs.json` as it is read.
#[derive(Deserialize)]
struct StoredLists {
    outputs: Vec<StoredOutput>,
    #[serde(default)]
    deletes: Vec<StoredDelete>,
    #[serde(default)]
    work_files: Vec<WorkFile>,
}

/// `outputs.json` as it is written. The lists can be long, so entries are converted one at a time.
#[derive(Serialize)]
struct BorrowedLists<'a> {
    #[serde(serialize_with = "write_outputs")]
    outputs: &'a [Output],
    #[serde(serialize_with = "write_deletes")]
    deletes: &'a [Delete],
    work_files: &'a [WorkFile],
}

fn write_outputs<S: Serializer>(outputs: &[Output], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(outputs.iter().cloned().map(StoredOutput::from))
}

fn write_deletes<S: Serializer>(deletes: &[Delete], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(deletes.iter().cloned().map(StoredDelete::from))
}

#[derive(Serialize, Deserialize)]
struct StoredRecord {
    run: RunId,
    isolation: Isolation,
    /// This repeats what `outbox` says. It and `state` have to stay in front, where `head.rs` reads them.
    #[serde(default, skip_serializing_if = "is_default")]
    has_sent: bool,
    state: State,
    reason: Option<Reason>,
    error: Option<Error>,
    exit_code: Option<u8>,
    command: Vec<String>,
    conversation: Option<String>,
    mounts: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    masked: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    image: Option<Image>,
    #[serde(default, skip_serializing_if = "is_default")]
    project: Option<Project>,
    #[serde(default, skip_serializing_if = "is_default")]
    uploads: Vec<Upload>,
    started: Timestamp,
    updated: Timestamp,
    violations: Vec<Violation>,
    inputs: Inputs,
    destinations: Vec<Destination>,
    outbox: Totals,
    denied_requests: Denials,
    capacity_bits: Option<u64>,
    #[serde(default, skip_serializing_if = "is_default")]
    counts_exact_times: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    budget: Option<BudgetUse>,
    #[serde(default, skip_serializing_if = "is_default")]
    release_attempted: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    hold: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    unnamed_work_files: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    lost_files: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    left_out_files: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    never_sealed: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    damaged_input: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    idempotency: Option<Idempotency>,
    #[serde(default, skip_serializing_if = "is_default")]
    tenant: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    interpreter: Option<Hosting>,
    #[serde(default, skip_serializing_if = "is_default")]
    unfinished: Option<Reason>,
}

#[derive(Serialize, Deserialize)]
struct StoredOutput {
    url: S3Url,
    destination: Option<String>,
    bytes: u64,
    sha256: Digest,
    released: bool,
    format: Option<String>,
    #[serde(rename = "type")]
    kind: Option<String>,
    violation: Option<String>,
    warnings: Vec<Warning>,
    #[serde(default, skip_serializing_if = "is_default")]
    change: Option<Change>,
    #[serde(default, skip_serializing_if = "is_default")]
    content_encoding: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    dropped: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    cut_short: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    maybe_released: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    attempted: bool,
}

#[derive(Serialize, Deserialize)]
struct StoredDelete {
    url: S3Url,
    destination: String,
    bytes: u64,
    released: bool,
    violation: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    maybe_released: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    attempted: bool,
}

impl From<Record> for StoredRecord {
    fn from(record: Record) -> Self {
        Self {
            has_sent: has_sent(&record),
            run: record.run,
            isolation: record.isolation,
            state: record.status.state(),
            reason: record.status.reason(),
            error: record.status.error().cloned(),
            exit_code: record.exit_code,
            command: record.command,
            conversation: record.conversation,
            mounts: record.mounts,
            masked: record.masked,
            image: record.image,
            project: record.project,
            uploads: record.uploads,
            started: record.started,
            updated: record.updated,
            violations: record.violations,
            inputs: record.inputs,
            destinations: record.destinations,
            outbox: record.outbox,
            denied_requests: record.denied_requests,
            capacity_bits: record.capacity_bits,
            counts_exact_times: record.counts_exact_times,
            budget: record.budget,
            release_attempted: record.release_attempted,
            hold: record.hold,
            unnamed_work_files: record.unnamed_work_files,
            lost_files: record.lost_files,
            left_out_files: record.left_out_files,
            never_sealed: record.never_sealed,
            damaged_input: record.damaged_input,
            idempotency: record.idempotency,
            tenant: record.tenant,
            interpreter: record.interpreter,
            unfinished: record.unfinished,
        }
    }
}

impl From<StoredRecord> for Record {
    fn from(stored: StoredRecord) -> Self {
        Self {
            run: stored.run,
            isolation: stored.isolation,
            status: Status::restore(stored.state, stored.reason, stored.error),
            exit_code: stored.exit_code,
            command: stored.command,
            conversation: stored.conversation,
            mounts: stored.mounts,
            masked: stored.masked,
            image: stored.image,
            project: stored.project,
            uploads: stored.uploads,
            started: stored.started,
            updated: stored.updated,
            violations: stored.violations,
            inputs: stored.inputs,
            destinations: stored.destinations,
            outbox: stored.outbox,
            denied_requests: stored.denied_requests,
            capacity_bits: stored.capacity_bits,
            counts_exact_times: stored.counts_exact_times,
            budget: stored.budget,
            release_attempted: stored.release_attempted,
            hold: stored.hold,
            unnamed_work_files: stored.unnamed_work_files,
            lost_files: stored.lost_files,
            left_out_files: stored.left_out_files,
            never_sealed: stored.never_sealed,
            damaged_input: stored.damaged_input,
            idempotency: stored.idempotency,
            tenant: stored.tenant,
            interpreter: stored.interpreter,
            unfinished: stored.unfinished,
        }
    }
}

impl From<Output> for StoredOutput {
    fn from(output: Output) -> Self {
        Self {
            url: output.url,
            destination: output.destination,
            bytes: output.bytes,
            sha256: output.sha256,
            released: output.released,
            format: output.format,
            kind: output.kind,
            violation: output.violation,
            warnings: output.warnings,
            change: output.change,
            content_encoding: output.content_encoding,
            dropped: output.dropped,
            cut_short: output.cut_short,
            maybe_released: output.maybe_released,
            attempted: output.attempted,
        }
    }
}

impl From<StoredOutput> for Output {
    fn from(stored: StoredOutput) -> Self {
        Self {
            url: stored.url,
            destination: stored.destination,
            bytes: stored.bytes,
            sha256: stored.sha256,
            released: stored.released,
            format: stored.format,
            kind: stored.kind,
            violation: stored.violation,
            warnings: stored.warnings,
            change: stored.change,
            content_encoding: stored.content_encoding,
            dropped: stored.dropped,
            cut_short: stored.cut_short,
            maybe_released: stored.maybe_released,
            attempted: stored.attempted,
        }
    }
}

impl From<Delete> for StoredDelete {
    fn from(delete: Delete) -> Self {
        Self {
            url: delete.url,
            destination: delete.destination,
            bytes: delete.bytes,
            released: delete.released,
            violation: delete.violation,
            maybe_released: delete.maybe_released,
            attempted: delete.attempted,
        }
    }
}

impl From<StoredDelete> for Delete {
    fn from(stored: StoredDelete) -> Self {
        Self {
            url: stored.url,
            destination: stored.destination,
            bytes: stored.bytes,
            released: stored.released,
            violation: stored.violation,
            maybe_released: stored.maybe_released,
            attempted: stored.attempted,
        }
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn hash() -> String {
        "ab".repeat(32)
    }

    /// A record of version 3 in which every field has a value.
    fn full_record() -> Value {
        json!({
            "run": "20260102-030405-0a1b2c3d",
            "isolation": "external",
            "state": "held",
            "reason": "false-view",
            "error": {"code": "conflict", "message": "m", "help": "h"},
            "exit_code": 3,
            "command": ["python"],
            "conversation": "chat",
            "mounts": ["/m"],
            "masked": ["/m/.env"],
            "started": "2026-01-02T03:04:05.006Z",
            "updated": "2026-01-02T03:04:06Z",
            "violations": [{"url": "s3://out/a", "message": "no"}],
            "inputs": {"digest": "sha256:00", "objects": 1, "bytes": 2},
            "destinations": [],
            "outbox": {
                "objects": 1, "bytes": 2, "released": 3, "refused": 4, "damaged": 5,
                "deletes": 6, "deleted": 7, "digest": format!("sha256:{}", hash()),
            },
            "denied_requests": {
                "count": 2,
                "requests": [
                    {"operation": "o", "url": "s3://x", "code": "c", "reason": "r", "count": 2},
                ],
            },
            "capacity_bits": 23,
            "counts_exact_times": true,
            "budget": {
                "accounts": [{
                    "name": "reports", "bits": 100, "period_seconds": 60, "left_bits": 8,
                    "room_at": "2026-01-02T03:05:06Z",
                }],
                "charged_bits": 23,
                "overrides": {
                    "count": 1, "digest": format!("sha256:{}", hash()), "at": "2026-01-02T03:04:06Z",
                },
            },
            "release_attempted": true,
            "has_sent": true,
            "hold": true,
            "unnamed_work_files": true,
            "lost_files": ["/out/b"],
            "left_out_files": 2,
            "never_sealed": true,
            "unfinished": "crashed",
            "damaged_input": "s3://in/a",
            "idempotency": {"key": hash(), "body": hash()},
        })
    }

    #[test]
    fn a_stored_record_is_written_again_as_it_was_read() {
        let stored: StoredRecord = serde_json::from_value(full_record()).unwrap();
        let written = StoredRecord::from(Record::from(stored));
        assert_eq!(serde_json::to_value(written).unwrap(), full_record());
    }

    #[test]
    fn stored_lists_are_written_again_as_they_were_read() {
        let json = json!({
            "outputs": [{
                "url": "s3://out/a", "destination": "s3://real/a", "bytes": 1, "sha256": hash(),
                "released": true, "format": "json", "type": "json", "violation": "no",
                "warnings": [{"kind": "credential", "message": "m"}], "change": "replaced",
                "content_encoding": "gzip", "dropped": ["x-amz-acl"], "cut_short": true,
                "maybe_released": true, "attempted": true,
            }],
            "deletes": [{
                "url": "s3://out/b", "destination": "s3://real/b", "bytes": 2, "released": true,
                "violation": "no", "maybe_released": true, "attempted": true,
            }],
            "work_files": [{"path": "c", "bytes": 3, "kept": true}],
        });
        let stored: StoredLists = serde_json::from_value(json.clone()).unwrap();
        let outputs: Vec<Output> = stored.outputs.into_iter().map(Output::from).collect();
        let deletes: Vec<Delete> = stored.deletes.into_iter().map(Delete::from).collect();
        let written = BorrowedLists {
            outputs: &outputs,
            deletes: &deletes,
            work_files: &stored.work_files,
        };
        assert_eq!(serde_json::to_value(written).unwrap(), json);
    }

    #[test]
    fn a_stored_error_without_a_code_has_the_kind_unknown() {
        let mut json = full_record();
        json["error"] = json!({"message": "m", "help": null});
        let stored: StoredRecord = serde_json::from_value(json).unwrap();
        assert_eq!(
            stored.error.unwrap().kind,
            s3diode_types::ErrorKind::Unknown
        );
    }
}
