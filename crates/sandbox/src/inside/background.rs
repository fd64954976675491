//! The processes that outlive a job's command, and the work that they leave unfinished.

use std::fs;
use std::io;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};

use crate::channel::{Lingering, Setup};
use crate::open_files::OpenFiles;

/// How long background processes get to finish. A `tee` that copies the command's output to a log,
/// for example, always ends a moment after the command does.
const TIME_TO_FINISH: Duration = Duration::from_secs(2);
/// How long to wait for the processes to pause. The parent of a paused `vfork` child never does.
const TIME_TO_PAUSE: Duration = Duration::from_secs(2);
/// Each wait ends this long before the run's time limit, which the command itself has kept.
const TIME_TO_REPORT: Duration = Duration::from_millis(250);
const LOOK_EVERY: Duration = Duration::from_millis(5);

/// What a thread is doing, by its letter in `/proc`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    /// It is running, or waiting for a disk.
    Busy,
    Asleep,
    Paused,
    Dead,
}

/// Gives the code's remaining processes a moment to finish, and then pauses them for good. Call it
/// once the command has ended, with what is left of the run's time limit.
pub fn pause(setup: &Setup, time_left: Duration) -> io::Result<Lingering> {
    let find_open_files = || OpenFiles::find(setup.backend, setup.has_out);
    let began = Instant::now();
    let to_pause = time_left.saturating_sub(TIME_TO_REPORT);
    let to_finish = TIME_TO_FINISH.min(to_pause.saturating_sub(TIME_TO_REPORT));

    // A busy process may be about to open its file.
    while began.elapsed() < to_finish
        && (thread_states()?.contains(&State::Busy) || !find_open_files()?.is_empty())
    {
        thread::sleep(LOOK_EVERY);
    }

    // A running process could open another file between the last search and its own death. The group
    // 1 stands for every process of this namespace but the caller. The call fails if there is none.
    let _ = rustix::process::kill_process_group(Pid::INIT, Signal::STOP);
    // A thread first finishes the system call that it is in, which may be opening a file.
    let to_pause = to_pause.min(began.elapsed() + TIME_TO_PAUSE);
    while began.elapsed() < to_pause && thread_states()?.iter().any(|state| state.can_act()) {
        thread::sleep(LOOK_EVERY);
    }
    Ok(Lingering {
        has_processes: thread_states()?.iter().any(|state| *state != State::Dead),
        open_files: find_open_files()?,
    })
}

/// The state of each thread of the code.
fn thread_states() -> io::Result<Vec<State>> {
    let mut states = Vec::new();
    for process in fs::read_dir("/proc")? {
        let process = process?;
        let pid = process.file_name().to_string_lossy().parse::<u32>();
        if matches!(pid, Err(_) | Ok(1)) {
            continue;
        }
        // A process that has just ended has no threads to list.
        let Ok(threads) = fs::read_dir(process.path().join("task")) else {
            continue;
        };
        for thread in threads.flatten() {
            states.push(State::of(&thread.path()));
        }
    }
    Ok(states)
}

impl State {
    /// `thread` is the thread's folder in `/proc`.
    fn of(thread: &Path) -> Self {
        let Ok(stat) = fs::read(thread.join("stat")) else {
            return Self::Dead;
        };
        // The line is `PID (NAME) STATE ...`, and the name may have parentheses of its own.
        let Some(end_of_name) = stat.iter().rposition(|byte| *byte == b')') else {
            return Self::Dead;
        };
        match stat.get(end_of_name + 2) {
            Some(b'R' | b'D') => Self::Busy,
            Some(b'T' | b't') => Self::Paused,
            Some(b'Z' | b'X') => Self::Dead,
            _ => Self::Asleep,
        }
    }

    fn can_act(self) -> bool {
        self == Self::Busy || self == Self::Asleep
    }
}
