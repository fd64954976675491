//! What the operator chooses for the conversations that `serve` hosts with a configuration file.

use std::path::PathBuf;
use std::time::Duration;

use crate::limits::Limits;

/// A conversation can begin as its shared freeze ends. A stage's copies outlast these two times together.
pub const MAX_LIFETIME: Duration = Duration::from_secs(7 * 24 * 60 * 60);
pub const MAX_SHARE_FREEZE: Duration = Duration::from_secs(24 * 60 * 60);

/// The `[conversations]` table.
#[derive(Clone, Debug)]
pub struct ConversationSettings {
    pub python: PathBuf,
    pub idle_timeout: Duration,
    /// The time from a conversation's start to its seal, restarts of the server included.
    pub lifetime: Duration,
    /// For how long after its end a freeze is given to new conversations.
    pub share_freeze: Duration,
    /// The most conversations of this interpreter, if the server's own limit is not the only one.
    pub max_open: Option<usize>,
    /// The share of the machine's memory that each open conversation counts for.
    pub reserve_memory_bytes: u64,
}

impl Default for ConversationSettings {
    fn default() -> Self {
        Self {
            python: "python3".into(),
            idle_timeout: Duration::from_secs(15 * 60),
            lifetime: Duration::from_secs(8 * 60 * 60),
            share_freeze: Duration::from_secs(5 * 60),
            max_open: None,
            reserve_memory_bytes: 12 << 20,
        }
    }
}

impl Limits {
    /// The defaults of an interpreter. They are lower than those of a run that has the machine to itself.
    pub(crate) fn of_hosted_conversation() -> Self {
        let alone = Self::default();
        Self {
            outbox_bytes: 1 << 30,
            outbox_objects: 20_000,
            work_bytes: alone.work_bytes.min(1 << 30),
            // A scratch folder has the same default size.
            is_work_size_given: true,
            connections: 128,
            processes: 256,
            memory_bytes: alone.memory_bytes.min(2 << 30),
            ..alone
        }
    }
}
