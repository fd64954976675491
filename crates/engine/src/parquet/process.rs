//! s3diode's side of a Parquet process. The file may have taken the process over, so nothing that
//! the process sends is trusted.

use std::io;
use std::time::Duration;

use rustix::process::Signal;
use s3diode_tables::{FileEnds, ParquetRows};
use s3diode_types::text::count;
use s3diode_types::{Context, Error, Result, Size, Span};
use s3diode_upstream::{CancellationToken, interrupted};
use tokio::net::UnixStream;

use super::protocol::{Answer, MAX_ANSWER_BYTES, PROCESS_NAME, Request, VERSION};
use crate::confined::frames::{self, Frame};
use crate::confined::{self, Limits};
use crate::engine::Engine;

/// A reviewer is waiting, so the process gets less time than the check of a typed output.
const MAX_PROCESSOR_SECONDS: u64 = 10;
/// A process that waits uses no processor time, so only this ends it.
const MAX_TIME: Duration = Duration::from_secs(60);

impl Engine {
    /// The first rows of a Parquet file. The rows and the error's message are hostile text.
    pub fn first_parquet_rows(
        &self,
        file: &FileEnds,
        stop: &CancellationToken,
    ) -> Result<ParquetRows> {
        let rows = self.block_on(stop.run_until_cancelled(async {
            let mut process = Process::start().context(|| "its reader cannot start")?;
            let Ok(answer) = tokio::time::timeout(MAX_TIME, process.ask(file)).await else {
                return Err(over_limit(&Span(MAX_TIME).to_string()));
            };
            match answer {
                Ok(Answer::Rows(rows)) if rows.is_within_limits() => Ok(rows),
                Ok(Answer::Failed(cause)) => Err(Error::invalid(format!("{cause:.300}"))),
                Ok(_) | Err(_) => Err(process.failure()),
            }
        }));
        rows.unwrap_or_else(|| Err(interrupted()))
    }
}

/// Dropping this kills and reaps the process.
struct Process {
    child: confined::Child,
    socket: UnixStream,
    limits: Limits,
}

impl Process {
    fn start() -> io::Result<Self> {
        let mut limits = Limits::for_object(0);
        limits.processor_seconds = limits.processor_seconds.min(MAX_PROCESSOR_SECONDS);
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        Ok(Self {
            socket: UnixStream::from_std(ours)?,
            child: confined::spawn(PROCESS_NAME, limits, theirs)?,
            limits,
        })
    }

    /// No byte of the file is sent before the process has confined itself.
    async fn ask(&mut self, file: &FileEnds) -> io::Result<Answer> {
        match self.receive().await? {
            Answer::Ready { version: VERSION } => {}
            Answer::Ready { .. } => {
                let cause = "s3diode has been upgraded, so restart it";
                return Ok(Answer::Failed(cause.to_owned()));
            }
            failure => return Ok(failure),
        }
        let request = Request { bytes: file.bytes };
        frames::send_message_async(&mut self.socket, &request).await?;
        frames::send_bytes_async(&mut self.socket, &file.start).await?;
        frames::send_bytes_async(&mut self.socket, &file.end).await?;
        self.receive().await
    }

    async fn receive(&mut self) -> io::Result<Answer> {
        match frames::receive_async(&mut self.socket, MAX_ANSWER_BYTES).await? {
            Frame::Message(answer) => Ok(answer),
            Frame::Bytes(_) => Err(frames::unexpected()),
        }
    }

    /// Why the process has given no proper answer.
    fn failure(&mut self) -> Error {
        match self.child.end() {
            Some(Signal::ABORT) => {
                over_limit(&format!("{} of memory", Size(self.limits.memory_bytes)))
            }
            Some(Signal::XCPU) => {
                let time = count(self.limits.processor_seconds, "second");
                over_limit(&format!("{time} of processor time"))
            }
            _ => Error::invalid("it has crashed the process that reads it"),
        }
    }
}

fn over_limit(limit: &str) -> Error {
    Error::limit(format!("reading it takes more than the limit of {limit}"))
}
