//! The log lines and the metrics of one interpreter's conversations.
//!
//! An error's message can quote a name that the code chose. So once code has run, only the kind of an
//! error is logged.

use std::sync::Arc;
use std::time::Duration;

use s3diode_engine::{HostedEnd, Inputs, StagePolicy};
use s3diode_types::{Error, ErrorKind, RunId};
use serde_json::json;
use tracing::{info, warn};

use crate::control::metrics::conversations::ConversationEvent;
use crate::control::metrics::{Metrics, RunEvent};

#[derive(Clone, Debug)]
pub struct Report {
    pub interpreter: String,
    pub metrics: Arc<Metrics>,
}

impl Report {
    pub fn froze(&self, inputs: &Inputs, time: Duration) {
        self.metrics.observe_freeze(time);
        info!(interpreter = self.interpreter, inputs.json = %json!(inputs), "freeze created");
        if let Some(stage) = &inputs.stage
            && let StagePolicy::Unknown = stage.policy
        {
            warn!(stage = %stage.url, "cannot tell whether the stage is private");
        }
    }

    pub fn freeze_failed(&self) {
        self.metrics.count(RunEvent::FreezeFailed);
    }

    pub fn started(&self, run: &RunId, time: Duration) {
        self.count(ConversationEvent::Started);
        self.metrics.conversations.observe_start(time);
        self.metrics.count(RunEvent::Created);
        info!(%run, interpreter = self.interpreter, "run created");
    }

    pub fn not_started(&self, error: &Error) {
        if error.kind == ErrorKind::Busy {
            self.count(ConversationEvent::TurnedAway);
            return;
        }
        self.count(ConversationEvent::StartFailed);
        let error = &error.message;
        warn!(
            interpreter = self.interpreter,
            error, "a conversation could not start"
        );
    }

    pub fn suspended(&self, run: &RunId) {
        self.count(ConversationEvent::Suspended);
        info!(%run, interpreter = self.interpreter, "conversation suspended");
    }

    pub fn resumed(&self, run: &RunId) {
        self.count(ConversationEvent::Resumed);
        info!(%run, interpreter = self.interpreter, "conversation resumed");
    }

    pub fn not_resumed(&self, run: &RunId, error: &Error) {
        self.count(ConversationEvent::ResumeFailed);
        let code = json!(error.kind);
        warn!(%run, interpreter = self.interpreter, code.json = %code, "a conversation could not resume");
    }

    pub fn sealed(&self, run: &RunId, end: HostedEnd) {
        let (of_run, of_conversation) = match end {
            HostedEnd::Asked | HostedEnd::Abandoned => (RunEvent::Sealed, None),
            HostedEnd::IdleTimeout => (RunEvent::Expired, Some(ConversationEvent::IdleTimeout)),
            HostedEnd::Lifetime => (RunEvent::Expired, Some(ConversationEvent::Lifetime)),
            HostedEnd::SandboxDied => (RunEvent::Sealed, Some(ConversationEvent::SandboxDied)),
        };
        self.metrics.count(of_run);
        if let Some(event) = of_conversation {
            self.count(event);
        }
        let ended = end.as_str();
        info!(%run, interpreter = self.interpreter, ended, "run {}", of_run.name());
    }

    pub fn discarded(&self, run: &RunId) {
        self.metrics.count(RunEvent::Discarded);
        info!(%run, interpreter = self.interpreter, "run discarded");
    }

    pub fn not_ended(&self, run: &RunId, error: &Error) {
        self.count(ConversationEvent::EndFailed);
        let code = json!(error.kind);
        warn!(%run, code.json = %code, "a run could not be sealed; the next request for it tries again");
    }

    fn count(&self, event: ConversationEvent) {
        self.metrics.conversations.count(&self.interpreter, event);
    }
}
