//! Init's work once it is confined: it starts commands for the supervisor, and reaps what falls to it.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use rustix::process::{Pid, PidfdFlags, WaitOptions};
use s3diode_types::{Error, Result};

use crate::channel::{self, Ended, Request, Setup, Signal};
use crate::view::WORK;

/// Until it is reaped, an orphan counts against the limit on processes.
const REAP_EVERY: Duration = Duration::from_millis(20);

pub fn serve(mut supervisor: &UnixStream, setup: &Setup) -> Result<()> {
    // Of the commands alone, and `None` while one lives.
    let mut statuses = HashMap::<i32, Option<i32>>::new();
    loop {
        let has_request = channel::is_readable(supervisor, Some(REAP_EVERY))?;
        while let Ok(Some((pid, status))) = rustix::process::wait(WaitOptions::NOHANG) {
            statuses
                .entry(pid.as_raw_pid())
                .and_modify(|known| _ = known.get_or_insert(status.as_raw()));
        }
        if !has_request {
            continue;
        }
        match channel::receive_any(supervisor)? {
            (Request::Run, streams) => {
                channel::send(
                    supervisor,
                    &run(command(setup, &setup.command, streams)?)?,
                    &[],
                )?;
                // The supervisor takes a last look at the sandbox, then ends it.
                return supervisor.read(&mut [0]).map(drop).map_err(Into::into);
            }
            (Request::Spawn(words), streams) => {
                match spawn(
                    command(setup, &words, streams)?
                        .process_group(0)
                        .current_dir(work_folder()),
                ) {
                    Ok(pid) => {
                        statuses.insert(pid.as_raw_pid(), None);
                        let handle = rustix::process::pidfd_open(pid, PidfdFlags::empty())?;
                        channel::send(
                            supervisor,
                            &Ok::<_, i32>(pid.as_raw_pid()),
                            &[handle.as_fd()],
                        )?;
                    }
                    Err(errno) => channel::send(supervisor, &Err::<i32, _>(errno), &[])?,
                }
            }
            (Request::Signal(pid, signal), _) => {
                let signal = match signal {
                    Signal::Interrupt => rustix::process::Signal::INT,
                    Signal::Kill => rustix::process::Signal::KILL,
                };
                // It may have ended, or have left its group.
                let pid = Pid::from_raw(pid).ok_or_else(|| Error::bug("a pid of 0"))?;
                let is_in_group = rustix::process::getpgid(Some(pid))
                    .ok()
                    .is_none_or(|group| group == pid);
                let _ = rustix::process::kill_process_group(pid, signal);
                let _ = (!is_in_group).then(|| rustix::process::kill_process(pid, signal));
            }
            // The group of 1 stands for every process of this namespace but the caller.
            (Request::KillAll, _) => {
                _ = rustix::process::kill_process_group(Pid::INIT, rustix::process::Signal::KILL)
            }
            (Request::Edit(edit), _) => crate::edit::answer(supervisor, &edit)?,
            (Request::Wait(pid), _) => {
                channel::send(supervisor, &statuses.remove(&pid).flatten(), &[])?
            }
        }
    }
}

fn command(setup: &Setup, words: &[OsString], streams: Vec<OwnedFd>) -> Result<Command> {
    let (program, arguments) = words
        .split_first()
        .ok_or_else(|| Error::bug("an empty command"))?;
    let ([stdin, stdout, stderr], mut command) =
        (channel::exactly(streams)?, Command::new(program));
    command
        .args(arguments)
        .env_clear()
        .envs(setup.environment.iter().cloned());
    command.stdin(stdin).stdout(stdout).stderr(stderr);
    Ok(command)
}

/// An earlier command may have removed it.
fn work_folder() -> &'static str {
    std::fs::create_dir_all(WORK).map_or("/", |()| WORK)
}

fn spawn(command: &mut Command) -> Result<Pid, i32> {
    let errno = |cause: io::Error| cause.raw_os_error().unwrap_or(libc::EINVAL);
    command
        .spawn()
        .map(|child| Pid::from_child(&child))
        .map_err(errno)
}

fn run(mut command: Command) -> Result<Ended> {
    let spawned = spawn(&mut command);
    // Init's own copies would keep the streams open.
    drop(command);
    let command = match spawned {
        Ok(pid) => pid,
        Err(errno) => return Ok(Ended::NotStarted { errno }),
    };
    loop {
        match rustix::io::retry_on_intr(|| rustix::process::wait(WaitOptions::empty()))? {
            Some((pid, status)) if pid == command => return Ok(Ended::Status(status.as_raw())),
            _ => {}
        }
    }
}
