//! The line to the client: it keeps calls in order, and tells a client that leaves from one that died.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use rmcp::RoleServer;
use rmcp::model::{ClientRequest, GetExtensions, JsonRpcMessage};
use rmcp::service::{RxJsonRpcMessage, TxJsonRpcMessage};
use rmcp::transport::Transport;
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::transport::io::{StdioReader, StdioWriter, stdio_pipes};
use rustix::event::{PollFd, PollFlags, Timespec};
use tokio_util::sync::{CancellationToken, DropGuard};

/// The largest cell fits, with every character escaped.
const MAX_MESSAGE_BYTES: usize = 32 << 20;
/// The kernel closes a dead process's pipes one by one, and Ctrl-C reaches both sides at once.
const LAST_LOOK: Duration = Duration::from_millis(50);

pub struct Stdio {
    inner: AsyncRwTransport<RoleServer, StdioReader, StdioWriter>,
    /// Cancelled once every call so far is done.
    latest: Option<CancellationToken>,
    has_ended: bool,
    is_orderly: CancellationToken,
}

/// A call's place in the queue. The next call starts when this is dropped.
#[derive(Clone)]
pub struct Turn {
    before: Option<CancellationToken>,
    _done: Arc<DropGuard>,
}

impl Turn {
    pub async fn wait(&self) {
        if let Some(before) = &self.before {
            before.cancelled().await;
        }
    }
}

impl Stdio {
    /// The token is cancelled if the client closes its stream in good order.
    pub fn new() -> (Self, CancellationToken) {
        let ((from, to), is_orderly) = (stdio_pipes(), CancellationToken::new());
        let inner = AsyncRwTransport::new(from, to).with_max_line_length(MAX_MESSAGE_BYTES);
        (
            Self {
                inner,
                latest: None,
                has_ended: false,
                is_orderly: is_orderly.clone(),
            },
            is_orderly,
        )
    }
}

impl Transport<RoleServer> for Stdio {
    type Error = io::Error;

    fn send(
        &mut self,
        item: TxJsonRpcMessage<RoleServer>,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        self.inner.send(item)
    }

    /// This future can be dropped and made again at any point.
    async fn receive(&mut self) -> Option<RxJsonRpcMessage<RoleServer>> {
        if !self.has_ended {
            let mut message = self.inner.receive().await;
            if let Some(JsonRpcMessage::Request(one)) = &mut message
                && matches!(one.request, ClientRequest::CallToolRequest(_))
            {
                let (done, all_done) = (CancellationToken::new(), CancellationToken::new());
                let before = self.latest.replace(all_done.clone());
                // A call that is refused ends out of turn.
                let both = [before.clone(), Some(done.clone())];
                tokio::spawn(async move {
                    for one in both.iter().flatten() {
                        one.cancelled().await;
                    }
                    all_done.cancel();
                });
                one.request.extensions_mut().insert(Turn {
                    before,
                    _done: Arc::new(done.drop_guard()),
                });
            }
            if message.is_some() {
                return message;
            }
            self.has_ended = true;
        }
        // A client that leaves in good order still listens, and gets the answers that it is owed.
        loop {
            let is_done = self
                .latest
                .as_ref()
                .is_none_or(CancellationToken::is_cancelled);
            tokio::time::sleep(LAST_LOOK).await;
            if !is_anyone_listening() {
                return None;
            } else if is_done {
                self.is_orderly.cancel();
                return None;
            }
        }
    }

    async fn close(&mut self) -> io::Result<()> {
        self.inner.close().await
    }
}

fn is_anyone_listening() -> bool {
    let mut polled = [PollFd::from_borrowed_fd(
        rustix::stdio::stdout(),
        PollFlags::empty(),
    )];
    rustix::event::poll(&mut polled, Some(&Timespec::default())) == Ok(0)
}
