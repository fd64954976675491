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
        Self { limit }
    }

    pub fn limit(self) -> u64 {
        self.limit
    }

    pub fn max_runs(self) -> usize {
        usize::try_from(self.limit / DESCRIPTORS_PER_RUN).unwrap_or(usize::MAX)
    }

    /// The unauthenticated connections of each port get a 32nd of the descriptors.
    pub fn max_unauthenticated(self) -> usize {
        MAX_UNAUTHENTICATED.min(self.limit / 32) as usize
    }

    /// The connections beyond each run's first two get an eighth of the descriptors, at two each.
    pub fn max_extra_connections(self) -> usize {
        MAX_EXTRA_CONNECTIONS.min(self.limit / 16) as usize
    }
}
