//! Admitting a conversation only if the replica has a permit, memory and disk space for it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use s3diode_config::Config;
use s3diode_engine::{Engine, health};
use s3diode_runner::conversation::SharedTasks;
use s3diode_types::{Error, ErrorKind, Result, Size};

use super::memory::Memory;
use crate::control::locked::locked;
use crate::control::metrics::Metrics;

/// A conversation's sandbox, run and runtime have this many descriptors. The number includes the
/// connections that its gateway is refusing, and its first task.
const OWN_DESCRIPTORS: u64 = 60 + SharedTasks::DESCRIPTORS_PER_TASK;
/// A connection to the gateway has a socket, and may have a file open.
const DESCRIPTORS_PER_CONNECTION: u64 = 2;
/// The default pools of boto3 and s3fs have 10 connections.
const MIN_CONNECTIONS: usize = 12;
/// The memory that has to be free for a new conversation is at most this fraction of all memory.
const MAX_HEADROOM_FRACTION: u64 = 8;

/// How the descriptors for conversations are shared out. No conversation can then use up another's.
#[derive(Clone, Copy, Debug)]
pub struct Shares {
    pub conversations: usize,
    /// The most connections to its gateway that one conversation can have.
    pub connections: usize,
}

impl Shares {
    /// If the descriptors do not suffice, this first lowers the connections and then the conversations.
    pub fn within(self, descriptors: u64) -> Self {
        let each = descriptors / self.conversations.max(1) as u64;
        let affordable = each.saturating_sub(OWN_DESCRIPTORS) / DESCRIPTORS_PER_CONNECTION;
        let affordable = usize::try_from(affordable).unwrap_or(usize::MAX);
        let one = Self {
            conversations: 1,
            connections: self.connections.min(affordable.max(MIN_CONNECTIONS)),
        };
        let most = usize::try_from(descriptors / one.descriptors()).unwrap_or(usize::MAX);
        Self {
            conversations: self.conversations.min(most),
            connections: one.connections,
        }
    }

    pub fn descriptors(self) -> u64 {
        let each = OWN_DESCRIPTORS + DESCRIPTORS_PER_CONNECTION * self.connections as u64;
        each.saturating_mul(self.conversations as u64)
    }
}

/// What the open conversations have taken of the replica.
#[derive(Debug)]
pub struct Capacity {
    max_open: usize,
    memory_bytes: u64,
    taken: Mutex<Taken>,
    metrics: Arc<Metrics>,
}

#[derive(Debug, Default)]
struct Taken {
    by_interpreter: HashMap<String, usize>,
    memory_bytes: u64,
}

/// Each conversation holds one permit, from before its freeze until its seal.
#[derive(Debug)]
pub struct Permit {
    capacity: Arc<Capacity>,
    interpreter: String,
    memory_bytes: u64,
}

impl Capacity {
    pub fn new(max_open: usize, metrics: Arc<Metrics>) -> Arc<Self> {
        let memory_bytes = Memory::now().total;
        metrics.conversations.set_capacity(max_open, memory_bytes);
        Arc::new(Self {
            max_open,
            memory_bytes,
            taken: Mutex::default(),
            metrics,
        })
    }

    /// The permit for a new conversation, or an error of the kind `Busy`.
    pub fn admit(self: &Arc<Self>, interpreter: &str, config: &Config) -> Result<Permit> {
        let settings = &config.conversations;
        let mut taken = locked(&self.taken);
        if taken.by_interpreter.values().sum::<usize>() >= self.max_open {
            let error = busy(format!(
                "this replica has its {} conversations",
                self.max_open
            ));
            return Err(error.help("end some, use another replica, or raise --max-conversations"));
        }
        let open = taken.by_interpreter.get(interpreter).copied().unwrap_or(0);
        if let Some(max_open) = settings.max_open
            && open >= max_open
        {
            let error = busy(format!(
                "the interpreter {interpreter} has its {max_open} conversations"
            ));
            return Err(error.help("end some, use another replica, or raise max_open"));
        }
        if taken
            .memory_bytes
            .saturating_add(settings.reserve_memory_bytes)
            > self.memory_bytes
        {
            let error = busy("the open conversations have reserved this replica's memory");
            return Err(error.help("end some, use another replica, or lower reserve_memory"));
        }
        Ok(self.take(&mut taken, interpreter, config))
    }

    /// The permit for a conversation that an earlier server has admitted. It is given even past the limits.
    pub fn readmit(self: &Arc<Self>, interpreter: &str, config: &Config) -> Permit {
        self.take(&mut locked(&self.taken), interpreter, config)
    }

    fn take(self: &Arc<Self>, taken: &mut Taken, interpreter: &str, config: &Config) -> Permit {
        let memory_bytes = config.conversations.reserve_memory_bytes;
        taken.memory_bytes += memory_bytes;
        let open = taken
            .by_interpreter
            .entry(interpreter.to_owned())
            .or_default();
        *open += 1;
        self.metrics.conversations.set_open(interpreter, *open);
        Permit {
            capacity: self.clone(),
            interpreter: interpreter.to_owned(),
            memory_bytes,
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut taken = locked(&self.capacity.taken);
        taken.memory_bytes -= self.memory_bytes;
        if let Some(open) = taken.by_interpreter.get_mut(&self.interpreter) {
            *open -= 1;
            let metrics = &self.capacity.metrics.conversations;
            metrics.set_open(&self.interpreter, *open);
        }
    }
}

/// Fails with the kind `Busy` unless one more conversation could now use what its limits allow.
pub fn check_room(engine: &Engine, config: &Config) -> Result<()> {
    let limits = &config.limits;
    let memory = Memory::now();
    let headroom = limits
        .memory_bytes
        .min(memory.total / MAX_HEADROOM_FRACTION);
    if memory.available < headroom {
        let error = busy(format!(
            "this replica has less than {} of free memory",
            Size(headroom)
        ));
        return Err(error.help("end some conversations, or use another replica"));
    }
    // The work folder is stored with the run, wherever the sandbox has it.
    let stored_bytes = limits.outbox_bytes.saturating_add(limits.work_bytes);
    if !health::has_room(engine, stored_bytes) {
        let error = busy("the disk has no room for another conversation's outbox and work files");
        return Err(
            error.help("release or delete held runs, or lower max_outbox_size or max_work_size")
        );
    }
    if let Some(scratch) = &config.sandbox.scratch
        && let Ok(disk) = rustix::fs::statvfs(scratch)
        && disk.f_bavail.saturating_mul(disk.f_frsize) < limits.work_bytes
    {
        let error = busy("the scratch folder's disk has no room for another work folder");
        return Err(error.help("end some conversations, or lower max_work_size"));
    }
    Ok(())
}

fn busy(message: impl Into<String>) -> Error {
    Error::of_kind(ErrorKind::Busy, message)
}
