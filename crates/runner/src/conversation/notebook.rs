//! One command at a time in a sandbox that stays: it is watched, interrupted, and started again.

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use s3diode_engine::CancellationToken;
use s3diode_sandbox::{Ending, Process, Session, Signal};
use s3diode_types::{Error, Result, Size, Span};

use super::capture::Capture;
use super::command::{Command, Language, Reply};
use super::interpreter::{Answer, Garbled, Interpreter, KERNEL, Line};
use s3diode_config::Limits;

/// What a command is sent once it is to stop, and how long after. The first may come before it listens.
const STOPPING: [(Duration, Signal); 3] = [
    (Duration::ZERO, Signal::Interrupt),
    (Duration::from_millis(1500), Signal::Interrupt),
    (Duration::from_secs(3), Signal::Kill),
];
const START_TIME: Duration = Duration::from_secs(60);
/// Clients give a server little more to exit.
const EXIT_TIME: Timespec = Timespec {
    tv_sec: 2,
    tv_nsec: 0,
};
const LOOK_EVERY: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 20_000_000,
};

#[derive(Debug)]
pub struct Notebook {
    pub session: Session,
    python: Vec<OsString>,
    limits: Limits,
    interpreter: Option<Interpreter>,
    cells: u64,
    stdout: Capture,
    stderr: Capture,
}

enum End {
    Answered(Answer),
    Garbled,
    Exited(ExitStatus),
}

impl Notebook {
    pub fn new(session: Session, mut python: Vec<OsString>, limits: Limits) -> io::Result<Self> {
        python.extend(["-c", KERNEL].map(OsString::from));
        Ok(Self {
            session,
            python,
            limits,
            interpreter: None,
            cells: 0,
            stdout: Capture::new()?,
            stderr: Capture::new()?,
        })
    }

    /// An error means that the sandbox has ended.
    pub fn run(&mut self, command: &Command, cancel: &CancellationToken) -> io::Result<Reply> {
        let mut reply = Reply::default();
        self.take_stock(&mut reply)?;
        // Whatever that found was killed before this command.
        reply.was_killed = false;
        match command.language {
            Language::Python => self.python(command, cancel, &mut reply)?,
            Language::Shell => self.shell(command, cancel, &mut reply)?,
        }
        self.take_stock(&mut reply)?;
        if reply.timed_out {
            let kept = if reply.variables_lost {
                ""
            } else {
                "; variables and files are kept"
            };
            reply.notices.insert(
                0,
                format!(
                    "it ran for {} and was interrupted{kept}",
                    Span(command.timeout)
                ),
            );
        }
        reply.stdout = self.stdout.take(&mut reply.truncated);
        reply.stderr = self.stderr.take(&mut reply.truncated);
        reply.was_killed |=
            reply.timed_out || cancel.is_cancelled() || reply.exit_code.is_some_and(is_of_a_kill);
        Ok(reply)
    }

    /// Starts Python, and says why not if it does not work.
    pub fn start(&mut self, cancel: &CancellationToken) -> Result<()> {
        let nothing = Command {
            language: Language::Python,
            code: String::new(),
            timeout: START_TIME,
        };
        let reply = self.run(&nothing, cancel)?;
        self.cells = 0;
        let cause = reply.stderr.lines().last().or(reply
            .notices
            .first()
            .and_then(|one| one.split(" and starts").next()));
        let error = || {
            Error::unsupported(format!(
                "{} does not work as Python: {}",
                self.python[0].display(),
                cause.unwrap_or_default()
            ))
        };
        if reply.ok {
            Ok(())
        } else {
            Err(error().help("name a Python 3.9 or later with --python"))
        }
    }

    /// Lets Python exit as a script does, which writes out the files that the cells left open.
    ///
    /// It says whether processes have been killed since the last command.
    pub fn finish(&mut self) -> bool {
        let mut stock = Reply::default();
        let has_deaths = self.take_stock(&mut stock).is_err() || stock.has_deaths;
        if let Some(Interpreter { process, line }) = self.interpreter.take() {
            let _ = line.socket.shutdown(std::net::Shutdown::Both);
            let _ = rustix::event::poll(
                &mut [PollFd::new(&process, PollFlags::IN)],
                Some(&EXIT_TIME),
            );
        }
        has_deaths
    }

    fn python(
        &mut self,
        command: &Command,
        cancel: &CancellationToken,
        reply: &mut Reply,
    ) -> io::Result<()> {
        let mut interpreter = match self.interpreter.take() {
            Some(interpreter) => interpreter,
            None => {
                let (line, theirs) = Line::new()?;
                let Some(process) = self.spawn(self.python.clone(), theirs.as_fd(), reply)? else {
                    return Ok(());
                };
                Interpreter { process, line }
            }
        };
        self.cells += 1;
        interpreter.line.ask(self.cells, &command.code);
        let cause = match self.watch(
            &interpreter.process,
            Some(&mut interpreter.line),
            command,
            cancel,
            reply,
        )? {
            End::Answered(answer) => {
                answer.fill(reply);
                (reply.ok, self.interpreter) =
                    (reply.error.is_none() && !reply.timed_out, Some(interpreter));
                return Ok(());
            }
            End::Garbled => {
                self.session.signal(&interpreter.process, Signal::Kill)?;
                self.session.wait(&interpreter.process)?;
                "was stopped, because the code wrote to its line to the host".to_owned()
            }
            End::Exited(status) => how(status),
        };
        lose_variables(reply, &cause);
        Ok(())
    }

