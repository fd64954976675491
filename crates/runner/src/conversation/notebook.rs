//! Running one command at a time in a sandbox that outlives its commands.
//!
//! Python cells share one process, which keeps their variables. If that process dies, the next cell
//! starts a new Python. Each shell command has a shell of its own.

use std::ffi::OsString;
use std::io;
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use s3diode_config::Limits;
use s3diode_engine::CancellationToken;
use s3diode_sandbox::{Ending, Process, Session, Signal};
use s3diode_types::{Error, Result, Size, Span};

use super::capture::Capture;
use super::command::{Command, Language, Reply};
use super::feed::Feed;
use super::interpreter::{Interpreter, KERNEL, Line};
use super::watch::{End, watch};

/// How long Python may take to start.
const START_TIME: Duration = Duration::from_secs(60);
/// How long Python may take to exit. MCP clients give their server little more before they kill it.
const EXIT_TIME: Timespec = Timespec {
    tv_sec: 2,
    tv_nsec: 0,
};
/// A shell reports a process that a signal has killed as this number plus the signal's.
pub(super) const SIGNAL_EXIT_BASE: i32 = 128;
/// The exit code with which timeout(1) reports that it has killed its command.
const TIMEOUT_EXIT_CODE: i32 = 124;
/// The end of the notice that Python has died.
const STARTS_AFRESH: &str =
    " and starts afresh: all variables and imports are gone; files and outputs are kept";

#[derive(Debug)]
pub struct Notebook {
    pub session: Session,
    /// The command line that starts Python with the kernel.
    pub(super) python: Vec<OsString>,
    pub(super) shell: &'static str,
    limits: Limits,
    /// `None` before Python has started, and from its death until the next cell.
    pub(super) interpreter: Option<Interpreter>,
    /// The number of the latest cell, by which tracebacks name it.
    cells: u64,
    stdout: Capture,
    stderr: Capture,
}

impl Notebook {
    pub fn new(
        session: Session,
        mut python: Vec<OsString>,
        shell: &'static str,
        limits: Limits,
    ) -> io::Result<Self> {
        python.push("-c".into());
        python.push(KERNEL.into());
        Ok(Self {
            session,
            python,
            shell,
            limits,
            interpreter: None,
            cells: 0,
            stdout: Capture::new()?,
            stderr: Capture::new()?,
        })
    }

    /// Starts Python, and checks with an empty cell that it works.
    pub fn start(&mut self, cancel: &CancellationToken) -> Result<()> {
        let empty_cell = Command {
            language: Language::Python,
            code: String::new(),
            timeout: START_TIME,
        };
        let reply = self.run(&empty_cell, cancel)?;
        // The client's first cell is to have the number 1.
        self.cells = 0;
        if reply.ok {
            return Ok(());
        }
        let error = Error::unsupported(format!(
            "{} does not work as Python: {}",
            self.python[0].display(),
            cause_of_failed_start(&reply)
        ));
        Err(error.help("name a Python 3.9 or later with --python"))
    }

    /// Copies what the next command prints to `feed`.
    pub fn copy_next_command_to(&self, feed: &Feed) {
        self.stdout.copy_to(&feed.stdout);
        self.stderr.copy_to(&feed.stderr);
    }

    /// Runs a command to its end. A command that fails has a reply too, so an error means that the
    /// sandbox has ended.
    pub fn run(&mut self, command: &Command, cancel: &CancellationToken) -> io::Result<Reply> {
        let mut reply = Reply::default();
        self.session.wake()?;
        self.report_deaths(&mut reply)?;
        // Those processes died before this command began, so the command itself was not killed.
        reply.was_killed = false;
        match command.language {
            Language::Python => self.run_python(command, cancel, &mut reply)?,
            Language::Shell => self.run_shell(command, cancel, &mut reply)?,
        }
        self.report_deaths(&mut reply)?;

        if reply.timed_out {
            let mut notice = format!("it ran for {} and was interrupted", Span(command.timeout));
            if !reply.variables_lost {
                notice.push_str("; variables and files are kept");
            }
            reply.notices.insert(0, notice);
        }
        self.session.flush()?;
        reply.stdout = self.stdout.take(&mut reply.truncated);
        reply.stderr = self.stderr.take(&mut reply.truncated);
        if reply.timed_out || cancel.is_cancelled() || reply.exit_code.is_some_and(reports_a_kill) {
            reply.was_killed = true;
        }
        self.session.idle();
        Ok(reply)
    }

    /// Lets Python exit as a script does, which flushes the files that the cells left open. Returns
    /// whether processes have been killed since the last command.
    pub fn finish(&mut self) -> bool {
        // If init has gone, the next step finds that out.
        let _ = self.session.wake();
        let mut unsent_reply = Reply::default();
        let has_deaths = match self.report_deaths(&mut unsent_reply) {
            Ok(()) => unsent_reply.has_deaths,
            Err(_) => true,
        };
        if let Some(Interpreter { process, line }) = self.interpreter.take() {
            // The kernel exits when its line is closed. If it does not, it dies with the sandbox.
            let _ = line.socket.shutdown(Shutdown::Both);
            let mut polled = [PollFd::new(&process, PollFlags::IN)];
            let _ = rustix::event::poll(&mut polled, Some(&EXIT_TIME));
        }
        has_deaths
    }

