//! The contents of one output or work file: its preview, and its download.

use askama::Template;
use axum::response::Response;
use http::StatusCode;
use s3diode_engine::served::OutputContents;
use s3diode_engine::{Output, WorkFile};
use s3diode_types::text::inert;
use s3diode_types::{Context, Error, ErrorKind, Result, Size};

use super::entries::entries;
use super::run::ShownRun;
use super::visit::{Frame, Visit};
use super::wording::Fact;
use crate::control::console::reply;
use crate::preview::{Body, Preview, Previewer, Subject};

#[derive(Template)]
#[template(path = "console/contents.html")]
struct Page<'a> {
    frame: &'a Frame,
    run: &'a ShownRun,
    /// "Output" or "Work file".
    role: &'static str,
    name: String,
    facts: Vec<Fact>,
    /// Each note has a tone and a text.
    notes: Vec<(&'static str, String)>,
    preview: Preview,
    links: Links,
}

/// A link that leads nowhere is empty.
#[derive(Default)]
struct Links {
    back: String,
    download: String,
    as_text: String,
    previous: String,
    next: String,
}

pub fn preview_output(visit: &Visit, run: &ShownRun) -> Result<Response> {
    let (index, output) = find_output(visit, run)?;
    let contents = visit.reviewer.output(&run.receipt, index)?;
    let preview = preview(visit, Subject::of_output(output), contents)?;
    let mut page = Page {
        frame: &visit.frame,
        run,
        role: "Output",
        name: inert(&output.url.to_string()),
        facts: facts_of(output),
        notes: Vec::new(),
        preview,
        links: Links::of(run, "", "/output", ("index", &index.to_string())),
    };

    // The neighbours are those of the list of changes, so that a reviewer can walk through all outputs.
    let mut outputs = entries(&run.receipt);
    outputs.retain(|entry| entry.output.is_some());
    let href = |index: usize| run.href("/output", &[("index", &index.to_string())]);
    if let Some(position) = outputs.iter().position(|entry| entry.index == index) {
        page.notes = outputs[position].notes();
        page.facts
            .insert(0, Fact::words("Change", outputs[position].effect()));
        if position > 0 {
            page.links.previous = href(outputs[position - 1].index);
        }
        if let Some(next) = outputs.get(position + 1) {
            page.links.next = href(next.index);
        }
    }
    reply::page(StatusCode::OK, &page)
}

pub fn download_output(visit: &Visit, run: &ShownRun) -> Result<Response> {
    let (index, output) = find_output(visit, run)?;
    let contents = visit.reviewer.output(&run.receipt, index)?;
    Ok(reply::attachment(&output.url.key, contents))
}

pub fn preview_work_file(visit: &Visit, run: &ShownRun) -> Result<Response> {
    let (file, contents) = open_work_file(visit, run)?;
    let page = Page {
        frame: &visit.frame,
        run,
        role: "Work file",
        name: inert(&file.path),
        facts: vec![Fact::words("Size", Size(file.bytes))],
        notes: vec![("dim", "No release sends a work file.".to_owned())],
        preview: preview(visit, Subject::of_work_file(file), contents)?,
        links: Links::of(run, "/files", "/file", ("path", &file.path)),
    };
    reply::page(StatusCode::OK, &page)
}

pub fn download_work_file(visit: &Visit, run: &ShownRun) -> Result<Response> {
    let (file, contents) = open_work_file(visit, run)?;
    Ok(reply::attachment(&file.path, contents))
}

impl Links {
    /// `list` and `page` are the pages that list and show the file, and `which` names the file.
    fn of(run: &ShownRun, list: &str, page: &str, which: (&str, &str)) -> Self {
        Self {
            back: run.href(list, &[]),
            download: run.href(&format!("{page}/download"), &[which]),
            as_text: run.href(page, &[which, ("view", "text")]),
            ..Self::default()
        }
    }
}

fn preview(visit: &Visit, mut subject: Subject, contents: OutputContents) -> Result<Preview> {
    subject.as_text = visit.params.text("view") == "text";
    let mut previewer = Previewer::for_one_page(&visit.engine).until(&visit.abandoned);
    let made = previewer.preview(&subject, contents.reader);
    made.context(|| "cannot show the file")
}

fn find_output<'a>(visit: &Visit, run: &'a ShownRun) -> Result<(usize, &'a Output)> {
    let id = run.id();
    if run.record().state().is_final() {
        let state = run.record().state().as_str();
        let message = format!("run {id} is {state}, and holds no outputs any more");
        let error = Error::of_kind(ErrorKind::Gone, message);
        return Err(error.help("a released output is at its destination"));
    }
    if let Ok(index) = visit.params.text("index").parse::<usize>()
        && let Some(output) = run.receipt.outputs.get(index)
    {
        return Ok((index, output));
    }
    Err(Error::not_found(format!("run {id} has no such output")).help("open the run again"))
}

fn open_work_file<'a>(visit: &Visit, run: &'a ShownRun) -> Result<(&'a WorkFile, OutputContents)> {
    let path = visit.params.text("path");
    let files = &run.receipt.work_files;
    let Some(file) = files.iter().find(|file| file.path == path) else {
        let error = Error::not_found(format!("run {} has no such work file", run.id()));
        return Err(error.help("open the run again"));
    };
    let contents = visit.reviewer.work_file(run.id(), file)?;
    Ok((file, contents))
}

fn facts_of(output: &Output) -> Vec<Fact> {
    let mut size = Size(output.bytes).to_string();
    if let Some(format) = &output.format {
        size += &format!(", in the canonical form of {format}");
    }
    let mut facts = vec![Fact::words("Size", size)];
    if let Some(destination) = &output.destination {
        facts.push(Fact::literal("Destination", destination));
    }
    facts.push(Fact::literal("SHA-256", output.sha256));
    facts
}
