//! The body of a response, which is read as the client takes it.

use std::fmt;
use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body::{Frame, SizeHint};

use crate::reader::{Contents, Reader, Unreadable};
#[cfg(target_os = "linux")]
use crate::sendfile::{self, FileQueue};
use crate::staged::StagedReader;

/// How much of an object is in memory at a time, for each request.
pub(crate) const CHUNK_BYTES: usize = 256 << 10;
/// How much of an object is read before the response's head is sent.
const FIRST_CHUNK_BYTES: usize = 32 << 10;

/// A read from a stage. It gives back its reader with the bytes.
type StagedRead = Pin<Box<dyn Future<Output = (StagedReader, io::Result<Bytes>)> + Send>>;

#[derive(Default)]
pub struct Body {
    /// The bytes to send next.
    ready: Bytes,
    rest: Rest,
    /// The number of bytes in `rest`.
    rest_bytes: u64,
}

/// Where the bytes are that come after the ready ones.
#[derive(Default)]
enum Rest {
    #[default]
    Nothing,
    Disk(Contents),
    /// The connection sends the bytes from their files by itself.
    #[cfg(target_os = "linux")]
    HandedOver,
    Stage(StagedRead),
}

impl From<Bytes> for Body {
    fn from(ready: Bytes) -> Self {
        Self {
            ready,
            ..Self::default()
        }
    }
}

impl Body {
    /// Reads the first chunk now, so that an unreadable object is an S3 error and not a cut body.
    pub(crate) async fn of(mut reader: Reader) -> Result<Self, Unreadable> {
        let ready = reader.next_chunk(FIRST_CHUNK_BYTES).await?;
        let rest_bytes = reader.left();
        let rest = match reader {
            _ if rest_bytes == 0 => Rest::Nothing,
            Reader::Disk(contents) => Rest::Disk(contents),
            Reader::Stage(reader) => Rest::Stage(read_next(reader)),
        };
        Ok(Self {
            ready,
            rest,
            rest_bytes,
        })
    }

    /// Leaves the bytes that are still on disk to the connection that owns `files`.
    #[cfg(target_os = "linux")]
    pub(crate) fn hand_over(&mut self, files: &FileQueue) {
        self.rest = match std::mem::take(&mut self.rest) {
            Rest::Disk(contents) => {
                files.queue().push_back(contents);
                Rest::HandedOver
            }
            other => other,
        };
    }

    /// The next bytes for hyper, which are empty at the end of the body.
    fn poll_chunk(&mut self, context: &mut Context<'_>) -> Poll<io::Result<Bytes>> {
        if !self.ready.is_empty() {
            return Poll::Ready(Ok(std::mem::take(&mut self.ready)));
        }
        let chunk = match &mut self.rest {
            Rest::Nothing => Bytes::new(),
            Rest::Disk(contents) => contents.reader.next_chunk(CHUNK_BYTES)?.into(),
            #[cfg(target_os = "linux")]
            Rest::HandedOver => sendfile::placeholder(self.rest_bytes),
            Rest::Stage(read) => {
                let (reader, chunk) = ready!(read.as_mut().poll(context));
                *read = read_next(reader);
                chunk?
            }
        };
        self.rest_bytes -= chunk.len() as u64;
        Poll::Ready(Ok(chunk))
    }

    fn left(&self) -> u64 {
        self.ready.len() as u64 + self.rest_bytes
    }
}

fn read_next(mut reader: StagedReader) -> StagedRead {
    Box::pin(async {
        let chunk = reader.next_chunk(CHUNK_BYTES).await;
        (reader, chunk)
    })
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let chunk = ready!(self.poll_chunk(context))?;
        if chunk.is_empty() {
            return Poll::Ready(None);
        }
        Poll::Ready(Some(Ok(Frame::data(chunk))))
    }

    fn is_end_stream(&self) -> bool {
        self.left() == 0
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.left())
    }
}

impl fmt::Debug for Body {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Body({} bytes)", self.left())
    }
}
