//! The metrics of hosted conversations. Their labels name interpreters, which only the operator chooses.

use std::time::Duration;

use prometheus_client::encoding::EncodeLabelSet;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

/// Something that happens to a conversation, beside what happens to every run.
#[derive(Clone, Copy, Debug)]
pub enum ConversationEvent {
    Started,
    StartFailed,
    /// The replica had no capacity for a new conversation.
    TurnedAway,
    Suspended,
    Resumed,
    ResumeFailed,
    IdleTimeout,
    Lifetime,
    SandboxDied,
    EndFailed,
}

impl ConversationEvent {
    const ALL: [Self; 10] = [
        Self::Started,
        Self::StartFailed,
        Self::TurnedAway,
        Self::Suspended,
        Self::Resumed,
        Self::ResumeFailed,
        Self::IdleTimeout,
        Self::Lifetime,
        Self::SandboxDied,
        Self::EndFailed,
    ];

    /// The value of the `event` label.
    fn name(self) -> &'static str {
        match self {
            Self::Started => "started",
            Self::StartFailed => "start_failed",
            Self::TurnedAway => "turned_away",
            Self::Suspended => "suspended",
            Self::Resumed => "resumed",
            Self::ResumeFailed => "resume_failed",
            Self::IdleTimeout => "idle_timeout",
            Self::Lifetime => "lifetime",
            Self::SandboxDied => "sandbox_died",
            Self::EndFailed => "end_failed",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct InterpreterLabels {
    interpreter: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct EventLabels {
    interpreter: String,
    event: &'static str,
}

#[derive(Debug)]
pub struct ConversationMetrics {
    open: Family<InterpreterLabels, Gauge>,
    events: Family<EventLabels, Counter>,
    start_seconds: Histogram,
    max_open: Gauge,
    memory_bytes: Gauge,
}

impl ConversationMetrics {
    pub(super) fn new(start_seconds: Histogram) -> Self {
        Self {
            open: Family::default(),
            events: Family::default(),
            start_seconds,
            max_open: Gauge::default(),
            memory_bytes: Gauge::default(),
        }
    }

    /// Shows every event of an interpreter from the start, or else a rate would miss its first occurrence.
    pub fn add_interpreter(&self, interpreter: &str) {
        self.set_open(interpreter, 0);
        for event in ConversationEvent::ALL {
            self.add(interpreter, event, 0);
        }
    }

    pub fn set_capacity(&self, max_open: usize, memory_bytes: u64) {
        self.max_open.set(max_open.try_into().unwrap_or(i64::MAX));
        self.memory_bytes
            .set(memory_bytes.try_into().unwrap_or(i64::MAX));
    }

    pub fn set_open(&self, interpreter: &str, open: usize) {
        let labels = InterpreterLabels {
            interpreter: interpreter.to_owned(),
        };
        self.open.get_or_create(&labels).set(open as i64);
    }

    pub fn count(&self, interpreter: &str, event: ConversationEvent) {
        self.add(interpreter, event, 1);
    }

    fn add(&self, interpreter: &str, event: ConversationEvent, times: u64) {
        let labels = EventLabels {
            interpreter: interpreter.to_owned(),
            event: event.name(),
        };
        self.events.get_or_create(&labels).inc_by(times);
    }

    pub fn observe_start(&self, time: Duration) {
        self.start_seconds.observe(time.as_secs_f64());
    }

    pub(super) fn register(&self, registry: &mut Registry) {
        registry.register(
            "conversations",
            "Hosted conversations that are open or starting",
            self.open.clone(),
        );
        registry.register(
            "max_conversations",
            "The most conversations that can be open",
            self.max_open.clone(),
        );
        registry.register(
            "conversation_memory_bytes",
            "The memory of which each conversation reserves a share",
            self.memory_bytes.clone(),
        );
        registry.register(
            "conversation_events",
            "What has happened to hosted conversations",
            self.events.clone(),
        );
        registry.register(
            "conversation_start_seconds",
            "The time to start a conversation, its freeze included",
            self.start_seconds.clone(),
        );
    }
}
