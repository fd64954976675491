//! The page that reports an error.

use askama::Template;
use axum::response::Response;
use http::StatusCode;
use s3diode_types::{Error, ErrorKind, RunId};

use super::visit::Frame;
use super::wording::Problem;
use crate::control::api::status_of;
use crate::control::console::reply;

#[derive(Template)]
#[template(path = "console/error.html")]
struct Page<'a> {
    frame: &'a Frame,
    title: &'static str,
    problem: Problem,
    /// The run that the request was about, unless it was not found.
    run: Option<&'a RunId>,
}

pub fn error_page(frame: &Frame, error: &Error, mut run: Option<&RunId>) -> Response {
    if error.kind == ErrorKind::NotFound {
        run = None;
    }
    let title = match error.kind {
        ErrorKind::NotFound => "Not found",
        ErrorKind::Gone => "No longer here",
        ErrorKind::Forbidden => "Not allowed",
        ErrorKind::Conflict => "The run is not as you saw it",
        ErrorKind::Invalid | ErrorKind::Limit | ErrorKind::Refused => "That cannot be done",
        ErrorKind::Busy | ErrorKind::Unavailable => "Try again",
        _ => "Something went wrong",
    };
    let page = Page {
        frame,
        title,
        problem: Problem::of(error),
        run,
    };
    match reply::page(status_of(error.kind), &page) {
        Ok(response) => response,
        Err(_) => reply::plain(StatusCode::INTERNAL_SERVER_ERROR, "Something went wrong.\n"),
    }
}
