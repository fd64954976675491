//! Init's work once it is confined: it starts commands for the supervisor, and reaps orphans.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io::Read;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use rustix::process::{Pid, PidfdFlags, WaitOptions};
use s3diode_types::{Error, Result};

use super::background;
use crate::channel::{self, Ended, Request, Setup, Signal};
use crate::view::WORK;

/// Until it is reaped, an orphan counts against the limit on processes.
const REAP_EVERY: Duration = Duration::from_millis(20);

/// The commands that `Request::Spawn` has started, by pid. The status is `None` while a command
/// lives.
type Statuses = HashMap<i32, Option<i32>>;

/// Answers the supervisor's requests until the channel closes, or the one command of a job ends.
pub fn serve(mut supervisor: &UnixStream, setup: &Setup) -> Result<()> {
    let mut statuses = Statuses::new();
    loop {
        let has_request = channel::is_readable(supervisor, Some(REAP_EVERY))?;
        reap(&mut statuses);
        if !has_request {
            continue;
        }
        let (request, streams) = channel::receive_any(supervisor)?;
        match request {
            Request::Run => {
                let ended = run(command(setup, &setup.command, streams)?, setup.has_out)?;
                channel::send(supervisor, &ended, &[])?;
                // Init waits here, so that the supervisor can measure the sandbox before ending it.
                let _count = supervisor.read(&mut [0])?;
                return Ok(());
            }
            Request::Spawn(words) => {
                let command = command(setup, &words, streams)?;
                spawn_and_answer(supervisor, command, &mut statuses)?;
            }
            Request::Signal(pid, signal) => signal_group(pid, signal)?,
            Request::KillAll => {
                // The group 1 stands for every process of this namespace but the caller.
                let _ =
                    rustix::process::kill_process_group(Pid::INIT, rustix::process::Signal::KILL);
            }
            Request::Edit(edit) => crate::edit::answer(supervisor, &edit)?,
            Request::ServeEdits => crate::shared_editor::serve(streams)?,
            Request::Wait(pid) => {
                let status = statuses.remove(&pid).flatten();
                channel::send(supervisor, &status, &[])?;
            }
        }
    }
}

/// Reaps every process that has ended, and keeps the statuses of the commands among them.
fn reap(statuses: &mut Statuses) {
    while let Ok(Some((pid, status))) = rustix::process::wait(WaitOptions::NOHANG) {
        // The first status stands, since an orphan may later get the same pid.
        if let Some(known) = statuses.get_mut(&pid.as_raw_pid())
            && known.is_none()
        {
            *known = Some(status.as_raw());
        }
    }
}

/// Starts a command of a session, and sends the supervisor its pid and pidfd, or the errno.
fn spawn_and_answer(
    supervisor: &UnixStream,
    mut command: Command,
    statuses: &mut Statuses,
) -> Result<()> {
    command.process_group(0).current_dir(work_folder());
    match spawn(&mut command) {
        Ok(pid) => {
            statuses.insert(pid.as_raw_pid(), None);
            let handle = rustix::process::pidfd_open(pid, PidfdFlags::empty())?;
            let answer: Result<i32, i32> = Ok(pid.as_raw_pid());
            channel::send(supervisor, &answer, &[handle.as_fd()])?;
        }
        Err(errno) => {
            let answer: Result<i32, i32> = Err(errno);
            channel::send(supervisor, &answer, &[])?;
        }
    }
    Ok(())
}

/// Signals the process group that a command started in, and the command itself if it has left the
/// group. Failures are ignored, because the processes may have ended.
fn signal_group(pid: i32, signal: Signal) -> Result<()> {
    let signal = match signal {
        Signal::Interrupt => rustix::process::Signal::INT,
        Signal::Kill => rustix::process::Signal::KILL,
    };
    let pid = Pid::from_raw(pid).ok_or_else(|| Error::bug("a pid of 0"))?;
    let has_left_group = rustix::process::getpgid(Some(pid)).is_ok_and(|group| group != pid);
    let _ = rustix::process::kill_process_group(pid, signal);
    if has_left_group {
        let _ = rustix::process::kill_process(pid, signal);
    }
    Ok(())
}

fn command(setup: &Setup, words: &[OsString], streams: Vec<OwnedFd>) -> Result<Command> {
    let Some((program, arguments)) = words.split_first() else {
        return Err(Error::bug("an empty command"));
    };
    let [stdin, stdout, stderr] = channel::exactly(streams)?;
    let mut command = Command::new(program);
    command.args(arguments);
    command.env_clear().envs(setup.environment.iter().cloned());
    command.stdin(stdin).stdout(stdout).stderr(stderr);
    Ok(command)
}

/// The folder in which a command starts. An earlier command may have removed the work folder, so it
/// is made again.
fn work_folder() -> &'static str {
    match std::fs::create_dir_all(WORK) {
        Ok(()) => WORK,
        Err(_) => "/",
    }
}

/// Returns the new process's pid, or an errno.
fn spawn(command: &mut Command) -> Result<Pid, i32> {
    match command.spawn() {
        Ok(child) => Ok(Pid::from_child(&child)),
        Err(cause) => Err(cause.raw_os_error().unwrap_or(libc::EINVAL)),
    }
}

/// Runs the one command of a job to its end, and reaps orphans meanwhile.
fn run(mut command: Command, has_out: bool) -> Result<Ended> {
    let spawned = spawn(&mut command);
    // Init's own copies would keep the streams open.
    drop(command);
    let command_pid = match spawned {
        Ok(pid) => pid,
        Err(errno) => return Ok(Ended::NotStarted { errno }),
    };
    loop {
        let reaped = rustix::io::retry_on_intr(|| rustix::process::wait(WaitOptions::empty()))?;
        if let Some((pid, status)) = reaped
            && pid == command_pid
        {
            return Ok(Ended::Exited {
                status: status.as_raw(),
                open_files: background::pause_and_find_open_files(has_out)?,
            });
        }
    }
}
