//! The page with the files that the code left in its work folder.

use askama::Template;
use axum::response::Response;
use http::StatusCode;
use s3diode_types::text::inert;
use s3diode_types::{Result, Size};

use super::navigation::{Pager, paged};
use super::run::{Heading, ShownRun};
use super::visit::{Frame, Visit};
use crate::control::console::reply;

const FILES_PER_PAGE: usize = 100;

#[derive(Template)]
#[template(path = "console/work_files.html")]
struct Page<'a> {
    frame: &'a Frame,
    heading: Heading,
    rows: Vec<Row>,
    pager: Pager,
    has_unnamed_files: bool,
    lost_files: Vec<String>,
}

struct Row {
    path: String,
    size: Size,
    /// It is empty if the file is not kept.
    preview: String,
}

pub fn page(visit: &Visit, run: &ShownRun) -> Result<Response> {
    let files = &run.receipt.work_files;
    let href = |page: &str| run.href("/files", &[("page", page)]);
    let (shown, pager) = paged(files, FILES_PER_PAGE, &visit.params, href);
    let mut rows = Vec::new();
    for file in shown {
        let mut preview = String::new();
        if file.kept {
            preview = run.href("/file", &[("path", &file.path)]);
        }
        rows.push(Row {
            path: inert(&file.path),
            size: Size(file.bytes),
            preview,
        });
    }
    let record = run.record();
    let page = Page {
        frame: &visit.frame,
        heading: run.heading(visit, "/files"),
        rows,
        pager,
        has_unnamed_files: record.unnamed_work_files,
        lost_files: record.lost_files.iter().map(|path| inert(path)).collect(),
    };
    reply::page(StatusCode::OK, &page)
}
