//! Shares out the limit on open files, so that no kind of client can use up another's share.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// An open run has three descriptors of its own, and is promised two connections of two each.
/// The other three of the ten go to the shares below, and to the server's own work.
const DESCRIPTORS_PER_RUN: u64 = 10;
const MAX_UNAUTHENTICATED: u64 = 1024;
const MAX_EXTRA_CONNECTIONS: u64 = 1 << 20;

/// How many files and sockets this process may have open.
#[derive(Clone, Copy, Debug)]
pub struct Descriptors {
    limit: u64,
    /// The part of the limit that the shares below are taken from.
    shared: u64,
}

impl Descriptors {
    /// Raises the soft limit to the hard limit, if the system allows that.
    pub fn raise_limit() -> Self {
        let maximum = getrlimit(Resource::Nofile).maximum;
        let raised = Rlimit {
            current: maximum,
            maximum,
        };
        // After a failure, the limit that is read back below is simply the old one.
        let _ = setrlimit(Resource::Nofile, raised);
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        Self {
            limit,
            shared: limit,
        }
    }

    pub fn limit(self) -> u64 {
        self.limit
    }

    /// The most that hosted conversations may have together. Served runs need a data port, and without
    /// one the rest is only for the control port and the server's own work.
    #[cfg(target_os = "linux")]
    pub fn most_for_conversations(self, has_data_port: bool) -> u64 {
        if has_data_port {
            return self.limit / 2;
        }
        self.limit - self.limit / 8
    }

    /// What is left to share out once hosted conversations have been given theirs.
    pub fn without(self, for_conversations: u64) -> Self {
        Self {
            shared: self.limit.saturating_sub(for_conversations),
            ..self
        }
    }

    pub fn max_runs(self) -> usize {
        usize::try_from(self.shared / DESCRIPTORS_PER_RUN).unwrap_or(usize::MAX)
    }

    /// The unauthenticated connections of each port get a 32nd of the descriptors.
    pub fn max_unauthenticated(self) -> usize {
        MAX_UNAUTHENTICATED.min(self.shared / 32) as usize
    }

    /// The connections beyond each run's first two get an eighth of the descriptors, at two each.
    pub fn max_extra_connections(self) -> usize {
        MAX_EXTRA_CONNECTIONS.min(self.shared / 16) as usize
    }
}
