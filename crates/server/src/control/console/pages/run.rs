//! One run as a reviewer is shown it, and the heading that its pages share.
//!
//! Every link and form on a run's pages carries the run's digest, and a page with another digest is
//! refused. So all that a reviewer has read on the way to a decision belongs to the same outbox.

use s3diode_engine::{Reason, Receipt, Record, Review, Revision, Selection, State};
use s3diode_types::{Error, LabelledDigest, Result, RunId};

use super::budget;
use super::navigation::Tab;
use super::visit::Visit;
use super::wording::{self, Fact, Problem, Standing, counted, number};
use crate::control::console::params::with_query;

/// Stands for the digest of a held run that could not be sealed.
const NO_DIGEST: &str = "none";

pub struct ShownRun {
    pub receipt: Receipt,
    /// The address of the run's first page, without a digest.
    pub path: String,
    /// The value of the parameter `digest`. It is empty while the run is running.
    pub digest: String,
}

/// The values of `run.html`.
pub struct Heading {
    pub id: String,
    pub state: &'static str,
    pub standing: Standing,
    pub problem: Option<Problem>,
    /// What the reviewer should know beside the reason for the hold.
    pub cautions: Vec<String>,
    pub facts: Vec<Fact>,
    /// The facts that are folded away until the reviewer asks for them.
    pub details: Vec<Fact>,
    /// The next three links are empty where the reviewer cannot take that step.
    pub release: String,
    pub select_allowed: String,
    pub discard: String,
    pub lacks_right_to_release: bool,
    pub is_final: bool,
    pub tabs: Vec<Tab>,
}

impl ShownRun {
    /// Fails if the request has a digest, and the run now has another.
    pub fn load(visit: &Visit, id: &RunId) -> Result<Self> {
        let receipt = visit.reviewer.receipt(id)?;
        let digest = match (receipt.record.outbox.digest, receipt.record.state()) {
            (Some(digest), _) => digest.to_string(),
            (None, State::Running) => String::new(),
            (None, _) => NO_DIGEST.to_owned(),
        };
        if visit
            .params
            .get("digest")
            .is_some_and(|seen| seen != digest)
        {
            let error = Error::conflict(format!(
                "run {id} has changed since you opened it, so nothing was done"
            ));
            return Err(error.help("review the run again as it is now"));
        }
        Ok(Self {
            receipt,
            path: format!("{}/runs/{id}", visit.frame.base),
            digest,
        })
    }

    pub fn record(&self) -> &Record {
        &self.receipt.record
    }

    pub fn id(&self) -> &RunId {
        &self.receipt.record.run
    }

    /// The address of one of the run's pages, such as `/code`.
    pub fn href(&self, page: &str, fields: &[(&str, &str)]) -> String {
        let mut fields = fields.to_vec();
        fields.push(("digest", &self.digest));
        with_query(&format!("{}{page}", self.path), &fields)
    }

    pub fn is_held(&self) -> bool {
        self.record().state() == State::Held
    }

    pub fn has_contents(&self) -> bool {
        matches!(self.record().state(), State::Held | State::Releasing)
    }

    pub fn can_be_released_by(&self, visit: &Visit) -> bool {
        self.is_held() && self.record().outbox.digest.is_some() && visit.reviewer.may_release()
    }

    /// The digest that a decision has to expect. It fails unless the run is held, and the request
    /// has named the digest that [`ShownRun::load`] has checked.
    pub fn digest_to_decide_on(&self, visit: &Visit) -> Result<Option<LabelledDigest>> {
        if visit.params.get("digest").is_none() {
            let error = Error::invalid("the request does not say which outbox you have reviewed");
            return Err(error.help("open the run, and decide there"));
        }
        if !self.is_held() {
            let id = self.id();
            let state = self.record().state().as_str();
            let error = Error::conflict(format!("run {id} is {state}, so nothing was done"));
            return Err(error.help("only a held run can be released or discarded"));
        }
        Ok(self.record().outbox.digest)
    }

