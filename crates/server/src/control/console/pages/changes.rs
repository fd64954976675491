//! A run's first page: what its release would add, replace and delete.

use askama::Template;
use axum::response::Response;
use http::StatusCode;
use s3diode_types::Result;

use super::entries::{CATEGORIES, Entry, Filter, entries};
use super::navigation::{Pager, Tab, paged};
use super::run::{Heading, ShownRun};
use super::visit::{Frame, Visit};
use super::wording::number;
use crate::control::console::reply;

const CHANGES_PER_PAGE: usize = 100;

#[derive(Template)]
#[template(path = "console/changes.html")]
struct Page<'a> {
    frame: &'a Frame,
    heading: Heading,
    run: &'a ShownRun,
    filter: Filter<'a>,
    categories: Vec<Tab>,
    entries: &'a [Entry<'a>],
    pager: Pager,
    /// How many changes pass the filter, on all pages, and can leave without a tick.
    waiting: usize,
    can_select: bool,
}

impl Page<'_> {
    /// The address of the entry's preview, or the empty text if it has no contents to show.
    fn preview_of(&self, entry: &Entry) -> String {
        if entry.output.is_none() || !self.run.has_contents() {
            return String::new();
        }
        self.run
            .href("/output", &[("index", &entry.index.to_string())])
    }

    fn waiting_in_words(&self) -> String {
        number(self.waiting)
    }
}

pub fn page(visit: &Visit, run: &ShownRun) -> Result<Response> {
    let filter = Filter::of(&visit.params)?;
    let mut listed = entries(&run.receipt);
    let categories = categories(run, &listed, &filter);
    listed.retain(|entry| filter.takes(entry));
    let waiting = listed
        .iter()
        .filter(|entry| entry.leaves_by_filter())
        .count();
    let has_unreleased = listed.iter().any(|entry| !entry.is_released);
    let href = |page: &str| {
        let show = ("show", filter.category.name);
        run.href("", &[show, ("search", filter.search), ("page", page)])
    };
    let (shown, pager) = paged(&listed, CHANGES_PER_PAGE, &visit.params, href);
    let page = Page {
        frame: &visit.frame,
        heading: run.heading(visit, ""),
        run,
        filter,
        categories,
        entries: shown,
        pager,
        waiting,
        can_select: has_unreleased && run.can_be_released_by(visit),
    };
    reply::page(StatusCode::OK, &page)
}

/// A category is offered if it narrows the list, or is the current category.
fn categories(run: &ShownRun, all: &[Entry], filter: &Filter) -> Vec<Tab> {
    let mut tabs = Vec::new();
    for category in &CATEGORIES {
        let count = all.iter().filter(|entry| (category.has)(entry)).count();
        let is_current = category.name == filter.category.name;
        let narrows = count > 0 && count < all.len();
        if narrows || is_current || category.name.is_empty() {
            tabs.push(Tab {
                label: category.label,
                href: run.href("", &[("show", category.name)]),
                count: number(count),
                is_current,
            });
        }
    }
    tabs
}
