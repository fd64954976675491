//! How much one run may use, and so how much it could send.

use std::time::Duration;

use s3diode_types::MAX_KEY_BYTES;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub timeout: Duration,
    pub outbox_bytes: u64,
    pub outbox_objects: u64,
    pub work_bytes: u64,
    pub connections: usize,
    pub processes: u64,
    pub memory_bytes: u64,
}

impl Default for Limits {
    fn default() -> Self {
        let memory = s3diode_sandbox::machine_memory();
        // Numerical libraries start a thread for each core, in every process.
        let cores = std::thread::available_parallelism().map_or(1, usize::from) as u64;
        Self {
            timeout: Duration::from_secs(600),
            outbox_bytes: 16 << 30,
            outbox_objects: 200_000,
            // The work folder and /dev/shm are in memory too.
            work_bytes: (memory / 8).min(4 << 30) >> 20 << 20,
            connections: 512,
            processes: (16 * cores).max(1024),
            memory_bytes: (memory / 2) >> 20 << 20,
        }
    }
}

impl Limits {
    /// An upper bound on what any code could send through a release into `outputs` places.
    ///
    /// It is the length of a code that can spell every release: whether and in which second it
    /// starts, the number of objects, each one's place, name and size, and then all contents.
    pub(crate) fn capacity_bits(&self, outputs: usize) -> u64 {
        if outputs == 0 {
            return 0;
        }
        let bits_up_to = |most: u64| u64::from(u64::BITS - most.leading_zeros());
        let name = MAX_KEY_BYTES as u64;
        let object =
            bits_up_to(outputs as u64 - 1) + bits_up_to(name) + 8 * name + bits_up_to(self.outbox_bytes);
        [
            bits_up_to(self.timeout.as_secs() + 2),
            bits_up_to(self.outbox_objects),
            self.outbox_objects.saturating_mul(object),
            self.outbox_bytes.saturating_mul(8),
        ]
        .into_iter()
        .fold(0, u64::saturating_add)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn capacity_counts_time_names_and_contents() {
        let limits = Limits {
            timeout: Duration::from_secs(60),
            outbox_bytes: 100,
            outbox_objects: 1,
            ..Limits::default()
        };
        assert_eq!(limits.capacity_bits(0), 0);
        assert_eq!(limits.capacity_bits(1), 6 + 1 + (11 + 8192 + 7) + 800);
        assert_eq!(Limits { outbox_bytes: u64::MAX, ..limits }.capacity_bits(1), u64::MAX);
    }
}
