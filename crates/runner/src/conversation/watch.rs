//! Waiting for one command to end, and stopping it if it times out or is cancelled.

use std::io;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use s3diode_engine::CancellationToken;
use s3diode_sandbox::{Process, Session, Signal};

use super::command::Reply;
use super::interpreter::{Answer, Garbled, Line};

/// The signals that stop a command, each with its delay after the decision to stop. The interrupt
/// is sent twice, because Python ignores it until the cell has begun.
const STOP_SIGNALS: [(Duration, Signal); 3] = [
    (Duration::ZERO, Signal::Interrupt),
    (Duration::from_millis(1500), Signal::Interrupt),
    (Duration::from_secs(3), Signal::Kill),
];
/// A timeout or a cancellation does not end a poll, so each poll lasts at most this long.
const LOOK_EVERY: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 20_000_000,
};

/// How a command has ended. A shell command has no line, so it can only exit.
pub enum End {
    /// The kernel has answered, and waits for the next cell.
    Answered(Answer),
    /// Something other than the cell's answer came over the line. Python may still be running.
    Garbled,
    Exited(ExitStatus),
}

/// Waits until the process exits or an answer comes over its `line`. If the command runs for longer
/// than `timeout`, this sets `reply.timed_out`. An error means that the sandbox has ended.
pub fn watch(
    session: &Session,
    process: &Process,
    mut line: Option<&mut Line>,
    timeout: Duration,
    cancel: &CancellationToken,
    reply: &mut Reply,
) -> io::Result<End> {
    let began = Instant::now();
    let mut stopping_since = None;
    let mut signals_sent = 0;
    loop {
        // This is asked before the line is read, so an answer that was sent before the exit counts.
        let has_ended = process.has_ended()?;
        if let Some(line) = &mut line {
            match line.advance() {
                Some(Ok(answer)) => return Ok(End::Answered(answer)),
                Some(Err(Garbled)) => return Ok(End::Garbled),
                None => {}
            }
        }
        if has_ended {
            return Ok(End::Exited(session.wait(process)?));
        }

        // A command that is being stopped because it was cancelled does not also time out.
        if stopping_since.is_none() && began.elapsed() >= timeout {
            reply.timed_out = true;
        }
        if reply.timed_out || cancel.is_cancelled() {
            let since = stopping_since.get_or_insert_with(Instant::now);
            if let Some((delay, signal)) = STOP_SIGNALS.get(signals_sent)
                && since.elapsed() >= *delay
            {
                session.signal(process, *signal)?;
                signals_sent += 1;
            }
        }
        wait_briefly(process, line.as_deref())?;
    }
}

/// Waits until the process has ended, the line is ready, or [`LOOK_EVERY`] has passed.
fn wait_briefly(process: &Process, line: Option<&Line>) -> io::Result<()> {
    let mut polled = vec![PollFd::new(process, PollFlags::IN)];
    if let Some(line) = line
        && let Some(events) = line.interest()
    {
        polled.push(PollFd::new(&line.socket, events));
    }
    rustix::io::retry_on_intr(|| rustix::event::poll(&mut polled, Some(&LOOK_EVERY)))?;
    Ok(())
}