    fn shell(
        &mut self,
        command: &Command,
        cancel: &CancellationToken,
        reply: &mut Reply,
    ) -> io::Result<()> {
        let shell = if std::path::Path::new("/bin/bash").exists() {
            "/bin/bash"
        } else {
            "/bin/sh"
        };
        let (words, (nothing, _)) = (
            [shell, "-c", &command.code].map(OsString::from),
            io::pipe()?,
        );
        let Some(process) = self.spawn(words.into(), nothing.as_fd(), reply)? else {
            return Ok(());
        };
        if let End::Exited(status) = self.watch(&process, None, command, cancel, reply)? {
            reply.exit_code = status.code().or(status.signal().map(|signal| 128 + signal));
            reply.ok = status.success() && !reply.timed_out;
        }
        // A shell's jobs in the background ignore an interrupt.
        if reply.timed_out || cancel.is_cancelled() {
            self.session.signal(&process, Signal::Kill)
        } else {
            Ok(())
        }
    }

    fn spawn(
        &self,
        words: Vec<OsString>,
        stdin: BorrowedFd<'_>,
        reply: &mut Reply,
    ) -> io::Result<Option<Process>> {
        let streams = [
            stdin,
            self.stdout.writer.as_fd(),
            self.stderr.writer.as_fd(),
        ];
        let spawned = self.session.spawn(words, streams)?;
        Ok(spawned
            .inspect_err(|cause| {
                reply
                    .notices
                    .push(format!("it could not be started: {cause}"))
            })
            .ok())
    }

    fn watch(
        &mut self,
        process: &Process,
        mut line: Option<&mut Line>,
        command: &Command,
        cancel: &CancellationToken,
        reply: &mut Reply,
    ) -> io::Result<End> {
        let (began, mut stopping_since, mut signals) =
            (Instant::now(), None, STOPPING.iter().peekable());
        loop {
            // What it sent before it ended still counts.
            let has_ended = process.has_ended()?;
            match line.as_mut().and_then(|line| line.advance()) {
                Some(Ok(answer)) => return Ok(End::Answered(answer)),
                Some(Err(Garbled)) => return Ok(End::Garbled),
                None if has_ended => return self.session.wait(process).map(End::Exited),
                None => {}
            }
            reply.timed_out |= stopping_since.is_none() && began.elapsed() >= command.timeout;
            if reply.timed_out || cancel.is_cancelled() {
                let since = stopping_since.get_or_insert_with(Instant::now).elapsed();
                if let Some((_, signal)) = signals.next_if(|(after, _)| since >= *after) {
                    self.session.signal(process, *signal)?;
                }
            }
            let mut polled = vec![PollFd::new(process, PollFlags::IN)];
            polled.extend(
                line.as_ref()
                    .and_then(|line| Some(PollFd::new(&line.socket, line.interest()?))),
            );
            rustix::io::retry_on_intr(|| rustix::event::poll(&mut polled, Some(&LOOK_EVERY)))?;
        }
    }

    /// Finds out what has died since the last look.
    fn take_stock(&mut self, reply: &mut Reply) -> io::Result<()> {
        let excess = self.session.take_excess();
        reply
            .notices
            .extend(excess.as_ref().map(|excess| match excess {
                Ending::TooManyProcesses => {
                    format!(
                        "every process was stopped: there were over {}",
                        self.limits.processes
                    )
                }
                _ => format!(
                    "every process was stopped: together they used over {} of memory",
                    Size(self.limits.memory_bytes)
                ),
            }));
        reply.has_deaths |= excess.is_some();
        reply.was_killed |= excess.is_some();
        let has_died =
            |one: &mut Interpreter| excess.is_some() || one.process.has_ended().unwrap_or(true);
        if let Some(dead) = self.interpreter.take_if(has_died) {
            // It may have started just after the others were killed.
            self.session.signal(&dead.process, Signal::Kill)?;
            lose_variables(reply, &how(self.session.wait(&dead.process)?));
        }
        Ok(())
    }
}

/// As a shell or timeout(1) reports it. A broken pipe only means that a reader had had enough.
fn is_of_a_kill(exit_code: i32) -> bool {
    let signal = exit_code - 128;
    exit_code == 124
        || ((1..32).contains(&signal) && signal != rustix::process::Signal::PIPE.as_raw())
}

fn how(status: ExitStatus) -> String {
    status.signal().map_or(
        format!("exited with {}", status.code().unwrap_or_default()),
        |signal| format!("was killed by signal {signal}"),
    )
}

fn lose_variables(reply: &mut Reply, cause: &str) {
    reply.variables_lost = true;
    reply.has_deaths = true;
    reply.was_killed = true;
    reply.notices.push(format!(
        "Python {cause} and starts afresh: all variables and imports are gone; files and outputs are kept"
    ));
}
