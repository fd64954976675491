//! The page with the requests that the gateway denied.

use askama::Template;
use axum::response::Response;
use http::StatusCode;
use s3diode_types::Result;
use s3diode_types::text::inert;

use super::run::{Heading, ShownRun};
use super::visit::{Frame, Visit};
use super::wording::{counted, number, sentence};
use crate::control::console::reply;

#[derive(Template)]
#[template(path = "console/denied.html")]
struct Page<'a> {
    frame: &'a Frame,
    heading: Heading,
    rows: Vec<Row>,
    /// It is empty if every denied request is listed.
    unlisted: String,
}

struct Row {
    request: String,
    reason: String,
    times: String,
}

pub fn page(visit: &Visit, run: &ShownRun) -> Result<Response> {
    let denied = &run.record().denied_requests;
    let mut page = Page {
        frame: &visit.frame,
        heading: run.heading(visit, "/denied"),
        rows: Vec::new(),
        unlisted: String::new(),
    };
    let mut listed = 0;
    for denial in &denied.requests {
        listed += denial.count;
        page.rows.push(Row {
            request: inert(&format!("{} {}", denial.operation, denial.url)),
            reason: sentence(denial.reason.trim_end_matches('.')),
            times: number(denial.count),
        });
    }
    if listed < denied.count {
        page.unlisted = counted(denied.count - listed, "further request");
    }
    reply::page(StatusCode::OK, &page)
}
