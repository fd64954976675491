//! How much memory and processor time a confined process gets. Neither depends on the machine's load.

use std::io;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// The address space for checking typed outputs. The largest PNG and the most wasteful JSON that the rules accept both fit.
/// The allocator of macOS reserves far more address space than it uses.
const MEMORY_BYTES: u64 = if cfg!(target_os = "macos") {
    4 << 30
} else {
    768 << 20
};

/// An object gets this much processor time, and more for each MiB, because a CSV can be of any size.
const BASE_SECONDS: u64 = 60;
const SECONDS_PER_MIB: u64 = 2;

/// The limits for reading the metadata of one table.
const TABLE_MEMORY_BYTES: u64 = if cfg!(target_os = "macos") {
    8 << 30
} else {
    2 << 30
};
const TABLE_SECONDS: u64 = 600;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub memory_bytes: u64,
    pub processor_seconds: u64,
}

impl Limits {
    /// The limits for checking a typed output of `size` bytes.
    pub fn for_object(size: u64) -> Self {
        let seconds = BASE_SECONDS + SECONDS_PER_MIB * (size >> 20);
        Self::within_own(MEMORY_BYTES, seconds)
    }

    pub fn for_table() -> Self {
        Self::within_own(TABLE_MEMORY_BYTES, TABLE_SECONDS)
    }

    /// A process's limits are never above those of s3diode itself.
    fn within_own(memory_bytes: u64, seconds: u64) -> Self {
        // One second is left for the step from the soft limit to the hard limit.
        let own_seconds = own_limit(Resource::Cpu).saturating_sub(1);
        Self {
            memory_bytes: memory_bytes.min(own_limit(Resource::As)),
            processor_seconds: seconds.min(own_seconds),
        }
    }

    pub fn covers(self, needed: Self) -> bool {
        self.processor_seconds >= needed.processor_seconds
    }

    /// Lowers the hard limits of this process too, so that it cannot raise a limit again.
    pub fn impose(self) -> io::Result<()> {
        lower(Resource::Core, 0, 0)?;
        // The soft limit sends SIGXCPU, which tells the host the cause. The hard limit sends SIGKILL.
        let seconds = self.processor_seconds;
        lower(Resource::Cpu, seconds, seconds + 1)?;
        let bytes = self.memory_bytes + reserved_by_the_system();
        lower(Resource::As, bytes, bytes)
    }
}

fn own_limit(resource: Resource) -> u64 {
    getrlimit(resource).current.unwrap_or(u64::MAX)
}

fn lower(resource: Resource, soft: u64, hard: u64) -> io::Result<()> {
    let allowed = getrlimit(resource).maximum.unwrap_or(u64::MAX);
    let limit = Rlimit {
        current: Some(soft.min(allowed)),
        maximum: Some(hard.min(allowed)),
    };
    Ok(setrlimit(resource, limit)?)
}

/// macOS starts a process with up to hundreds of GiB of address space, and refuses a limit below what
/// the process has. So the lowest limit that it accepts is the size at the start, to the next GiB.
fn reserved_by_the_system() -> u64 {
    const MAX_GIB: u64 = 1 << 17;
    if !cfg!(target_os = "macos") {
        return 0;
    }
    let mut limit = getrlimit(Resource::As);
    for gib in 1..MAX_GIB {
        limit.current = Some(gib << 30);
        if setrlimit(Resource::As, limit).is_ok() {
            return gib << 30;
        }
    }
    0
}
