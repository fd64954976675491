//! The page with all that the code could read: its inputs, its uploads and its sandbox.

use askama::Template;
use axum::response::Response;
use http::StatusCode;
use s3diode_engine::{InputList, InputPlace, Isolation, Record};
use s3diode_types::text::inert;
use s3diode_types::{Result, Size};

use super::run::{Heading, ShownRun};
use super::visit::{Frame, Visit};
use super::wording::{Fact, counted};
use crate::control::console::reply;

#[derive(Template)]
#[template(path = "console/inputs.html")]
struct Page<'a> {
    frame: &'a Frame,
    heading: Heading,
    sections: Vec<Section>,
}

#[derive(Default)]
struct Section {
    title: String,
    facts: Vec<Fact>,
    /// Each row has a name and a size.
    files: Vec<(String, Size)>,
    note: String,
}

pub fn page(visit: &Visit, run: &ShownRun) -> Result<Response> {
    let record = run.record();
    // A list that a power cut has damaged counts as missing, and the page says that it is.
    let list = visit.engine.input_list(run.id()).unwrap_or_default();
    let mut sections = vec![freeze(record, list.as_ref())];
    if let Some(list) = &list {
        sections.extend(list.places.iter().map(place));
    }
    if !record.uploads.is_empty() {
        sections.push(uploads(record));
    }
    sections.push(sandbox(record));
    let page = Page {
        frame: &visit.frame,
        heading: run.heading(visit, "/inputs"),
        sections,
    };
    reply::page(StatusCode::OK, &page)
}

fn freeze(record: &Record, list: Option<&InputList>) -> Section {
    let inputs = &record.inputs;
    let mut section = Section {
        title: "Frozen inputs".to_owned(),
        ..Section::default()
    };
    let Some(digest) = &inputs.digest else {
        section.note = "The inputs have not been frozen.".to_owned();
        return section;
    };
    let objects = counted(inputs.objects, "object");
    let total = format!("{objects} ({})", Size(inputs.bytes));
    section.facts.push(Fact::words("In all", total));
    section.facts.push(Fact::literal("Digest", digest));
    for table in &inputs.tables {
        let version = table.version.as_deref().unwrap_or("none");
        let value = format!("{} at version {version}", table.url);
        section.facts.push(Fact::literal("Table", value));
    }
    if let Some(stage) = &inputs.stage {
        section.facts.push(Fact::literal("Stage", &stage.url));
    }
    match list {
        None if inputs.objects > 0 => {
            section.note = "The list of this run's places is not stored.".to_owned();
        }
        Some(list) if list.unlisted_places > 0 => {
            let places = counted(list.unlisted_places, "further place");
            section.note = format!("This page leaves out {places}.");
        }
        _ => {}
    }
    section
}

fn place(place: &InputPlace) -> Section {
    let role = if place.is_update {
        "Updated place"
    } else {
        "Input"
    };
    let mut section = Section {
        title: inert(&format!("{role} {}", place.url)),
        facts: vec![Fact::literal("From", &place.location)],
        ..Section::default()
    };
    for glob in &place.include {
        section.facts.push(Fact::literal("Include", glob));
    }
    for glob in &place.exclude {
        section.facts.push(Fact::literal("Exclude", glob));
    }
    for (url, bytes) in &place.first_objects {
        section.files.push((inert(url), Size(*bytes)));
    }
    if place.has_more_objects {
        let shown = counted(section.files.len(), "object");
        section.note = format!("Only the first {shown} are listed.");
    } else if section.files.is_empty() {
        section.note = "It had no objects.".to_owned();
    }
    section
}

fn uploads(record: &Record) -> Section {
    let mut section = Section {
        title: "Uploads from the caller".to_owned(),
        ..Section::default()
    };
    for upload in &record.uploads {
        section
            .files
            .push((inert(&upload.path), Size(upload.bytes)));
    }
    section
}

fn sandbox(record: &Record) -> Section {
    let isolation = match record.isolation {
        Isolation::Bubblewrap => "bubblewrap",
        Isolation::Gvisor => "gVisor",
        Isolation::External => "A platform's, which s3diode did not see",
    };
    let mut facts = vec![Fact::words("Isolation", isolation)];
    if let Some(image) = &record.image {
        let value = format!("{} ({})", image.reference, image.digest);
        facts.push(Fact::literal("Image", value));
    }
    if let Some(project) = &record.project {
        let files = counted(project.files, "file");
        let value = format!("{} ({files}, {})", project.path, project.digest);
        facts.push(Fact::literal("Project", value));
    }
    for path in &record.mounts {
        facts.push(Fact::literal("Mount", path));
    }
    for path in &record.masked {
        facts.push(Fact::literal("Masked", path));
    }
    Section {
        title: "Sandbox".to_owned(),
        facts,
        ..Section::default()
    }
}
