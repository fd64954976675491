//! s3diode's side of a table's process. The metadata may have taken the process over, so nothing that
//! the process sends is trusted.

use std::io;
use std::time::Duration;

use rustix::process::Signal;
use s3diode_tables::{LogEntry, MAX_READS_AT_ONCE, Query, Selected};
use s3diode_types::text::count;
use s3diode_types::{Context, Error, ErrorKind, Result, Size};
use s3diode_upstream::Remote;
use tokio::net::UnixStream;

use super::listing::TableListing;
use super::protocol::{
    Answer, MAX_ANSWER_BYTES, NAMES_AT_ONCE, PROCESS_NAME, Request, VERSION, shorten,
};
use super::reads::{Budget, fetch_group, over_limit};
use crate::confined::frames::{self, Frame};
use crate::confined::{self, Limits};

/// A process that waits uses no processor time, so only this ends it. It includes the reads from S3.
const MAX_TIME: Duration = Duration::from_secs(3600);

/// Has a new process find the snapshot, and marks the snapshot's objects in `listing`.
pub async fn run(query: Query, listing: &mut TableListing, remote: &Remote) -> Result<Selected> {
    let steps = async {
        let started = Process::start().await;
        let mut process = started.context(|| "the process that reads its metadata cannot start")?;
        process.ask(query, listing).await?;
        process.answer_until_done(listing, remote).await
    };
    match tokio::time::timeout(MAX_TIME, steps).await {
        Ok(result) => result,
        Err(_) => Err(over_limit(
            "reading its metadata takes more than the limit of an hour".into(),
        )),
    }
}

/// Dropping this kills and reaps the process.
struct Process {
    child: confined::Child,
    socket: UnixStream,
    limits: Limits,
    budget: Budget,
}

impl Process {
    async fn start() -> io::Result<Self> {
        let limits = Limits::for_table();
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        let mut process = Self {
            socket: UnixStream::from_std(ours)?,
            child: confined::spawn(PROCESS_NAME, limits, theirs)?,
            limits,
            budget: Budget::default(),
        };
        let cause = match frames::receive_async(&mut process.socket, MAX_ANSWER_BYTES).await {
            Ok(Frame::Message(Answer::Ready { version: VERSION })) => return Ok(process),
            Ok(Frame::Message(Answer::NotConfined(cause))) => cause,
            Ok(_) => "it is another version of s3diode, so restart this one".to_owned(),
            Err(_) => "it ended before it was ready".to_owned(),
        };
        Err(io::Error::other(cause))
    }

    async fn ask(&mut self, query: Query, listing: &TableListing) -> Result<()> {
        let mut log = listing.log();
        loop {
            let entries: Vec<LogEntry> = log.by_ref().take(NAMES_AT_ONCE).collect();
            if entries.is_empty() {
                return self.send(&Request::Select(query)).await;
            }
            self.send(&Request::Log(entries)).await?;
        }
    }

    async fn answer_until_done(
        &mut self,
        listing: &mut TableListing,
        remote: &Remote,
    ) -> Result<Selected> {
        loop {
            match self.receive().await? {
                Answer::Read(names) if names.len() <= MAX_READS_AT_ONCE => {
                    self.send_objects(&names, listing, remote).await?;
                }
                Answer::Keep(names) => {
                    for name in &names {
                        listing.keep(name)?;
                    }
                }
                Answer::KeepIfListed(name) => listing.keep_if_listed(&name),
                Answer::Done(Ok(selected)) => return check_selected(selected, listing),
                Answer::Done(Err(error)) => return Err(check_error(&error)),
                _ => return Err(self.failure(&frames::unexpected())),
            }
        }
    }

    /// No request is sent unless every name is in the listing.
    async fn send_objects(
        &mut self,
        names: &[String],
        listing: &TableListing,
        remote: &Remote,
    ) -> Result<()> {
        let mut objects = Vec::new();
        for name in names {
            let object = listing.get(name)?;
            self.budget.spend(object)?;
            objects.push(object);
        }
        let mut unsent = objects.as_slice();
        while !unsent.is_empty() {
            let group = fetch_group(unsent, remote).await?;
            for contents in &group.contents {
                let sent = frames::send_bytes_async(&mut self.socket, contents).await;
                sent.map_err(|cause| self.failure(&cause))?;
            }
            unsent = &unsent[group.contents.len()..];
        }
        Ok(())
    }

    async fn send(&mut self, request: &Request) -> Result<()> {
        let sent = frames::send_message_async(&mut self.socket, request).await;
        sent.map_err(|cause| self.failure(&cause))
    }

    async fn receive(&mut self) -> Result<Answer> {
        match frames::receive_async(&mut self.socket, MAX_ANSWER_BYTES).await {
            Ok(Frame::Message(answer)) => Ok(answer),
            Ok(Frame::Bytes(_)) => Err(self.failure(&frames::unexpected())),
            Err(cause) => Err(self.failure(&cause)),
        }
    }

    /// What an error on the socket says about the process.
    fn failure(&mut self, cause: &io::Error) -> Error {
        let signal = self.child.end();
        let help = "repair the table, or freeze the whole place with --in";
        if cause.kind() == io::ErrorKind::InvalidData {
            let message =
                "the process that reads its metadata gave a malformed or oversized answer";
            return Error::invalid(message).help(help);
        }
        match signal {
            Some(Signal::ABORT) => {
                let memory = Size(self.limits.memory_bytes);
                over_limit(format!("reading its metadata takes more than the limit of {memory} of memory, or nests too deeply"))
            }
            Some(Signal::XCPU) => {
                let time = count(self.limits.processor_seconds, "second");
                over_limit(format!("reading its metadata takes more than the limit of {time} of processor time"))
            }
            Some(Signal::KILL | Signal::TERM) => over_limit(
                "the process that reads its metadata was killed, which happens at the memory limit of the machine or its container".into(),
            ),
            _ => Error::invalid("the process that reads its metadata crashed").help(help),
        }
    }
}

fn check_selected(mut selected: Selected, listing: &mut TableListing) -> Result<Selected> {
    if let Some(name) = &selected.metadata_file {
        listing.keep(name)?;
    }
    selected.warning = selected.warning.as_deref().map(shorten);
    Ok(selected)
}

/// The process may give its error only a kind that is about the table.
fn check_error(error: &Error) -> Error {
    let kind = match error.kind {
        ErrorKind::NotFound | ErrorKind::Limit | ErrorKind::Unsupported => error.kind,
        _ => ErrorKind::Invalid,
    };
    Error {
        kind,
        message: shorten(&error.message),
        help: error.help.as_deref().map(shorten),
    }
}
