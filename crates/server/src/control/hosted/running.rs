//! One hosted conversation, whose requests take turns.

use std::sync::{Arc, Mutex};

use s3diode_engine::{Revocation, View};
use s3diode_runner::conversation::{Conversation, Farewell};
use s3diode_types::{Error, ErrorKind, Result, RunId};
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::sync::CancellationToken;

use super::Interpreter;
use crate::control::locked::locked;

#[derive(Debug)]
pub struct Hosted {
    pub id: RunId,
    pub interpreter: Arc<Interpreter>,
    /// It is `None` once the conversation has ended.
    conversation: Arc<tokio::sync::Mutex<Option<Conversation>>>,
    view: Mutex<View>,
    /// Cancelled when the conversation begins to end.
    pub ending: CancellationToken,
    _permit: OwnedSemaphorePermit,
}

/// A stand-in for the hosted part's type.
#[derive(Debug)]
pub struct Busy;

impl Hosted {
    pub fn keep_busy(self: &Arc<Self>) -> Result<Busy> {
        Ok(Busy)
    }

    pub(super) fn new(
        conversation: Conversation,
        interpreter: Arc<Interpreter>,
        permit: OwnedSemaphorePermit,
    ) -> Self {
        Self {
            id: conversation.id().clone(),
            interpreter,
            view: Mutex::new(conversation.view()),
            conversation: Arc::new(Some(conversation).into()),
            ending: CancellationToken::new(),
            _permit: permit,
        }
    }

    pub(super) fn view(&self) -> View {
        locked(&self.view).clone()
    }

    /// Waits for the earlier requests, and then runs `work` on a thread that may block. `work` gets
    /// a token that is cancelled if this future is dropped, or if the conversation ends.
    pub async fn in_turn<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&mut Conversation, &CancellationToken) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let mut turn = self.conversation.clone().lock_owned().await;
        let cancel = self.ending.child_token();
        let _cancels_if_dropped = cancel.clone().drop_guard();
        let hosted = self.clone();
        let working = tokio::task::spawn_blocking(move || {
            let Some(conversation) = turn.as_mut() else {
                return Err(has_ended(&hosted.id));
            };
            let result = work(conversation, &cancel);
            *locked(&hosted.view) = conversation.view();
            result
        });
        working.await.map_err(Error::bug)?
    }

    /// Interrupts the command that is running, kills the sandbox, and holds the run.
    pub(super) async fn end(&self, revocation: Revocation) -> Result<()> {
        self.ending.cancel();
        let Some(conversation) = self.conversation.lock().await.take() else {
            return Ok(());
        };
        let farewell = match revocation {
            Revocation::Asked => Farewell::InGoodOrder,
            Revocation::Expired | Revocation::ServerStopped => Farewell::Interrupted,
        };
        // A conversation that has a name is never due, so only a caller's request releases it.
        let ending = tokio::task::spawn_blocking(move || drop(conversation.end(farewell)));
        ending.await.map_err(Error::bug)
    }
}

pub(super) fn has_ended(id: &RunId) -> Error {
    Error::of_kind(ErrorKind::Gone, format!("run {id} runs no more code"))
        .help("its outputs are kept; start another conversation")
}
