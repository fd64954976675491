//! The processes that outlive a job's command, and the files that they leave unfinished.

use std::fs;
use std::io;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};

use crate::channel::Setup;
use crate::open_files::OpenFiles;

/// How long background processes get to close their files. A `tee` that copies the command's output
/// to a log, for example, always ends a moment after the command does.
const TIME_TO_CLOSE: Duration = Duration::from_secs(2);
/// How long to wait for the processes to pause. The parent of a paused `vfork` child never does.
const TIME_TO_PAUSE: Duration = Duration::from_secs(2);
const LOOK_EVERY: Duration = Duration::from_millis(5);

/// Pauses every process of the code for good, and returns the files in `/out` and the work folder's
/// file system that those processes have open for writing. Call it once the command has ended.
pub fn pause_and_find_open_files(setup: &Setup) -> io::Result<OpenFiles> {
    let find = || OpenFiles::find(setup.backend, setup.has_out);
    let began = Instant::now();
    while began.elapsed() < TIME_TO_CLOSE && !find()?.is_empty() {
        thread::sleep(LOOK_EVERY);
    }
    // A running process could open another file between the last search and its own death.
    pause_all()?;
    find()
}

fn pause_all() -> io::Result<()> {
    // The group 1 stands for every process of this namespace but the caller. The call fails if
    // there is none.
    let _ = rustix::process::kill_process_group(Pid::INIT, Signal::STOP);
    // A thread first finishes the system call that it is in, which may be opening a file.
    let began = Instant::now();
    while began.elapsed() < TIME_TO_PAUSE && has_active_thread()? {
        thread::sleep(LOOK_EVERY);
    }
    Ok(())
}

fn has_active_thread() -> io::Result<bool> {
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
        if threads.flatten().any(|thread| is_active(&thread.path())) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Whether the thread with this folder in `/proc` is neither paused nor dead.
fn is_active(thread: &Path) -> bool {
    let Ok(stat) = fs::read(thread.join("stat")) else {
        return false;
    };
    // The line is `PID (NAME) STATE ...`, and the name may have parentheses of its own.
    let Some(end_of_name) = stat.iter().rposition(|byte| *byte == b')') else {
        return false;
    };
    let state = stat.get(end_of_name + 2);
    !matches!(state, Some(b'T' | b't' | b'Z' | b'X'))
}
