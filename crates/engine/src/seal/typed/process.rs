//! s3diode's side of one checking process. An object may have taken the process over, so nothing that
//! the process sends is trusted in its size or its order.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::ptr;
use std::time::Duration;

use rustix::process::Signal;
use s3diode_rules::{MAX_REASON_CHARS, Rule, largest_canonical_form};
use s3diode_types::Size;
use s3diode_types::text::count;

use super::protocol::{Answer, CHUNK_BYTES, Finding, PROCESS_NAME, Request, VERSION};
use crate::confined::frames::{self, Frame};
use crate::confined::{self, Limits};

/// A process that waits uses no processor time, so only this ends it. A process that works sends a
/// frame after at most about 90 seconds of processor time, even for the largest JSON or PNG.
const MAX_SILENCE: Duration = Duration::from_secs(3600);

/// A checking process that has confined itself. Dropping this kills and reaps it.
pub struct Process<'a> {
    child: confined::Child,
    socket: UnixStream,
    pub limits: Limits,
    /// The rules that the process has been sent, in that order.
    rules: Vec<&'a Rule>,
}

/// One object to check.
pub struct Task<'a> {
    pub rule: &'a Rule,
    pub size: u64,
    /// The most pixels that may be decoded.
    pub pixels: u64,
}

/// Why a check has no finding. The process is of no more use after either.
#[derive(Debug)]
pub enum Failure {
    /// The host could not start the process, read the object or store its canonical form.
    Host(io::Error),
    Process(Death),
}

/// Why a checking process has ended, or has to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Death {
    OutOfMemory,
    OutOfTime,
    /// The kernel or another program has killed the process.
    Killed,
    Crashed,
    Silent,
    /// The process sent a malformed frame, or a longer canonical form than the object can have.
    BadAnswer,
}

impl From<io::Error> for Failure {
    fn from(cause: io::Error) -> Self {
        Self::Host(cause)
    }
}

impl Death {
    /// The violation of the object that was being checked.
    pub fn violation(self, limits: Limits) -> String {
        match self {
            Self::OutOfMemory => {
                let memory = Size(limits.memory_bytes);
                format!("checking it takes more than the limit of {memory} of memory")
            }
            Self::OutOfTime => {
                let time = count(limits.processor_seconds, "second");
                format!("checking it takes more than the limit of {time} of processor time")
            }
            Self::Killed => "the process that checks it was killed, which happens at the memory limit of the machine or its container".to_owned(),
            Self::Crashed => "the process that checks it crashed".to_owned(),
            Self::Silent => "the process that checks it gave no answer within the limit of an hour".to_owned(),
            Self::BadAnswer => "the process that checks it gave a malformed or oversized answer".to_owned(),
        }
    }
}

impl<'a> Process<'a> {
    /// No object has been read when this fails, so a failure is never a violation.
    pub fn start(limits: Limits) -> io::Result<Self> {
        let started = Self::spawn(limits).and_then(Self::when_ready);
        started.map_err(|cause| {
            io::Error::other(format!("the checking process cannot start: {cause}"))
        })
    }

