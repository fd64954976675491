//! The page that confirms a release, and the release itself.

use askama::Template;
use axum::response::Response;
use http::StatusCode;
use s3diode_engine::{Review, Selection};
use s3diode_types::{Error, LabelledDigest, Result, Size};

use super::budget;
use super::entries::{Entry, entries};
use super::part::Part;
use super::run::{ShownRun, cautions, destinations};
use super::visit::{Frame, Visit};
use super::wording::{Fact, Problem, counted, number};
use crate::control::api::status_of;
use crate::control::console::backend::Choice;
use crate::control::console::reply;

const MAX_NAMES_SHOWN: usize = 100;

#[derive(Template)]
#[template(path = "console/release.html")]
struct Page<'a> {
    frame: &'a Frame,
    run: &'a ShownRun,
    back: String,
    /// Such as "3 changes".
    amount: String,
    facts: Vec<Fact>,
    first_entries: &'a [Entry<'a>],
    /// It is empty if every change is listed.
    unlisted: String,
    part: &'a Part,
    /// What is wrong with the run as a whole. A part can leave although the whole run could not.
    cautions: Vec<String>,
    problem: Option<Problem>,
    /// The run itself rules this release out, so no option can help.
    is_refused: bool,
}

pub fn confirm(visit: &Visit, run: &ShownRun) -> Result<Response> {
    digest_to_release(visit, run)?;
    let part = Part::asked_for(&visit.params, &run.receipt)?;
    show(visit, run, &part, None)
}

pub fn carry_out(visit: &Visit, run: &ShownRun) -> Result<Response> {
    let expect = digest_to_release(visit, run)?;
    let part = Part::confirmed(&visit.params, &run.receipt)?;
    let choice = Choice {
        expect,
        exactly: part.exact().cloned(),
        overwrite: visit.params.get("overwrite").is_some(),
        add: visit.params.get("add").is_some(),
    };
    let failed = match visit.reviewer.release(run.id(), choice)? {
        Ok(_released) => return Ok(reply::redirect(&run.href("", &[]))),
        Err(failed) => failed,
    };
    // Some changes may have left, so the page is made from the receipt as it is after the attempt.
    let after = ShownRun::load(visit, run.id())?;
    if !after.is_held() {
        return Err(failed.error);
    }
    show(visit, &after, &part, Some(failed.error))
}

fn digest_to_release(visit: &Visit, run: &ShownRun) -> Result<LabelledDigest> {
    if !visit.reviewer.may_release() {
        let error = Error::forbidden("your token may review runs, but not release them");
        return Err(error.help("sign in with a token that has the right to release"));
    }
    let Some(digest) = run.digest_to_decide_on(visit)? else {
        let id = run.id();
        let error = Error::refused(format!("run {id} is not sealed"));
        return Err(error.help("mend the cause that its page gives, or discard it"));
    };
    Ok(digest)
}

/// `failure` is the error of a release that has just been tried.
fn show(visit: &Visit, run: &ShownRun, part: &Part, failure: Option<Error>) -> Result<Response> {
    let mut chosen = entries(&run.receipt);
    chosen.retain(|entry| !entry.is_released);
    let waiting = chosen.len();
    chosen.retain(|entry| part.has(entry.index));

    let mut facts = destinations(run.record());
    facts.extend(summary(&chosen));
    if chosen.len() < waiting {
        let rest = counted(waiting - chosen.len(), "change");
        facts.push(Fact::words("Stays held", rest));
    }
    facts.extend(budget::facts(run.record()));
    facts.push(Fact::literal("Digest", &run.digest));

    let refusal = check(run, part).err();
    let is_refused = refusal.is_some();
    let error = failure.or(refusal);
    let shown = chosen.len().min(MAX_NAMES_SHOWN);
    let mut page = Page {
        frame: &visit.frame,
        run,
        back: run.href("", &[]),
        amount: counted(chosen.len(), "change"),
        facts,
        first_entries: &chosen[..shown],
        unlisted: String::new(),
        part,
        cautions: cautions(&run.receipt),
        problem: error.as_ref().map(Problem::of),
        is_refused,
    };
    if shown < chosen.len() {
        page.unlisted = number(chosen.len() - shown);
    }
    match error {
        Some(error) => reply::page(status_of(error.kind), &page),
        None => reply::page(StatusCode::OK, &page),
    }
}

/// The check that the release will make first, so that a reviewer learns of a refusal beforehand.
fn check(run: &ShownRun, part: &Part) -> Result<()> {
    let mut review = Review::default();
    if let Some(exact) = part.exact() {
        review.only = Some(Selection::exactly(&run.receipt, exact)?);
    }
    review.check(&run.receipt)
}

fn summary(chosen: &[Entry]) -> Vec<Fact> {
    let mut facts = Vec::new();
    let effects = [
        ("Adds", "added"),
        ("Replaces", "replaced"),
        ("Deletes", "deleted"),
        ("Leaves as is", "unchanged"),
    ];
    for (label, effect) in effects {
        let mut objects = 0;
        let mut bytes = 0;
        for entry in chosen {
            if entry.effect() == effect {
                objects += 1;
                bytes += entry.bytes;
            }
        }
        if objects > 0 {
            let objects = counted(objects, "object");
            facts.push(Fact::words(label, format!("{objects} ({})", Size(bytes))));
        }
    }
    let doubtful = chosen.iter().filter(|entry| entry.needs_tick).count();
    if doubtful > 0 {
        let objects = counted(doubtful, "object");
        facts.push(Fact::words("May remove the only copy of", objects));
    }
    let with_warnings = chosen.iter().filter(|entry| entry.has_warning()).count();
    if with_warnings > 0 {
        facts.push(Fact::words(
            "With warnings",
            counted(with_warnings, "object"),
        ));
    }
    facts
}
