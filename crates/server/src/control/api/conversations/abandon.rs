//! `POST /v1/runs/ID/abandon`: sealing a conversation whose caller has failed.
//!
//! The run is held as interrupted, so whoever looks at it later knows that its outputs may be
//! incomplete, and a release has to name their digest.

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use s3diode_types::ErrorKind;
use tokio::time::timeout;

use super::caller::Caller;
use crate::control::api::extract::Run;
use crate::control::api::reply::{Reply, document};
use crate::control::hosted::Hosted;

/// How long the seal waits for the mark. A longer wait means that a command is running. The seal
/// then interrupts that command, which has the same effect.
const MARK_TIME: Duration = Duration::from_secs(1);

pub async fn abandon(caller: Caller, Run(run): Run) -> Reply {
    match caller.conversation(&run).await {
        Ok(hosted) => mark_as_unfinished(hosted).await,
        // The tenant sees the run, which has already ended. It keeps the reason that it has.
        Err(error) if error.kind == ErrorKind::Gone => {}
        Err(error) => return Err(error.into()),
    }
    let receipt = caller.runs().seal(&run).await?;
    document(StatusCode::OK, "receipt", receipt)
}

async fn mark_as_unfinished(hosted: Arc<Hosted>) {
    let marking = tokio::spawn(async move {
        let marking = hosted.in_turn(|conversation, _| {
            conversation.mark_as_unfinished();
            Ok(())
        });
        marking.await
    });
    // After the timeout, the task keeps its place in the queue, ahead of the seal.
    let _ = timeout(MARK_TIME, marking).await;
}
