//! A connection that sends large bodies straight from their files, with Linux's `sendfile`.
//!
//! hyper writes only from memory. So a large body gives hyper slices of a placeholder buffer that
//! is never read. The connection recognises those slices by their address, and sends the same
//! number of bytes from the file instead.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::os::fd::AsFd;
use std::pin::Pin;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::TcpStream;

use crate::locked;
use crate::reader::Contents;

/// The buffer whose slices stand for bytes of a file. Its pages are never touched, so it takes no
/// memory.
static PLACEHOLDER: LazyLock<Vec<u8>> = LazyLock::new(|| vec![0; 16 << 20]);

/// A TCP stream that sends a queued file wherever it is given a placeholder.
///
/// hyper must be set to `writev(true)`. Otherwise it may copy a placeholder, and send its zeros.
#[derive(Debug)]
pub(crate) struct SendfileStream {
    pub stream: TcpStream,
    pub files: FileQueue,
}

/// The bodies that a connection has yet to send, in the order of their responses.
#[derive(Clone, Debug, Default)]
pub(crate) struct FileQueue(Arc<Mutex<VecDeque<Contents>>>);

impl FileQueue {
    pub fn queue(&self) -> MutexGuard<'_, VecDeque<Contents>> {
        locked(&self.0)
    }
}

/// A slice that stands for the next bytes of a file, of which there are `bytes_left`.
pub(crate) fn placeholder(bytes_left: u64) -> Bytes {
    let length = bytes_left.min(PLACEHOLDER.len() as u64) as usize;
    Bytes::from_static(&PLACEHOLDER[..length])
}

fn is_placeholder(bytes: &[u8]) -> bool {
    PLACEHOLDER.as_ptr_range().contains(&bytes.as_ptr())
}

impl SendfileStream {
    /// Sends up to `max_bytes` of the first body in the queue.
    fn poll_send(&self, context: &mut Context<'_>, max_bytes: usize) -> Poll<io::Result<usize>> {
        let mut queue = self.files.queue();
        let Some(Contents { reader, .. }) = queue.front_mut() else {
            return Poll::Ready(Err(io::ErrorKind::UnexpectedEof.into()));
        };
        loop {
            ready!(self.stream.poll_write_ready(context))?;
            let sent = self.stream.try_io(Interest::WRITABLE, || {
                reader.send_to(self.stream.as_fd(), max_bytes)
            });
            if sent
                .as_ref()
                .is_err_and(|cause| cause.kind() == io::ErrorKind::WouldBlock)
            {
                continue;
            }
            queue.pop_front_if(|contents| contents.reader.left() == 0);
            return Poll::Ready(sent);
        }
    }
}

impl AsyncWrite for SendfileStream {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        // One call sends either the real bytes before the first placeholder, or else from the file.
        let first_placeholder = slices.iter().position(|slice| is_placeholder(slice));
        let (real, rest) = slices.split_at(first_placeholder.unwrap_or(slices.len()));
        match rest.first() {
            Some(first) if real.iter().all(|slice| slice.is_empty()) => {
                self.poll_send(context, first.len())
            }
            _ => Pin::new(&mut self.stream).poll_write_vectored(context, real),
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

impl AsyncRead for SendfileStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}
