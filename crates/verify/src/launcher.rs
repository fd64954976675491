//! Getting the probe into the sandbox and its output back.

use std::ffi::OsString;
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

#[derive(Debug)]
pub enum Event {
    Output(Vec<u8>),
    Complaint(Vec<u8>),
    OutputClosed,
    Exited,
}

/// A launcher, or a person who pastes.
#[derive(Debug)]
pub struct Courier {
    pub events: Receiver<Event>,
    child: Option<Child>,
    has_own_group: bool,
}

impl Courier {
    /// Takes the probe's output from this process's standard input.
    pub fn person() -> Self {
        let (to, events) = mpsc::channel(16);
        forward(io::stdin(), Event::Output, Some(Event::OutputClosed), to);
        Self {
            events,
            child: None,
            has_own_group: false,
        }
    }

    pub fn launch(program: &OsString, arguments: &[OsString], probe: String) -> Result<Self> {
        let mut command = Command::new(program);
        command
            .args(arguments)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        // On a terminal it stays in the foreground, where ssh or sudo can ask for a password.
        let has_own_group = File::open("/dev/tty").is_err();
        if has_own_group {
            command.process_group(0);
        }
        let mut child = command.spawn().map_err(|cause| {
            Error::new(format!("cannot start {}: {cause}", program.display())).help(
                "name a command that runs Python from its standard input, such as `python3 -`",
            )
        })?;
        let (to, events) = mpsc::channel(16);
        if let (Some(mut stdin), Some(stdout), Some(stderr)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        {
            // A launcher that reads nothing shows itself by giving no output.
            thread::spawn(move || stdin.write_all(probe.as_bytes()));
            forward(stdout, Event::Output, Some(Event::OutputClosed), to.clone());
            forward(stderr, Event::Complaint, None, to.clone());
        }
        // It is not reaped yet, so that its id stays its own until the last signal is sent.
        let pid = Pid::from_child(&child);
        thread::spawn(move || {
            let wait = || {
                rustix::process::waitid(
                    WaitId::Pid(pid),
                    WaitIdOptions::EXITED | WaitIdOptions::NOWAIT,
                )
            };
            let _ = rustix::io::retry_on_intr(wait);
            to.blocking_send(Event::Exited).is_ok()
        });
        Ok(Self {
            events,
            child: Some(child),
            has_own_group,
        })
    }

    /// Ends the launcher unless it `has_exited`, and what it has left in its process group.
    pub async fn end(mut self, has_exited: bool) -> Option<ExitStatus> {
        let mut child = self.child.take()?;
        let kill = if self.has_own_group {
            rustix::process::kill_process_group
        } else {
            rustix::process::kill_process
        };
        if !has_exited {
            let _ = kill(Pid::from_child(&child), Signal::TERM);
            let exited =
                async { while !matches!(self.events.recv().await, Some(Event::Exited) | None) {} };
            let _ = tokio::time::timeout(GRACE, exited).await;
        }
        // One that runs as another user cannot be signalled, and is not waited for.
        if kill(Pid::from_child(&child), Signal::KILL).is_ok() || has_exited {
            child.wait().ok()
        } else {
            None
        }
    }
}

fn forward(
    mut from: impl Read + Send + 'static,
    wrap: fn(Vec<u8>) -> Event,
    last: Option<Event>,
    to: Sender<Event>,
) {
    thread::spawn(move || {
        let mut buffer = vec![0; 64 << 10];
        loop {
            match from.read(&mut buffer) {
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
                Ok(length @ 1..) if to.blocking_send(wrap(buffer[..length].to_vec())).is_ok() => {}
                _ => return last.map(|last| to.blocking_send(last).is_ok()),
            }
        }
    });
}
