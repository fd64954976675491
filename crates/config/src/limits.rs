//! How much one run may use.

use std::time::Duration;

use s3diode_store::OutboxLimits;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub timeout: Duration,
    pub outbox_bytes: u64,
    pub outbox_objects: u64,
    pub work_bytes: u64,
    pub connections: usize,
    pub processes: u64,
    pub memory_bytes: u64,
    /// With more input objects than this, `/in` shows none of them. If it is not set, there is a
    /// limit only where `/in` has to be filled with copies.
    pub in_files: Option<u64>,
}

impl Default for Limits {
    fn default() -> Self {
        let memory = machine_memory();
        // Numerical libraries start a thread for each core, in every process.
        let cores = std::thread::available_parallelism().map_or(1, usize::from) as u64;
        Self {
            timeout: Duration::from_secs(600),
            outbox_bytes: 16 << 30,
            outbox_objects: 200_000,
            // The work folder, /dev/shm and /out are in memory too.
            work_bytes: whole_mebibytes((memory / 8).min(4 << 30)),
            connections: 512,
            processes: (16 * cores).max(1024),
            memory_bytes: whole_mebibytes(memory / 2),
            in_files: None,
        }
    }
}

/// Rounds a number of bytes down.
fn whole_mebibytes(bytes: u64) -> u64 {
    bytes - bytes % (1 << 20)
}

/// The machine's memory in bytes.
#[cfg(target_os = "linux")]
fn machine_memory() -> u64 {
    let info = rustix::system::sysinfo();
    info.totalram.saturating_mul(info.mem_unit.into())
}

/// Only a sandbox's limits follow from the memory, and only Linux has sandboxes. Elsewhere `explain`
/// shows the defaults of a machine that is large enough for the largest work folder.
#[cfg(not(target_os = "linux"))]
fn machine_memory() -> u64 {
    32 << 30
}

impl Limits {
    /// How long sealing and checking may take before a run is held and not released. The code could
    /// otherwise say more, by delaying its release with work that it leaves for the host.
    pub fn check_time(&self) -> Duration {
        Duration::from_secs(600 + self.outbox_bytes / (10 << 20))
    }

    pub fn of_outbox(&self) -> OutboxLimits {
        OutboxLimits {
            bytes: self.outbox_bytes,
            objects: self.outbox_objects,
            memory: 256 << 20,
        }
    }
}
