//! The connection to the client over standard input and output.
//!
//! It adds two things to the MCP library's transport. The library answers each call in a task of its
//! own, so this gives each tool call a [`Turn`], which keeps the calls in the order of their arrival.
//! And it tells a client that left in good order from a client that died, whose run is held.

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

/// The largest cell fits into a message of this size, even with every character escaped.
const MAX_MESSAGE_BYTES: usize = 32 << 20;
/// How long to wait after the input has ended before asking whether the client is alive. Linux closes
/// a dead process's pipes one by one, and Ctrl-C reaches the client and s3diode at about the same time.
const PAUSE_BEFORE_LOOKING: Duration = Duration::from_millis(50);

/// Each token here is an event that happens once: cancelling the token announces the event.
pub struct Stdio {
    inner: AsyncRwTransport<RoleServer, StdioReader, StdioWriter>,
    /// Every call that has arrived so far is done. It is `None` before the first call.
    all_calls_done: Option<CancellationToken>,
    has_input_ended: bool,
    left_in_good_order: CancellationToken,
}

/// A call's position in the queue. The call is done when the last clone of its turn is dropped.
#[derive(Clone)]
pub struct Turn {
    earlier_calls_done: Option<CancellationToken>,
    _announces_done: Arc<DropGuard>,
}

impl Turn {
    /// Waits until every earlier call is done.
    pub async fn wait(&self) {
        if let Some(done) = &self.earlier_calls_done {
            done.cancelled().await;
        }
    }
}

impl Stdio {
    /// Also returns a token that is cancelled if the client leaves in good order.
    pub fn new() -> (Self, CancellationToken) {
        let (reader, writer) = stdio_pipes();
        let inner = AsyncRwTransport::new(reader, writer).with_max_line_length(MAX_MESSAGE_BYTES);
        let left_in_good_order = CancellationToken::new();
        let stdio = Self {
            inner,
            all_calls_done: None,
            has_input_ended: false,
            left_in_good_order: left_in_good_order.clone(),
        };
        (stdio, left_in_good_order)
    }

    /// Puts a call at the end of the queue.
    fn next_turn(&mut self) -> Turn {
        let this_call_done = CancellationToken::new();
        let all_calls_done = CancellationToken::new();
        let earlier_calls_done = self.all_calls_done.replace(all_calls_done.clone());
        let turn = Turn {
            earlier_calls_done: earlier_calls_done.clone(),
            _announces_done: Arc::new(this_call_done.clone().drop_guard()),
        };
        // A call to an unknown tool is done without waiting for its turn. So the next call has to
        // wait for the earlier calls as well as for this call.
        tokio::spawn(async move {
            if let Some(done) = earlier_calls_done {
                done.cancelled().await;
            }
            this_call_done.cancelled().await;
            all_calls_done.cancel();
        });
        turn
    }

    fn has_unfinished_calls(&self) -> bool {
        match &self.all_calls_done {
            Some(done) => !done.is_cancelled(),
            None => false,
        }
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

    /// Returning `None` ends the service. The library can drop this future at any `await` and call
    /// the method again, so all that has to last is in `self`.
    async fn receive(&mut self) -> Option<RxJsonRpcMessage<RoleServer>> {
        if !self.has_input_ended {
            if let Some(mut message) = self.inner.receive().await {
                if let JsonRpcMessage::Request(call) = &mut message
                    && matches!(call.request, ClientRequest::CallToolRequest(_))
                {
                    call.request.extensions_mut().insert(self.next_turn());
                }
                return Some(message);
            }
            self.has_input_ended = true;
        }
        // A client that leaves in good order closes only s3diode's input, and goes on reading until it
        // has the answers to all its calls. A client that has died has closed both pipes.
        loop {
            // This is read before the pause, so that the last answer has time to be sent.
            let was_answering = self.has_unfinished_calls();
            tokio::time::sleep(PAUSE_BEFORE_LOOKING).await;
            if !is_client_reading() {
                return None;
            }
            if !was_answering {
                self.left_in_good_order.cancel();
                return None;
            }
        }
    }

    async fn close(&mut self) -> io::Result<()> {
        self.inner.close().await
    }
}

/// Whether standard output still has a reader. A poll for no events reports only that the other end
/// is closed or has failed.
fn is_client_reading() -> bool {
    let stdout = rustix::stdio::stdout();
    let mut polled = [PollFd::from_borrowed_fd(stdout, PollFlags::empty())];
    let no_wait = Timespec::default();
    rustix::event::poll(&mut polled, Some(&no_wait)) == Ok(0)
}
