//! A stage: the private prefix to which S3 copies the inputs, and from which a run then reads them.
//!
//! ```text
//! s3diode-stage-key                 a secret from which every other name is derived
//! copies/A/B/…/STEM.LABEL.RANDOM    the bytes of one version of one object
//! copies/A/B/…/STEM.LABEL.RANDOM.W  an empty witness, whose name confirms that copy's ETag
//! copies/A/B/…/STEM.LABEL           an empty object with the label for a copy that was made without
//! copies/notes/HASH                 a set of metadata, which many objects usually share
//! ```
//!
//! A copy is never written twice, so several hosts can share a stage without any coordination.
//! Which objects are written depends on the inputs alone, and never on what any code has read.

mod blocks;
mod clean;
mod names;
mod notes;
mod privacy;

use std::time::Duration;

use s3diode_config::StageSpec;
use s3diode_types::{Context, Error, Result};
use s3diode_upstream::Stage;

pub(crate) use self::blocks::access_for_run;
pub use self::clean::{ABORT_UPLOADS_AFTER, CleanedStage};
pub use self::names::{COPIES, KEY};
pub(crate) use self::names::{Entry, Label, Names};
pub(crate) use self::notes::Notes;
pub(crate) use self::privacy::check_while;
use crate::engine::Engine;
use crate::observer::Observer;
use crate::receipt::StagePolicy;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);
/// A freeze makes a new copy in place of one that is older than this. With the expiry below, every
/// run then has nine days in which to read its inputs.
pub const REUSE_COPIES_FOR: Duration = DAY.saturating_mul(21);
/// The age at which a lifecycle rule, or `gc`, may delete a copy.
pub const EXPIRE_COPIES_AFTER: Duration = DAY.saturating_mul(30);

impl Engine {
    /// Sends no request to S3.
    #[allow(
        clippy::disallowed_methods,
        reason = "only the operator can name a stage"
    )]
    pub(crate) fn stage(&self, spec: &StageSpec) -> Stage {
        self.block_on(self.upstream.open_stage(&spec.url, &spec.access))
    }
}

/// The names of a stage. Returns `None` for a stage that no freeze has used yet.
pub(crate) async fn read_names(stage: &Stage) -> Result<Option<Names>> {
    let Some(key) = stage.read_document(KEY).await? else {
        return Ok(None);
    };
    match Names::with_key(&key) {
        Some(names) => Ok(Some(names)),
        None => Err(not_a_key(stage)),
    }
}

/// Refuses an open stage, and gives any other its key if it has none. Every freeze does this before
/// its first write.
pub(crate) async fn prepare(
    stage: &Stage,
    observer: &dyn Observer,
) -> Result<(StagePolicy, Names)> {
    match check_while(stage, observer, read_names(stage)).await? {
        (policy, Some(names)) => Ok((policy, names)),
        (policy, None) => Ok((policy, create_names(stage).await?)),
    }
}

async fn create_names(stage: &Stage) -> Result<Names> {
    let created = stage.create_document(KEY, Names::new_key()?).await;
    created.context(|| "cannot write its key")?;
    // If several hosts have come this far together, the key of one of them counts for all.
    read_names(stage).await?.ok_or_else(|| not_a_key(stage))
}

fn not_a_key(stage: &Stage) -> Error {
    let key = stage.url().join(KEY);
    Error::damaged(format!("{key} is not a key that s3diode has written"))
        .help("delete that object, after which every input is copied again, or use another prefix")
}
