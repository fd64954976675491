//! Carrying out a call in a conversation's turn.

use std::sync::Arc;

use s3diode_runner::conversation::Conversation;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::control::hosted::Hosted;
use crate::mcp::{Answer, Failure};

/// Dropping the result interrupts the call.
///
/// The call has a task of its own. A future that only the answer's body polled would keep the turn
/// from everyone else for as long as its caller did not read.
pub fn start_in_turn(
    hosted: Arc<Hosted>,
    call: impl FnOnce(&mut Conversation, &CancellationToken) -> Answer + Send + 'static,
) -> AbortOnDropHandle<Answer> {
    AbortOnDropHandle::new(tokio::spawn(async move {
        let answering = hosted.in_turn(move |conversation, cancel| Ok(call(conversation, cancel)));
        answering.await.map_err(Failure::of)?
    }))
}
