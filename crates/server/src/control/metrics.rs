//! The server's Prometheus metrics. No label names a run or an object.
//!
//! The code in a sandbox can move these numbers: it chooses how many requests it sends, and what it
//! writes decides how long a seal takes. They need no token, so the operator has to keep sandboxes
//! and outsiders from the control port.

#[cfg(target_os = "linux")]
pub mod conversations;

use std::sync::atomic::Ordering;
use std::time::Duration;

use prometheus_client::encoding::{EncodeLabelSet, prometheus_text};
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;
use s3diode_engine::served::Counts;
use s3diode_types::{Error, Result};

/// The media type of what [`Metrics::render`] returns.
pub const CONTENT_TYPE: &str = prometheus_text::CONTENT_TYPE;

/// The upper bounds of every histogram's buckets, in seconds. A request can include a freeze or a
/// release, and so can take as long as they do.
const BUCKETS: [f64; 14] = [
    0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0, 60.0, 300.0, 900.0, 3600.0,
];

/// Something that happens to a run.
#[derive(Clone, Copy, Debug)]
pub enum RunEvent {
    Created,
    Sealed,
    Expired,
    Released,
    Refused,
    ReleaseFailed,
    Discarded,
    FreezeFailed,
}

impl RunEvent {
    const ALL: [Self; 8] = [
        Self::Created,
        Self::Sealed,
        Self::Expired,
        Self::Released,
        Self::Refused,
        Self::ReleaseFailed,
        Self::Discarded,
        Self::FreezeFailed,
    ];

    /// The value of the `event` label.
    pub fn name(self) -> &'static str {
        match self {
            Self::Created => "created",
            Self::Sealed => "sealed",
            Self::Expired => "expired",
            Self::Released => "released",
            Self::Refused => "refused",
            Self::ReleaseFailed => "release_failed",
            Self::Discarded => "discarded",
            Self::FreezeFailed => "freeze_failed",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct EventLabels {
    event: &'static str,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct ControlRequestLabels {
    route: &'static str,
    status: u16,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct DataRequestLabels {
    /// The class of the status, such as `2xx`.
    status: String,
}

/// The counters and histograms that the server adds to as it works.
#[derive(Debug)]
pub struct Metrics {
    run_events: Family<EventLabels, Counter>,
    control_request_seconds: Family<ControlRequestLabels, Histogram>,
    freeze_seconds: Histogram,
    seal_seconds: Histogram,
    release_seconds: Histogram,
    #[cfg(target_os = "linux")]
    pub conversations: conversations::ConversationMetrics,
}

/// The state of the fleet at the moment of a scrape.
#[derive(Debug)]
pub struct Gauges {
    pub is_ready: bool,
    pub open_runs: usize,
    pub max_runs: usize,
    pub freezes: usize,
}

impl Metrics {
    pub fn new() -> Self {
        // Every event is shown from the start, or else a rate would miss its first occurrence.
        let run_events = Family::<EventLabels, Counter>::default();
        for event in RunEvent::ALL.map(RunEvent::name) {
            run_events.get_or_create(&EventLabels { event }).inc_by(0);
        }
        Self {
            run_events,
            control_request_seconds: Family::new_with_constructor(new_histogram),
            freeze_seconds: new_histogram(),
            seal_seconds: new_histogram(),
            release_seconds: new_histogram(),
            #[cfg(target_os = "linux")]
            conversations: conversations::ConversationMetrics::new(new_histogram()),
        }
    }

    pub fn count(&self, event: RunEvent) {
        let labels = EventLabels {
            event: event.name(),
        };
        self.run_events.get_or_create(&labels).inc();
    }

    pub fn observe_request(&self, route: &'static str, status: u16, time: Duration) {
        let labels = ControlRequestLabels { route, status };
        let histogram = self.control_request_seconds.get_or_create(&labels);
        histogram.observe(time.as_secs_f64());
    }

    pub fn observe_freeze(&self, time: Duration) {
        self.freeze_seconds.observe(time.as_secs_f64());
    }

    pub fn observe_seal(&self, time: Duration) {
        self.seal_seconds.observe(time.as_secs_f64());
    }

    pub fn observe_release(&self, time: Duration) {
        self.release_seconds.observe(time.as_secs_f64());
    }

    /// Every metric, in Prometheus's text format.
    pub fn render(&self, gauges: &Gauges, data_port: &Counts) -> Result<String> {
        // The fleet and the gateway keep numbers of their own, so each scrape has a new registry.
        let mut registry = Registry::default();
        let own = registry.sub_registry_with_prefix("s3diode");
        register_gauges(own, gauges);
        register_data_port(own, data_port);
        self.register(own);
        #[cfg(target_os = "linux")]
        self.conversations.register(own);
        if let Some(bytes) = resident_bytes() {
            let gauge = ConstGauge::new(bytes);
            registry.register("process_resident_memory_bytes", "Resident memory", gauge);
        }
        let mut text = String::new();
        prometheus_text::encode(&mut text, &registry).map_err(Error::bug)?;
        Ok(text)
    }

    /// The clone of a metric shares its numbers. The registry adds `_total` to a counter's name.
    fn register(&self, registry: &mut Registry) {
        registry.register(
            "run_events",
            "What has happened to runs",
            self.run_events.clone(),
        );
        registry.register(
            "control_request_seconds",
            "The time to answer a request to the control API",
            self.control_request_seconds.clone(),
        );
        registry.register(
            "freeze_seconds",
            "The time to freeze inputs",
            self.freeze_seconds.clone(),
        );
        registry.register(
            "seal_seconds",
            "The time to seal a run and check its rules",
            self.seal_seconds.clone(),
        );
        registry.register(
            "release_seconds",
            "The time of an attempt to release a sealed run",
            self.release_seconds.clone(),
        );
    }
}

fn new_histogram() -> Histogram {
    Histogram::new(BUCKETS)
}

fn register_gauges(registry: &mut Registry, gauges: &Gauges) {
    registry.register(
        "ready",
        "Whether new runs are taken",
        ConstGauge::new(u64::from(gauges.is_ready)),
    );
    registry.register(
        "open_runs",
        "Runs whose key works",
        ConstGauge::new(gauges.open_runs),
    );
    registry.register(
        "max_runs",
        "The most runs that can be open",
        ConstGauge::new(gauges.max_runs),
    );
    registry.register(
        "freezes",
        "Freezes that new runs can use",
        ConstGauge::new(gauges.freezes),
    );
}

fn register_data_port(registry: &mut Registry, counts: &Counts) {
    registry.register(
        "data_connections",
        "Open connections on the data port",
        ConstGauge::new(counts.connections.load(Ordering::Relaxed)),
    );
    let requests = Family::<DataRequestLabels, Counter>::default();
    for class in 2..=5 {
        let labels = DataRequestLabels {
            status: format!("{class}xx"),
        };
        let answers = counts.answers[class].load(Ordering::Relaxed);
        requests.get_or_create(&labels).inc_by(answers);
    }
    registry.register("data_requests", "Answers on the data port", requests);
    registry.register(
        "data_unauthenticated",
        "Requests on the data port without a valid signature of an open run",
        ConstCounter::new(counts.not_authenticated.load(Ordering::Relaxed)),
    );
}

/// The size of this process's resident set, or `None` on a system without `/proc`, such as macOS.
fn resident_bytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let value = status
        .lines()
        .find_map(|line| line.strip_prefix("VmRSS:"))?;
    let kibibytes: u64 = value.split_whitespace().next()?.parse().ok()?;
    Some(kibibytes << 10)
}
