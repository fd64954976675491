//! Getting the probe into the sandbox and its output back.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread;
use std::time::Duration;

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions};
use s3diode_types::{Error, Result};
use tokio::sync::mpsc::{self, Receiver, Sender};

/// How long a launcher has to end by itself after SIGTERM.
const GRACE: Duration = Duration::from_secs(5);
const WAITING_EVENTS: usize = 16;
const READ_BYTES: usize = 64 << 10;

#[derive(Debug)]
pub enum Event {
    Stdout(Vec<u8>),
    Stderr(Vec<u8>),
    StdoutClosed,
    Exited,
}

/// Whatever carries the probe and its output: the user's launcher, or a person who pastes.
#[derive(Debug)]
pub struct Courier {
    pub events: Receiver<Event>,
    /// `None` for a person.
    launcher: Option<Launcher>,
}

#[derive(Debug)]
struct Launcher {
    child: Child,
    has_own_group: bool,
}

impl Launcher {
    fn signal(&self, signal: Signal) -> rustix::io::Result<()> {
        let pid = Pid::from_child(&self.child);
        if self.has_own_group {
            rustix::process::kill_process_group(pid, signal)
        } else {
            rustix::process::kill_process(pid, signal)
        }
    }
}

impl Courier {
    /// Takes the probe's output from this process's standard input.
    pub fn person() -> Self {
        let (sender, events) = mpsc::channel(WAITING_EVENTS);
        forward_stdout(io::stdin(), sender);
        Self {
            events,
            launcher: None,
        }
    }

    /// Starts the launcher, and writes the probe to its standard input.
    pub fn launch(program: &OsStr, arguments: &[OsString], probe: String) -> Result<Self> {
        let mut command = Command::new(program);
        command
            .args(arguments)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        // On a terminal the launcher stays in the foreground process group, where ssh or sudo can
        // ask for a password.
        let has_own_group = File::open("/dev/tty").is_err();
        if has_own_group {
            command.process_group(0);
        }
        let mut child = command.spawn().map_err(|cause| {
            Error::invalid(format!("cannot start {}: {cause}", program.display())).help(
                "name a command that runs Python from its standard input, such as `python3 -`",
            )
        })?;
        let (sender, events) = mpsc::channel(WAITING_EVENTS);
        if let Some(mut stdin) = child.stdin.take() {
            // A failed write needs no report, because a launcher that reads nothing gives no
            // output.
            thread::spawn(move || stdin.write_all(probe.as_bytes()));
        }
        if let Some(stdout) = child.stdout.take() {
            forward_stdout(stdout, sender.clone());
        }
        if let Some(stderr) = child.stderr.take() {
            let sender = sender.clone();
            thread::spawn(move || forward(stderr, Event::Stderr, &sender));
        }
        report_exit(Pid::from_child(&child), sender);
        Ok(Self {
            events,
            launcher: Some(Launcher {
                child,
                has_own_group,
            }),
        })
    }

    pub fn is_person(&self) -> bool {
        self.launcher.is_none()
    }

    /// Ends the launcher unless it `has_exited`, and ends what it has left in its process group.
    pub async fn end(mut self, has_exited: bool) -> Option<ExitStatus> {
        let mut launcher = self.launcher.take()?;
        if !has_exited {
            let _ = launcher.signal(Signal::TERM);
            let _ = tokio::time::timeout(GRACE, self.wait_for_exit()).await;
        }
        // A launcher that runs as another user cannot be signalled, so waiting for it might never
        // end.
        let was_killed = launcher.signal(Signal::KILL).is_ok();
        if !was_killed && !has_exited {
            return None;
        }
        launcher.child.wait().ok()
    }

    async fn wait_for_exit(&mut self) {
        while let Some(event) = self.events.recv().await {
            if matches!(event, Event::Exited) {
                return;
            }
        }
    }
}

/// Sends [`Event::Exited`] once the process has ended. The process is not reaped here, so that no
/// other process can get its id before the last signal is sent.
fn report_exit(pid: Pid, sender: Sender<Event>) {
    thread::spawn(move || {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        let _ = rustix::io::retry_on_intr(|| rustix::process::waitid(WaitId::Pid(pid), options));
        let _ = sender.blocking_send(Event::Exited);
    });
}

fn forward_stdout(stream: impl Read + Send + 'static, sender: Sender<Event>) {
    thread::spawn(move || {
        forward(stream, Event::Stdout, &sender);
        let _ = sender.blocking_send(Event::StdoutClosed);
    });
}

/// Sends what the stream gives, until it ends or fails, or nobody listens any more.
fn forward(mut stream: impl Read, to_event: fn(Vec<u8>) -> Event, sender: &Sender<Event>) {
    let mut buffer = vec![0; READ_BYTES];
    loop {
        let length = match stream.read(&mut buffer) {
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => continue,
            Ok(0) | Err(_) => return,
            Ok(length) => length,
        };
        let event = to_event(buffer[..length].to_vec());
        if sender.blocking_send(event).is_err() {
            return;
        }
    }
}
