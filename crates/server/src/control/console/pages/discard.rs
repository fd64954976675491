//! The page that confirms a discard, and the discard itself.

use askama::Template;
use axum::response::Response;
use http::StatusCode;
use s3diode_engine::Revision;
use s3diode_types::Result;

use super::run::ShownRun;
use super::visit::{Frame, Visit};
use super::wording::{self, Fact, counted};
use crate::control::console::reply;

#[derive(Template)]
#[template(path = "console/discard.html")]
struct Page<'a> {
    frame: &'a Frame,
    run: &'a ShownRun,
    back: String,
    revision: Revision,
    facts: Vec<Fact>,
    is_conversation: bool,
    is_partly_released: bool,
}

pub fn confirm(visit: &Visit, run: &ShownRun) -> Result<Response> {
    run.digest_to_decide_on(visit)?;
    let record = run.record();
    let revision = Revision::of(record);
    if let Some(seen) = visit.params.get("revision")
        && seen != revision.to_string()
    {
        return Err(Revision::outdated(run.id()));
    }
    let page = Page {
        frame: &visit.frame,
        run,
        back: run.href("", &[]),
        revision,
        facts: vec![
            Fact::words("Changes", wording::totals(record)),
            Fact::words("Work files", counted(run.receipt.work_files.len(), "file")),
            Fact::literal("Digest", &run.digest),
        ],
        is_conversation: record.conversation.is_some(),
        is_partly_released: record.outbox.released + record.outbox.deleted > 0,
    };
    reply::page(StatusCode::OK, &page)
}

pub fn carry_out(visit: &Visit, run: &ShownRun) -> Result<Response> {
    run.digest_to_decide_on(visit)?;
    let revision = Revision::of(run.record());
    if visit.params.text("revision") != revision.to_string() {
        return Err(Revision::outdated(run.id()));
    }
    visit.reviewer.discard(run.id(), revision)?;
    Ok(reply::redirect(&run.path))
}
