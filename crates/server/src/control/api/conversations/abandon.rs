//! `POST /v1/runs/ID/abandon`: sealing a conversation whose caller has failed.
//!
//! The run is held as interrupted, so whoever looks at it later knows that its outputs may be
//! incomplete, and a release has to name their digest.

use http::StatusCode;

use super::caller::Caller;
use crate::control::api::extract::Run;
use crate::control::api::reply::{Reply, document};

pub async fn abandon(caller: Caller, Run(run): Run) -> Reply {
    let receipt = caller.runs().abandon(&run).await?;
    document(StatusCode::OK, "receipt", receipt)
}
