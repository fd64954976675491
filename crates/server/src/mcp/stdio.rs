//! The connection to the client over standard input and output.
//!
//! The MCP library answers each call in a task of its own, so this transport gives each tool call and
//! each transfer a [`Turn`], which keeps them in the order of their arrival. It also tells a client that
//! left in good order from a client that died or a connection that failed, whose run is held.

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
use tokio::io::Empty;
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::lines::{Line, Lines};
use super::message::{self, Received};

/// How long to wait after the input has ended before asking whether the client is alive. Linux closes
/// a dead process's pipes one by one, and Ctrl-C reaches the client and s3diode at about the same time.
const PAUSE_BEFORE_LOOKING: Duration = Duration::from_millis(50);

/// Each token here is an event that happens once: cancelling the token announces the event.
pub struct Stdio {
    input: Lines<StdioReader>,
    /// The library's transport only writes. Its reader would report an error as the input's end.
    output: AsyncRwTransport<RoleServer, Empty, StdioWriter>,
    /// The task that is sending the answer to a malformed message.
    refusal: Option<JoinHandle<io::Result<()>>>,
    /// Every call that has arrived so far is done. It is `None` before the first call.
    all_calls_done: Option<CancellationToken>,
    has_input_ended: bool,
    /// A part of the input may be lost, so the client may have meant to do more.
    is_broken: bool,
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
        let left_in_good_order = CancellationToken::new();
        let stdio = Self {
            input: Lines::new(reader),
            output: AsyncRwTransport::new(tokio::io::empty(), writer),
            refusal: None,
            all_calls_done: None,
            has_input_ended: false,
            is_broken: false,
            left_in_good_order: left_in_good_order.clone(),
        };
        (stdio, left_in_good_order)
    }

    /// Reads up to the next message, and answers the malformed lines before it. Returns `None` at
    /// the end of the input.
    async fn next_message(&mut self) -> io::Result<Option<RxJsonRpcMessage<RoleServer>>> {
        loop {
            // Waiting here keeps answers from piling up for a client that does not read them.
            if let Some(refusal) = &mut self.refusal {
                let sent = refusal.await;
                self.refusal = None;
                sent??;
            }
            let Some(line) = self.input.next().await? else {
                return Ok(None);
            };
            if matches!(line, Line::Unfinished(_)) {
                self.is_broken = true;
            }
            match message::parse(&line) {
                Received::Message(message) => return Ok(Some(*message)),
                Received::Refused(answer) => {
                    self.refusal = Some(tokio::spawn(self.output.send(*answer)));
                }
                Received::Ignored => {}
            }
        }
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
        self.output.send(item)
    }

    /// Returning `None` ends the service. The library can drop this future at any `await` and call
    /// the method again, so all that has to last is in `self`.
    async fn receive(&mut self) -> Option<RxJsonRpcMessage<RoleServer>> {
        if !self.has_input_ended {
            match self.next_message().await {
                Ok(Some(mut message)) => {
                    if let JsonRpcMessage::Request(call) = &mut message
                        && matches!(
                            call.request,
                            ClientRequest::CallToolRequest(_) | ClientRequest::CustomRequest(_)
                        )
                    {
                        call.request.extensions_mut().insert(self.next_turn());
                    }
                    return Some(message);
                }
                Ok(None) => {}
                Err(cause) => {
                    tracing::warn!("the connection to the MCP client failed: {cause}");
                    self.is_broken = true;
                }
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
                if !self.is_broken {
                    self.left_in_good_order.cancel();
                }
                return None;
            }
        }
    }

    async fn close(&mut self) -> io::Result<()> {
        self.output.close().await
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
