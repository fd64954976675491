//! Listens to the probe until the launcher has exited, or a person has pasted all of the output.

use std::process::ExitStatus;
use std::time::Duration;

use s3diode_types::{Error, Span};
use s3diode_upstream::CancellationToken;
use tokio::time::{Instant, sleep_until, timeout};

use crate::launcher::{Courier, Event};
use crate::transcript::Transcript;

/// How much of the end of a launcher's standard error is kept to explain a failure.
const STDERR_BYTES: usize = 1000;
/// How long output may trail a launcher's exit, as when a process that it left holds the pipe.
const LAST_OUTPUT: Duration = Duration::from_secs(2);
/// How long each further piece of standard error is waited for, once all else has ended.
const LAST_STDERR: Duration = Duration::from_millis(20);

/// What the host learned from the probe and from its launcher.
#[derive(Debug)]
pub struct Heard {
    pub transcript: Transcript,
    /// When the probe's first line arrived.
    pub start_seen: Option<Instant>,
    /// When the probe's last line arrived. The probe had ended by then.
    pub end_seen: Option<Instant>,
    pub exit_status: Option<ExitStatus>,
    /// The end of the launcher's standard error.
    pub stderr: Vec<u8>,
    /// The interrupt or the timeout that cut the test short.
    pub cut_short: Option<Error>,
}

impl Heard {
    pub fn nothing(nonce: &str) -> Self {
        Self {
            transcript: Transcript::new(nonce),
            start_seen: None,
            end_seen: None,
            exit_status: None,
            stderr: Vec::new(),
            cut_short: None,
        }
    }
}

pub fn interrupted() -> Error {
    Error::interrupted("the test was interrupted")
}

pub struct Listener {
    courier: Courier,
    heard: Heard,
    time_limit: Duration,
    deadline: Instant,
    has_exited: bool,
    is_stdout_closed: bool,
}

impl Listener {
    pub fn new(courier: Courier, nonce: &str, launched: Instant, time_limit: Duration) -> Self {
        Self {
            courier,
            heard: Heard::nothing(nonce),
            time_limit,
            deadline: launched + time_limit,
            has_exited: false,
            is_stdout_closed: false,
        }
    }

    /// Listens to the end, and then ends the launcher. `started` is cancelled when the probe
    /// starts.
    pub async fn listen(mut self, started: &CancellationToken, stop: &CancellationToken) -> Heard {
        while !self.is_done() {
            tokio::select! {
                biased;
                () = stop.cancelled() => {
                    self.heard.cut_short = Some(interrupted());
                    break;
                }
                () = sleep_until(self.deadline) => {
                    if !self.has_exited {
                        self.heard.cut_short = Some(self.timed_out());
                    }
                    break;
                }
                event = self.courier.events.recv() => self.take(event),
            }
            if self.heard.transcript.has_started {
                started.cancel();
            }
        }
        if self.has_exited {
            self.take_last_stderr().await;
        }
        self.heard.exit_status = self.courier.end(self.has_exited).await;
        self.heard
    }

    fn is_done(&self) -> bool {
        if self.courier.is_person() {
            self.is_stdout_closed || self.heard.transcript.has_ended
        } else {
            self.is_stdout_closed && self.has_exited
        }
    }

    fn timed_out(&self) -> Error {
        let message = format!("the test did not end within {}", Span(self.time_limit));
        Error::limit(message).help("raise --timeout")
    }

    /// `None` means that no more events can come.
    fn take(&mut self, event: Option<Event>) {
        let heard = &mut self.heard;
        match event {
            Some(Event::Stdout(bytes)) => {
                heard.transcript.feed(&bytes);
                if heard.transcript.has_started && heard.start_seen.is_none() {
                    heard.start_seen = Some(Instant::now());
                }
                if heard.transcript.has_ended && heard.end_seen.is_none() {
                    heard.end_seen = Some(Instant::now());
                }
            }
            Some(Event::Stderr(bytes)) => {
                heard.stderr.extend(bytes);
                let excess = heard.stderr.len().saturating_sub(STDERR_BYTES);
                heard.stderr.drain(..excess);
            }
            Some(Event::Exited) => {
                self.has_exited = true;
                self.deadline = Instant::now() + LAST_OUTPUT;
            }
            Some(Event::StdoutClosed) | None => self.is_stdout_closed = true,
        }
    }

    /// Standard error is read by a thread of its own, so its last lines may arrive after the exit.
    async fn take_last_stderr(&mut self) {
        while self.heard.stderr.len() < 2 * STDERR_BYTES {
            let next = timeout(LAST_STDERR, self.courier.events.recv()).await;
            let Ok(Some(Event::Stderr(bytes))) = next else {
                return;
            };
            self.heard.stderr.extend(bytes);
        }
    }
}
