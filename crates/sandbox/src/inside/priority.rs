//! Keeping one sandbox of a server from taking the cores of the others, without a control group.
//!
//! The kernel shares the cores between threads, so code with many busy threads would get most of
//! them. Init therefore raises the nice value of such threads. The code cannot lower it again.

use std::fs;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Resource, Rlimit, getpriority_process, setpriority_process};

pub const LOOK_EVERY: Duration = Duration::from_secs(1);
/// A sandbox's nice value is this much above the supervisor's, which leaves it a third of the weight.
const STEPS_BELOW_SUPERVISOR: i32 = 5;
const MAX_NICE: i32 = 19;
/// Each step of the nice value divides a thread's weight by this (sched(7)).
const FACTOR_PER_STEP: f64 = 1.25;
/// A sandbox is left alone while it has no more than this many runnable threads for each core.
const THREADS_PER_CORE: usize = 2;

/// Lowers the priority of this thread, and of all that it starts from now on.
pub fn give_way_to_the_supervisor() {
    let never_lower = Rlimit {
        current: Some(0),
        maximum: Some(0),
    };
    // A sandbox whose priority cannot be changed is as well isolated, so failures are ignored.
    let _ = rustix::process::setrlimit(Resource::Nice, never_lower);
    let _ = rustix::process::setrlimit(Resource::Rtprio, never_lower);
    let _ = rustix::process::nice(STEPS_BELOW_SUPERVISOR);
}

/// Init's watch over the number of runnable threads.
#[derive(Debug)]
pub struct Crowding {
    cores: usize,
    last_look: Instant,
}

impl Crowding {
    pub fn new() -> Self {
        let cores = match rustix::thread::sched_getaffinity(None) {
            Ok(set) => set.count().max(1) as usize,
            Err(_) => 1,
        };
        Self {
            cores,
            last_look: Instant::now(),
        }
    }

    /// If too many threads are runnable, lowers their priority until together they weigh as much as
    /// one thread for each core. It looks at most once in [`LOOK_EVERY`].
    pub fn relieve(&mut self) {
        if self.last_look.elapsed() < LOOK_EVERY {
            return;
        }
        self.last_look = Instant::now();
        let runnable = runnable_threads();
        if runnable.len() <= self.cores * THREADS_PER_CORE {
            return;
        }
        let Ok(own) = getpriority_process(None) else {
            return;
        };
        let threads_per_core = runnable.len() as f64 / self.cores as f64;
        let steps = threads_per_core.log(FACTOR_PER_STEP).ceil() as i32;
        let nice = MAX_NICE.min(own + steps);
        for thread in runnable {
            // This fails for a thread that has ended, or whose nice value is higher already.
            let _ = setpriority_process(Some(thread), nice);
        }
    }
}

/// The threads of every process but init that are running, or waiting for a core.
fn runnable_threads() -> Vec<Pid> {
    let mut runnable = Vec::new();
    for process in ids_in("/proc") {
        if process == Pid::INIT {
            continue;
        }
        let tasks = format!("/proc/{}/task", process.as_raw_pid());
        for thread in ids_in(&tasks) {
            if let Ok(stat) = fs::read(format!("{tasks}/{}/stat", thread.as_raw_pid()))
                && is_runnable(&stat)
            {
                runnable.push(thread);
            }
        }
    }
    runnable
}

fn ids_in(folder: &str) -> Vec<Pid> {
    let mut ids = Vec::new();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if let Ok(number) = entry.file_name().to_string_lossy().parse() {
            ids.extend(Pid::from_raw(number));
        }
    }
    ids
}

/// The state follows the thread's name, which the code chooses and which ends at the last bracket.
fn is_runnable(stat: &[u8]) -> bool {
    let after_name = stat.rsplit(|byte| *byte == b')').next();
    after_name.is_some_and(|fields| fields.starts_with(b" R"))
}
