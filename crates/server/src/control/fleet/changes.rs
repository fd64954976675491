//! The list of what a run has written and deleted.

use s3diode_engine::Receipt;
use s3diode_types::{LabelledDigest, S3Url};
use serde::Serialize;

/// The body of the `outputs` document.
#[derive(Debug, Default, Serialize)]
pub struct Changes {
    outputs: Vec<Written>,
    deletes: Vec<Deleted>,
    /// The outbox's digest, which is null while the run is open.
    digest: Option<LabelledDigest>,
}

#[derive(Debug, Serialize)]
struct Written {
    url: S3Url,
    bytes: u64,
}

#[derive(Debug, Serialize)]
struct Deleted {
    url: S3Url,
}

impl Changes {
    /// `written` has the URL and the size of each object that the code has written so far.
    pub fn of_open_run(written: Vec<(S3Url, u64)>, deleted: Vec<S3Url>) -> Self {
        let mut changes = Self::default();
        for (url, bytes) in written {
            changes.outputs.push(Written { url, bytes });
        }
        for url in deleted {
            changes.deletes.push(Deleted { url });
        }
        changes
    }

    pub fn of_sealed_run(receipt: Receipt) -> Self {
        let mut changes = Self {
            digest: receipt.record.outbox.digest,
            ..Self::default()
        };
        for output in receipt.outputs {
            changes.outputs.push(Written {
                url: output.url,
                bytes: output.bytes,
            });
        }
        for delete in receipt.deletes {
            changes.deletes.push(Deleted { url: delete.url });
        }
        changes
    }
}
