//! Prometheus metrics. No label names a run or an object.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use super::fleet::{Fleet, locked};

const EVENTS: [&str; 8] = [
    "created",
    "sealed",
    "expired",
    "released",
    "refused",
    "release_failed",
    "discarded",
    "freeze_failed",
];

/// By route and status: how many, and their seconds.
type Requests = BTreeMap<(&'static str, u16), (u64, f64)>;

#[derive(Debug, Default)]
pub struct Metrics {
    events: Mutex<BTreeMap<&'static str, u64>>,
    requests: Mutex<Requests>,
}

impl Metrics {
    pub fn event(&self, name: &'static str) {
        *locked(&self.events).entry(name).or_default() += 1;
    }

    pub fn request(&self, route: &'static str, status: u16, seconds: f64) {
        let mut requests = locked(&self.requests);
        let (count, sum) = requests.entry((route, status)).or_default();
        (*count, *sum) = (*count + 1, *sum + seconds);
    }
}

pub fn render(fleet: &Fleet) -> String {
    let mut text = String::new();
    let mut family = |name: &str, kind: &str, help: &str, samples: Vec<(String, f64)>| {
        let _ = writeln!(text, "# HELP {name} {help}\n# TYPE {name} {kind}");
        samples
            .iter()
            .for_each(|(rest, value)| _ = writeln!(text, "{name}{rest} {value}"));
    };
    let (one, load) = (
        |value: u64| vec![(String::new(), value as f64)],
        |count: &AtomicU64| count.load(Ordering::Relaxed),
    );
    let (counts, metrics) = (&fleet.port.counts, &fleet.metrics);
    family(
        "s3diode_ready",
        "gauge",
        "Whether new runs are taken.",
        one(fleet.readiness().is_ok().into()),
    );
    family(
        "s3diode_open_runs",
        "gauge",
        "Runs whose key works.",
        one(fleet.open_runs() as u64),
    );
    family(
        "s3diode_max_runs",
        "gauge",
        "The most runs that can be open.",
        one(fleet.max_runs as u64),
    );
    family(
        "s3diode_freezes",
        "gauge",
        "Freezes that new runs can use.",
        one(locked(&fleet.freezes).len() as u64),
    );
    let events = locked(&metrics.events).clone();
    let events = EVENTS.map(|name| {
        (
            format!("{{event=\"{name}\"}}"),
            events.get(name).copied().unwrap_or(0) as f64,
        )
    });
    family(
        "s3diode_run_events_total",
        "counter",
        "What has happened to runs.",
        events.into(),
    );
    family(
        "s3diode_data_connections",
        "gauge",
        "Open connections on the data port.",
        one(load(&counts.connections)),
    );
    let answers = (2..=5).map(|class| {
        (
            format!("{{status=\"{class}xx\"}}"),
            load(&counts.answers[class]) as f64,
        )
    });
    family(
        "s3diode_data_requests_total",
        "counter",
        "Answers on the data port.",
        answers.collect(),
    );
    let help = "Requests on the data port without a valid signature of an open run.";
    family(
        "s3diode_data_unauthenticated_total",
        "counter",
        help,
        one(load(&counts.not_authenticated)),
    );
    let requests = locked(&metrics.requests).clone().into_iter().flat_map(
        |((route, status), (count, sum))| {
            [("count", count as f64), ("sum", sum)].map(|(part, value)| {
                (
                    format!("_{part}{{route=\"{route}\",status=\"{status}\"}}"),
                    value,
                )
            })
        },
    );
    family(
        "s3diode_control_request_seconds",
        "summary",
        "Requests to the control API.",
        requests.collect(),
    );
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let resident = status.lines().find_map(|line| {
        line.strip_prefix("VmRSS:")?
            .split_whitespace()
            .next()?
            .parse::<u64>()
            .ok()
    });
    if let Some(kibibytes) = resident {
        family(
            "process_resident_memory_bytes",
            "gauge",
            "Resident memory.",
            one(kibibytes << 10),
        );
    }
    text
}