    /// `current` is the page whose tab is marked.
    pub fn heading(&self, visit: &Visit, current: &str) -> Heading {
        let record = self.record();
        let mut heading = Heading {
            id: self.id().to_string(),
            state: record.state().as_str(),
            standing: Standing::of(record),
            problem: None,
            cautions: cautions(&self.receipt),
            facts: facts(record),
            details: details(record),
            release: String::new(),
            select_allowed: String::new(),
            discard: String::new(),
            lacks_right_to_release: self.is_held() && !visit.reviewer.may_release(),
            is_final: record.state().is_final(),
            tabs: self.tabs(current),
        };
        // Nothing has gone wrong when a client closes its connection.
        if self.is_held() && record.reason() != Some(Reason::Closed) {
            heading.problem = record.error().map(Problem::of);
        }
        if self.can_be_released_by(visit) {
            if Review::default().check(&self.receipt).is_ok() {
                heading.release = self.href("/release", &[("part", "all")]);
            } else {
                let allowed = [("part", "listed"), ("show", "allowed")];
                heading.select_allowed = self.href("/release", &allowed);
            }
        }
        if self.is_held() && visit.reviewer.may_discard() {
            let revision = Revision::of(record).to_string();
            heading.discard = self.href("/discard", &[("revision", &revision)]);
        }
        heading
    }

    fn tabs(&self, current: &str) -> Vec<Tab> {
        let pages = [
            ("Changes", "", number(self.receipt.changes())),
            ("Code", "/code", String::new()),
            ("Inputs", "/inputs", String::new()),
            (
                "Denied",
                "/denied",
                number(self.record().denied_requests.count),
            ),
            (
                "Work files",
                "/files",
                number(self.receipt.work_files.len()),
            ),
        ];
        let mut tabs = Vec::new();
        for (label, page, count) in pages {
            tabs.push(Tab {
                label,
                href: self.href(page, &[]),
                count,
                is_current: page == current,
            });
        }
        tabs
    }
}

fn facts(record: &Record) -> Vec<Fact> {
    let mut facts = Vec::new();
    let kind = wording::kind(record);
    if !kind.is_empty() {
        facts.push(Fact::words("Kind", kind));
    }
    facts.push(Fact::words("Started", wording::time(record.started)));
    facts.push(Fact::words("Changes", wording::totals(record)));
    facts.extend(destinations(record));
    facts.extend(budget::facts(record));
    facts
}

fn details(record: &Record) -> Vec<Fact> {
    let mut facts = Vec::new();
    if let Some(code) = record.exit_code {
        facts.push(Fact::words("Exit status", code));
    }
    if let Some(hosting) = &record.interpreter
        && let Some(label) = &hosting.label
    {
        facts.push(Fact::literal("Label", label));
    }
    if let Some(bits) = record.capacity_bits {
        let bits = counted(bits, "bit");
        facts.push(Fact::words("Capacity", format!("At most {bits}")));
    }
    if let Some(digest) = record.outbox.digest {
        facts.push(Fact::literal("Digest", digest));
    }
    facts
}

pub fn destinations(record: &Record) -> Vec<Fact> {
    let mut facts = Vec::new();
    for destination in &record.destinations {
        let label = if destination.update {
            "Updates"
        } else if destination.overwrite {
            "Overwrites in"
        } else {
            "Destination"
        };
        facts.push(Fact::literal(label, &destination.location));
    }
    facts
}

/// These include every reason, other than the rules, for which a whole release is refused.
pub fn cautions(receipt: &Receipt) -> Vec<String> {
    let record = &receipt.record;
    let mut cautions = Vec::new();
    let outbox = &record.outbox;
    let left = outbox.released + outbox.deleted;
    if left > 0 && record.state() != State::Released {
        let all = counted(outbox.objects + outbox.deletes, "change");
        cautions.push(format!("Released so far: {} of {all}.", number(left)));
    }
    if record.never_sealed {
        cautions.push("The run was never sealed, so its changes cannot be listed.".to_owned());
    }
    if record.left_out_files > 0 {
        let files = counted(record.left_out_files, "file");
        cautions.push(format!(
            "{files} could not join the outbox. The denied requests say why."
        ));
    }
    if outbox.damaged > 0 {
        cautions.push(format!(
            "A power cut has damaged {}.",
            counted(outbox.damaged, "write")
        ));
    }
    if !record.lost_files.is_empty() {
        cautions.push(
            "A crash has lost changes to some files. They are listed with the work files."
                .to_owned(),
        );
    }
    if let Some(url) = &record.damaged_input {
        cautions.push(wording::sentence(&format!(
            "the code may have read wrong or missing bytes of {url}"
        )));
    }
    let mut cut_short = 0;
    for output in &receipt.outputs {
        if output.cut_short && !output.released {
            cut_short += 1;
        }
    }
    if cut_short > 0 {
        cautions.push(format!(
            "{} may be cut short.",
            counted(cut_short, "output")
        ));
    }
    let doubtful = Selection::needing_a_tick(receipt).len();
    if doubtful > 0 && record.state() == State::Held {
        cautions.push(format!(
            "The run has lost a write, so it may remove the only copy of {}. A delete or a replacement leaves only if you tick it.",
            counted(doubtful, "object")
        ));
    }
    cautions
}