    fn run_python(
        &mut self,
        command: &Command,
        cancel: &CancellationToken,
        reply: &mut Reply,
    ) -> io::Result<()> {
        let Some(mut interpreter) = self.take_or_start_interpreter(reply)? else {
            return Ok(());
        };
        self.cells += 1;
        interpreter.line.ask(self.cells, &command.code);
        let process = &interpreter.process;
        let line = Some(&mut interpreter.line);
        match watch(&self.session, process, line, command.timeout, cancel, reply)? {
            End::Answered(answer) => {
                answer.fill(reply);
                reply.ok = reply.error.is_none() && !reply.timed_out;
                self.interpreter = Some(interpreter);
            }
            End::Garbled => {
                self.session.signal(process, Signal::Kill)?;
                self.session.wait(process)?;
                let fate = "was stopped, because the code wrote to its line to the host";
                report_python_death(reply, fate);
            }
            End::Exited(status) => report_python_death(reply, &describe_exit(status)),
        }
        Ok(())
    }

    /// `None` if Python has to be started and cannot be. The reply then says why.
    fn take_or_start_interpreter(&mut self, reply: &mut Reply) -> io::Result<Option<Interpreter>> {
        if let Some(interpreter) = self.interpreter.take() {
            return Ok(Some(interpreter));
        }
        let (line, kernel_end) = Line::new()?;
        let process = self.spawn(self.python.clone(), kernel_end.as_fd(), reply)?;
        Ok(process.map(|process| Interpreter { process, line }))
    }

    fn run_shell(
        &self,
        command: &Command,
        cancel: &CancellationToken,
        reply: &mut Reply,
    ) -> io::Result<()> {
        let words = vec![
            self.shell.into(),
            "-c".into(),
            OsString::from(&command.code),
        ];
        // A pipe without a writer reads as empty.
        let (empty_input, writer) = io::pipe()?;
        drop(writer);
        let Some(process) = self.spawn(words, empty_input.as_fd(), reply)? else {
            return Ok(());
        };
        let end = watch(
            &self.session,
            &process,
            None,
            command.timeout,
            cancel,
            reply,
        )?;
        if let End::Exited(status) = end {
            reply.exit_code = match status.signal() {
                Some(signal) => Some(SIGNAL_EXIT_BASE + signal),
                None => status.code(),
            };
            reply.ok = status.success() && !reply.timed_out;
        }
        // A shell's jobs in the background ignore an interrupt, so they may have outlived the shell.
        if reply.timed_out || cancel.is_cancelled() {
            self.session.signal(&process, Signal::Kill)?;
        }
        Ok(())
    }

    /// Starts a process whose output is captured. If only this process cannot start, the result is
    /// `None` and the reply says why.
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
        match self.session.spawn(words, streams)? {
            Ok(process) => Ok(Some(process)),
            Err(cause) => {
                let notice = format!("it could not be started: {cause}");
                reply.notices.push(notice);
                Ok(None)
            }
        }
    }

    /// Tells the reply if, since the last call, Python has died or a limit has killed every process.
    fn report_deaths(&mut self, reply: &mut Reply) -> io::Result<()> {
        let excess = self.session.take_excess();
        if let Some(excess) = &excess {
            reply.notices.push(self.describe_excess(excess));
            reply.has_deaths = true;
            reply.was_killed = true;
        }
        let Some(interpreter) = self.interpreter.take() else {
            return Ok(());
        };
        let process = &interpreter.process;
        let has_died = excess.is_some() || process.has_ended().unwrap_or(true);
        if !has_died {
            self.interpreter = Some(interpreter);
            return Ok(());
        }
        // Python may still be alive, if it started just after the other processes were killed.
        self.session.signal(process, Signal::Kill)?;
        let status = self.session.wait(process)?;
        report_python_death(reply, &describe_exit(status));
        Ok(())
    }

    fn describe_excess(&self, excess: &Ending) -> String {
        match excess {
            Ending::TooManyProcesses => format!(
                "every process was stopped: there were over {}",
                self.limits.processes
            ),
            Ending::Scratch(excess) => {
                let (cause, _help) = crate::scratch::describe(excess, &self.limits);
                format!(
                    "every process was stopped: {cause}; remove files to get back within --max-work-size"
                )
            }
            // Memory is the only other limit for which a session kills its processes.
            _ => format!(
                "every process was stopped: together they used over {} of memory",
                Size(self.limits.memory_bytes)
            ),
        }
    }
}

/// Why Python did not answer its first cell: its own last words, or else what the host saw.
fn cause_of_failed_start(reply: &Reply) -> &str {
    if let Some(last_line) = reply.stderr.lines().last() {
        return last_line;
    }
    let Some(notice) = reply.notices.first() else {
        return "";
    };
    // A Python that fails at the start of a conversation is not started again.
    notice.strip_suffix(STARTS_AFRESH).unwrap_or(notice)
}

/// Whether a shell or timeout(1) says with this exit code that a process was killed. SIGPIPE does not
/// count, because it only means that the next process of a pipeline had read enough.
pub(super) fn reports_a_kill(exit_code: i32) -> bool {
    if exit_code == TIMEOUT_EXIT_CODE {
        return true;
    }
    let signal = exit_code - SIGNAL_EXIT_BASE;
    (1..32).contains(&signal) && signal != rustix::process::Signal::PIPE.as_raw()
}

fn describe_exit(status: ExitStatus) -> String {
    match status.signal() {
        Some(signal) => format!("was killed by signal {signal}"),
        None => format!("exited with {}", status.code().unwrap_or_default()),
    }
}

/// `fate` continues a sentence that begins with "Python".
fn report_python_death(reply: &mut Reply, fate: &str) {
    reply.variables_lost = true;
    reply.has_deaths = true;
    reply.was_killed = true;
    reply.notices.push(format!("Python {fate}{STARTS_AFRESH}"));
}