    fn spawn(limits: Limits) -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        socket.set_read_timeout(Some(MAX_SILENCE))?;
        socket.set_write_timeout(Some(MAX_SILENCE))?;
        let child = confined::spawn(PROCESS_NAME, limits, theirs)?;
        Ok(Self {
            child,
            socket,
            limits,
            rules: Vec::new(),
        })
    }

    fn when_ready(self) -> io::Result<Self> {
        let cause = match frames::receive(&self.socket, CHUNK_BYTES) {
            Ok(Frame::Message(Answer::Ready { version: VERSION })) => return Ok(self),
            Ok(Frame::Message(Answer::NotConfined(cause))) => cause,
            Ok(_) => "it is another version of s3diode, so restart this one".to_owned(),
            Err(_) => "it ended before it was ready".to_owned(),
        };
        Err(io::Error::other(cause))
    }

    /// Passes the object to the process, and the canonical form from the process to `to`.
    pub fn check(
        &mut self,
        task: &Task<'a>,
        mut from: impl Read,
        to: &mut impl Write,
    ) -> Result<Finding, Failure> {
        let rule = self.number_of(task.rule)?;
        let pixels = task.pixels;
        self.send(&Request::Check { rule, pixels })?;

        let mut room = largest_canonical_form(task.rule, task.size);
        loop {
            let received = frames::receive(&self.socket, CHUNK_BYTES);
            match received.map_err(|cause| self.failure(&cause))? {
                Frame::Message(Answer::Read) => {
                    let mut chunk = Vec::new();
                    let mut next = from.by_ref().take(CHUNK_BYTES as u64);
                    next.read_to_end(&mut chunk)?;
                    let sent = frames::send_bytes(&self.socket, &chunk);
                    sent.map_err(|cause| self.failure(&cause))?;
                }
                Frame::Bytes(bytes) if bytes.len() as u64 <= room => {
                    room -= bytes.len() as u64;
                    to.write_all(&bytes)?;
                }
                Frame::Message(Answer::Done(finding)) if is_in_bounds(&finding, task) => {
                    return Ok(finding);
                }
                _ => return Err(Failure::Process(Death::BadAnswer)),
            }
        }
    }

    /// Sends a rule the first time that it is needed, so that the process compiles each schema once.
    fn number_of(&mut self, rule: &'a Rule) -> Result<usize, Failure> {
        if let Some(number) = self.rules.iter().position(|sent| ptr::eq(*sent, rule)) {
            return Ok(number);
        }
        self.send(&Request::Rule(Box::new(rule.clone())))?;
        self.rules.push(rule);
        Ok(self.rules.len() - 1)
    }

    fn send(&mut self, request: &Request) -> Result<(), Failure> {
        let sent = frames::send_message(&self.socket, request);
        sent.map_err(|cause| self.failure(&cause))
    }

    /// What an error on the socket says about the process.
    fn failure(&mut self, cause: &io::Error) -> Failure {
        Failure::Process(match cause.kind() {
            io::ErrorKind::InvalidData => Death::BadAnswer,
            io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut => Death::Silent,
            _ => match self.child.end() {
                Some(Signal::ABORT) => Death::OutOfMemory,
                Some(Signal::XCPU) => Death::OutOfTime,
                Some(Signal::KILL | Signal::TERM) => Death::Killed,
                _ => Death::Crashed,
            },
        })
    }
}

fn is_in_bounds(finding: &Finding, task: &Task<'_>) -> bool {
    let violation = finding.violation.as_deref().unwrap_or_default();
    violation.chars().count() <= MAX_REASON_CHARS && finding.pixels <= task.pixels
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use s3diode_rules::Content;

    use super::*;

    /// Checks an object of one byte with a stand-in for the process, which has sent these frames.
    fn check_with(frames: &[u8]) -> (Result<Finding, Failure>, Vec<u8>) {
        let rule = Rule {
            content: Content::Json {
                schema: true.into(),
            },
            ..Rule::anything()
        };
        let (socket, mut theirs) = UnixStream::pair().unwrap();
        theirs.write_all(frames).unwrap();
        theirs.shutdown(std::net::Shutdown::Write).unwrap();
        let mut child = Command::new("true").spawn().unwrap();
        child.wait().unwrap();
        let child = confined::Child(child);
        let mut process = Process {
            child,
            socket,
            limits: Limits::for_object(1),
            rules: Vec::new(),
        };
        let task = Task {
            rule: &rule,
            size: 1,
            pixels: 10,
        };
        let mut canonical = Vec::new();
        let result = process.check(&task, &b"7"[..], &mut canonical);
        (result, canonical)
    }

    fn answer(canonical: &[u8], violation: Option<String>, pixels: u64) -> Vec<u8> {
        let mut frames = Vec::new();
        frames::send_bytes(&mut frames, canonical).unwrap();
        frames::send_message(&mut frames, &Answer::Done(Finding { violation, pixels })).unwrap();
        frames
    }

    #[test]
    fn only_a_whole_answer_within_its_bounds_is_a_finding() {
        let good = answer(b"7\n", None, 0);
        let (result, canonical) = check_with(&good);
        assert_eq!(result.unwrap().violation, None);
        assert_eq!(canonical, b"7\n");

        for (frames, expected) in [
            (good[..good.len() - 1].to_vec(), Death::Crashed),
            (answer(&[b'7'; 5000], None, 0), Death::BadAnswer),
            (answer(b"", Some("x".repeat(301)), 0), Death::BadAnswer),
            (answer(b"", None, 11), Death::BadAnswer),
            (vec![1, 255, 255, 255, 255], Death::BadAnswer),
            (vec![0, 1, 0, 0, 0, b'{'], Death::BadAnswer),
            (vec![2, 0, 0, 0, 0], Death::BadAnswer),
        ] {
            let (result, canonical) = check_with(&frames);
            assert!(matches!(result, Err(Failure::Process(death)) if death == expected));
            assert!(canonical.len() <= 2);
        }
    }
}
