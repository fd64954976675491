//! The lists of runs, of which the first is the queue of held runs.

use askama::Template;
use axum::response::Response;
use http::StatusCode;
use s3diode_engine::{Record, State};
use s3diode_types::Result;
use s3diode_types::text::inert;

use super::navigation::{Pager, Tab, paged};
use super::visit::{Frame, Visit};
use super::wording::{self, Problem, Standing, counted, number};
use crate::control::console::params::with_query;
use crate::control::console::reply;

const RUNS_PER_PAGE: usize = 25;
/// Counting warnings reads a run's whole receipt, so the queue does not count those of a larger run.
const MAX_OUTPUTS_TO_COUNT: u64 = 2000;
const MAX_UNREADABLE_SHOWN: usize = 5;
const MAX_COMMAND_CHARS: usize = 120;

/// One of the lists. The first is the default.
struct List {
    /// The value of the parameter `state`.
    name: &'static str,
    label: &'static str,
    states: &'static [State],
}

const LISTS: [List; 4] = [
    List {
        name: "held",
        label: "Held",
        states: &[State::Held],
    },
    List {
        name: "running",
        label: "Running",
        states: &[State::Running, State::Releasing],
    },
    List {
        name: "released",
        label: "Released",
        states: &[State::Released],
    },
    List {
        name: "discarded",
        label: "Discarded",
        states: &[State::Discarded],
    },
];

#[derive(Template)]
#[template(path = "console/queue.html")]
struct Page<'a> {
    frame: &'a Frame,
    list: &'a List,
    tabs: Vec<Tab>,
    rows: Vec<Row>,
    pager: Pager,
    unreadable_runs: usize,
    first_unreadable: Vec<Problem>,
}

struct Row {
    id: String,
    standing: Standing,
    kind: String,
    command: String,
    totals: String,
    age: String,
    /// Each has a tone and a text.
    badges: Vec<(&'static str, String)>,
}

pub fn page(visit: &Visit) -> Result<Response> {
    let records = visit.reviewer.records()?;
    let asked = visit.params.text("state");
    let found = LISTS.iter().find(|list| list.name == asked);
    let list = found.unwrap_or(&LISTS[0]);
    let base = &visit.frame.base;

    let mut tabs = Vec::new();
    for other in &LISTS {
        tabs.push(Tab {
            label: other.label,
            href: with_query(base, &[("state", other.name)]),
            count: number(other.newest_first(&records.readable).len()),
            is_current: other.name == list.name,
        });
    }
    let listed = list.newest_first(&records.readable);
    let href = |page: &str| with_query(base, &[("state", list.name), ("page", page)]);
    let (shown, pager) = paged(&listed, RUNS_PER_PAGE, &visit.params, href);
    let first_unreadable = records.unreadable.iter().take(MAX_UNREADABLE_SHOWN);
    let page = Page {
        frame: &visit.frame,
        list,
        tabs,
        rows: shown.iter().map(|record| row(visit, record)).collect(),
        pager,
        unreadable_runs: records.unreadable.len(),
        first_unreadable: first_unreadable.map(Problem::of).collect(),
    };
    reply::page(StatusCode::OK, &page)
}

impl List {
    /// `records` has the oldest run first.
    fn newest_first<'a>(&self, records: &'a [Record]) -> Vec<&'a Record> {
        let mut listed = Vec::new();
        for record in records.iter().rev() {
            if self.states.contains(&record.state()) {
                listed.push(record);
            }
        }
        listed
    }
}

fn row(visit: &Visit, record: &Record) -> Row {
    let mut command = inert(&wording::command(record));
    if let Some((end, _)) = command.char_indices().nth(MAX_COMMAND_CHARS) {
        command.replace_range(end.., "…");
    }
    let outbox = &record.outbox;
    let mut badges = Vec::new();
    if outbox.refused > 0 {
        badges.push(("bad", format!("{} refused", number(outbox.refused))));
    }
    if record.state() == State::Held {
        match count_warnings(visit, record) {
            Some(0) => {}
            Some(warnings) => badges.push(("warn", counted(warnings, "warning"))),
            None => badges.push(("plain", "open it for its warnings".to_owned())),
        }
    }
    let denied = record.denied_requests.count;
    if denied > 0 {
        badges.push(("warn", counted(denied, "denied request")));
    }
    if record.state() != State::Released && outbox.released + outbox.deleted > 0 {
        badges.push(("good", "partly released".to_owned()));
    }
    Row {
        id: record.run.to_string(),
        standing: Standing::of(record),
        kind: wording::kind(record),
        command,
        totals: wording::totals(record),
        age: wording::age(record),
        badges,
    }
}

/// `None` if the run is too large, or cannot be read now.
fn count_warnings(visit: &Visit, record: &Record) -> Option<usize> {
    if record.outbox.objects + record.outbox.deletes > MAX_OUTPUTS_TO_COUNT {
        return None;
    }
    visit.reviewer.count_warnings(record).ok()
}
