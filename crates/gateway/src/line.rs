//! A connection that sends large bodies straight from their files.
//!
//! hyper writes only from memory. So such a body gives it slices of one buffer that is never read, and the
//! connection knows those by their address and sends as many bytes of the file in their place.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::os::fd::AsFd;
use std::pin::Pin;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::TcpStream;

use crate::response::Contents;

/// Its pages are never touched, so it takes no memory.
static STAND_IN: LazyLock<Vec<u8>> = LazyLock::new(|| vec![0; 16 << 20]);

/// It needs hyper's `writev(true)`, without which hyper may copy what it is given.
#[derive(Debug)]
pub(crate) struct Line {
    pub stream: TcpStream,
    pub files: Files,
}

/// The bodies that are to be sent, in their order.
#[derive(Clone, Debug, Default)]
pub(crate) struct Files(Arc<Mutex<VecDeque<Contents>>>);

impl Files {
    pub fn queue(&self) -> MutexGuard<'_, VecDeque<Contents>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// For at most so many bytes of a file.
pub(crate) fn stand_in(most: u64) -> Bytes {
    Bytes::from_static(
        &STAND_IN[..usize::try_from(most).map_or(STAND_IN.len(), |most| most.min(STAND_IN.len()))],
    )
}

fn is_stand_in(bytes: &[u8]) -> bool {
    STAND_IN.as_ptr_range().contains(&bytes.as_ptr())
}

impl Line {
    fn poll_send(&self, context: &mut Context<'_>, most: usize) -> Poll<io::Result<usize>> {
        let mut queue = self.files.queue();
        let Some(Contents { reader, .. }) = queue.front_mut() else {
            return Poll::Ready(Err(io::ErrorKind::UnexpectedEof.into()));
        };
        loop {
            ready!(self.stream.poll_write_ready(context))?;
            match self.stream.try_io(Interest::WRITABLE, || {
                reader.send_to(self.stream.as_fd(), most)
            }) {
                Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {}
                sent => {
                    queue.pop_front_if(|contents| contents.reader.left() == 0);
                    return Poll::Ready(sent);
                }
            }
        }
    }
}

impl AsyncWrite for Line {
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
        let (plain, rest) = slices.split_at(
            slices
                .iter()
                .position(|slice| is_stand_in(slice))
                .unwrap_or(slices.len()),
        );
        match rest.first() {
            Some(first) if plain.iter().all(|slice| slice.is_empty()) => {
                self.poll_send(context, first.len())
            }
            _ => Pin::new(&mut self.stream).poll_write_vectored(context, plain),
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

impl AsyncRead for Line {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(context, buffer)
    }
}
