//! Describes a receipt in words, for a terminal.

use std::collections::BTreeMap;
use std::fmt::Display;

use s3diode_engine::{
    Change, Delete, Denial, Isolation, Output, Reason, Receipt, Record, Review, State, WorkFile,
};
use s3diode_rules::advice::CREDENTIAL;
use s3diode_types::Size;
use s3diode_types::text::count;

use crate::output::Text;

/// How much of a receipt a summary shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    /// The main sections, with the first few lines of each list.
    Brief,
    /// Every section, and every line.
    Full,
}

/// How many lines of each list a brief summary shows.
const BRIEF_LINES: usize = 10;

/// The summary of a run. A section that has nothing to say is left out.
pub fn of(receipt: &Receipt, detail: Detail) -> Text {
    let mut summary = Summary {
        receipt,
        record: &receipt.record,
        detail,
        expect: expect_flag(&receipt.record),
        text: Text::default(),
    };
    summary.headline();
    if detail == Detail::Full {
        summary.execution();
    }
    summary.inputs();
    summary.uploads();
    summary.outputs();
    summary.deletes();
    summary.dropped_headers();
    summary.work_files();
    summary.losses();
    summary.denials();
    summary.violations();
    summary.warnings();
    if detail == Detail::Full {
        summary.capacity_and_digest();
    }
    summary.budget();
    summary.next_steps();
    summary.error();
    summary.text
}

/// A summary that is being written, one section after another.
struct Summary<'a> {
    receipt: &'a Receipt,
    record: &'a Record,
    detail: Detail,
    /// The flag that ends each printed command. See [`expect_flag`].
    expect: String,
    text: Text,
}

impl Summary<'_> {
    /// Adds a section that has only its heading.
    fn heading(&mut self, label: &str, heading: impl Display) {
        self.text.line(format!("  {label:8} {heading}"));
    }

    /// Adds the lines below a heading. A brief summary says how many lines it leaves out.
    fn list(&mut self, lines: impl ExactSizeIterator<Item: Display>) {
        let total = lines.len();
        let shown = match self.detail {
            Detail::Brief => total.min(BRIEF_LINES),
            Detail::Full => total,
        };
        for line in lines.take(shown) {
            self.text.line(format!("           {line}"));
        }
        if shown < total {
            let more = total - shown;
            let command = format!("s3diode runs show {}{}", self.record.run, self.expect);
            self.text
                .line(format!("           and {more} more: {command}"));
        }
    }

    fn headline(&mut self) {
        let run = &self.record.run;
        let state = state(self.record);
        self.text.line(format!("s3diode: run {run} is {state}"));
    }

    /// What ran, which host paths it could see, when it started and how it ended.
    fn execution(&mut self) {
        let record = self.record;
        if record.is_served() {
            self.heading("sandbox", "a platform's, which s3diode did not see");
        } else {
            self.heading("command", record.command.join(" "));
        }
        if record.isolation == Isolation::Gvisor {
            self.heading("sandbox", "gVisor");
        }
        if let Some(image) = &record.image {
            self.heading("image", format!("{}, {}", image.reference, image.digest));
        }
        if let Some(project) = &record.project {
            let files = count(project.files, "file");
            self.heading(
                "project",
                format!("{}, {files}, {}", project.path, project.digest),
            );
        }
        self.paths("mounts", &record.mounts);
        self.paths("masked", &record.masked);
        self.heading("started", format!("{:.0}", record.started));
        if let Some(code) = record.exit_code {
            self.heading("exit", code);
        }
    }

    fn paths(&mut self, label: &str, paths: &[String]) {
        if !paths.is_empty() {
            self.heading(label, count(paths.len(), "path"));
            self.list(paths.iter());
        }
    }

    fn inputs(&mut self) {
        let inputs = &self.record.inputs;
        // The inputs have no digest until they are frozen.
        let Some(digest) = &inputs.digest else {
            return;
        };
        let mut heading = objects_and_size(inputs.objects, inputs.bytes);
        if self.detail == Detail::Full {
            heading += &format!(", {digest}");
        }
        self.heading("inputs", heading);
        if let Some(stage) = &inputs.stage {
            let staged = objects_and_size(stage.objects, stage.bytes);
            let copied = objects_and_size(stage.copied_objects, stage.copied_bytes);
            let url = &stage.url;
            self.heading(
                "stage",
                format!("{staged} in {url}, known by ETag and not by hash; copied {copied}"),
            );
        }
    }

    fn uploads(&mut self) {
        let uploads = &self.record.uploads;
        if uploads.is_empty() {
            return;
        }
        let files = count(uploads.len(), "file");
        self.heading("uploads", format!("{files} from the caller"));
        self.list(uploads.iter().map(|upload| {
            let size = size_column(upload.bytes);
            format!("{size}sha256:{}  {}", upload.sha256, upload.path)
        }));
    }

    fn outputs(&mut self) {
        let record = self.record;
        let state = record.state();
        if record.inputs.digest.is_none() || state == State::Running {
            return;
        }
        let outputs = &self.receipt.outputs;
        let mut heading = objects_and_size(record.outbox.objects, record.outbox.bytes);
        if let Some(changes) = changes(outputs) {
            heading += &format!(" ({changes})");
        }
        if state != State::Released && !outputs.is_empty() {
            match outputs.iter().filter(|output| output.released).count() {
                0 => heading += ", none released",
                released => heading += &format!(", {released} released"),
            }
        }
        self.heading("outputs", heading);
        let detail = self.detail;
        let line = |output| output_line(output, state, detail);
        self.list(outputs.iter().map(line));
    }

    fn deletes(&mut self) {
        let deletes = &self.receipt.deletes;
        if deletes.is_empty() {
            return;
        }
        let state = self.record.state();
        let mut heading = count(deletes.len(), "object");
        if state != State::Released {
            match deletes.iter().filter(|delete| delete.released).count() {
                0 => heading += ", none deleted yet",
                deleted => heading += &format!(", {deleted} deleted"),
            }
        }
        self.heading("deletes", heading);
        self.list(deletes.iter().map(|delete| delete_line(delete, state)));
    }

    fn dropped_headers(&mut self) {
        let lines = dropped_lines(&self.receipt.outputs);
        if !lines.is_empty() {
            self.heading("dropped", "metadata and settings that a release leaves out");
            self.list(lines.iter());
        }
    }

    fn work_files(&mut self) {
        let record = self.record;
        let files = &self.receipt.work_files;
        if files.is_empty() && !record.unnamed_work_files {
            return;
        }
        let mut heading = count(files.len(), "file");
        heading += " in the work folder, not sent anywhere";
        if record.unnamed_work_files {
            heading += ", and others that are not kept";
        }
        if files.iter().any(|file| file.kept) {
            heading += &format!(": s3diode runs cat {} PATH{}", record.run, self.expect);
        }
        self.heading("files", heading);
        // Shallow paths come first, since a result is more often near the top of the work folder
        // than inside an unpacked archive.
        let mut by_depth = Vec::from_iter(files);
        by_depth.sort_by_key(|file| file.path.matches('/').count());
        self.list(by_depth.into_iter().map(work_file_line));
    }

    /// What the code wrote, and a crash or a power cut destroyed.
    fn losses(&mut self) {
        let record = self.record;
        if !record.lost_files.is_empty() {
            self.heading(
                "lost",
                "changes to these files, and to any others in the last second before a crash",
            );
            self.list(record.lost_files.iter());
        }
        if record.outbox.damaged > 0 {
            let writes = count(record.outbox.damaged, "write");
            self.heading("lost", format!("{writes} that a power cut damaged"));
        }
    }

    fn denials(&mut self) {
        let denied = &self.record.denied_requests;
        if denied.count > 0 {
            self.heading("denied", count(denied.count, "request"));
            self.list(denied.requests.iter().map(denial_line));
        }
    }

    fn violations(&mut self) {
        let record = self.record;
        if record.violations.is_empty() {
            return;
        }
        self.heading("refused", count(record.outbox.refused, "object"));
        let violations = record.violations.iter();
        self.list(violations.map(|violation| format!("{}: {}", violation.url, violation.message)));
    }

    /// A warning about a credential is always shown. The other kinds are common in ordinary
    /// results, so a brief summary shows them only while the run is held and a reviewer can act.
    fn warnings(&mut self) {
        let shows_all = self.record.state() == State::Held || self.detail == Detail::Full;
        let mut lines = Vec::new();
        for output in &self.receipt.outputs {
            for warning in &output.warnings {
                if shows_all || warning.kind == CREDENTIAL {
                    lines.push(format!("{}: {}", output.url, warning.message));
                }
            }
        }
        if !lines.is_empty() {
            self.heading("warnings", count(lines.len(), "hint"));
            self.list(lines.iter());
        }
    }

    fn capacity_and_digest(&mut self) {
        if let Some(bits) = self.record.capacity_bits {
            self.heading("capacity", format!("at most {}", count(bits, "bit")));
        }
        if let Some(digest) = self.record.outbox.digest {
            self.heading("digest", digest);
        }
    }

    fn budget(&mut self) {
        if let Some(used) = &self.record.budget
            && let [first, rest @ ..] = crate::budget::lines(used).as_slice()
        {
            self.heading("budget", first);
            self.list(rest.iter());
        }
    }

    /// The commands that review, release or discard a held run.
    fn next_steps(&mut self) {
        let record = self.record;
        if record.state() != State::Held || self.receipt.changes() == 0 {
            return;
        }
        let run = &record.run;
        let expect = &self.expect;
        let review = format!("s3diode runs show {run} --format html{expect} > review.html");
        let mut steps = vec![format!("s3diode runs cat {run} URL{expect}")];
        // After a false view or a conflict, the same release would only fail again. The run's error
        // says what to do instead.
        if !matches!(record.reason(), Some(Reason::FalseView | Reason::Conflict)) {
            let keeps_to_rules = Review::default().check(self.receipt).is_ok();
            let only = if keeps_to_rules { "" } else { " --only GLOB" };
            steps.push(format!("s3diode runs release {run}{only}{expect}"));
        }
        steps.push(format!("s3diode runs discard {run}{expect}"));
        self.heading("next", review);
        self.list(steps.iter());
    }

    fn error(&mut self) {
        let Some(error) = self.record.error() else {
            return;
        };
        // Nothing has gone wrong when a client closes its connection, so that is only a note.
        if self.record.reason() == Some(Reason::Closed) {
            self.heading("note", error);
        } else {
            self.text.error(error);
        }
    }
}

/// The `--expect` flag for a printed command, so that the command acts only on the outbox that is
/// shown with it. The flag is empty unless the run is held, since no other sealed outbox can change.
pub fn expect_flag(record: &Record) -> String {
    match record.outbox.digest {
        Some(digest) if record.state() == State::Held => format!(" --expect {digest}"),
        _ => String::new(),
    }
}

/// The run's state and the reason for it, such as "held: the command timed out".
pub fn state(record: &Record) -> String {
    let state = record.state().as_str();
    match reason_in_words(record) {
        Some(reason) => format!("{state}: {reason}"),
        None => state.to_owned(),
    }
}

fn reason_in_words(record: &Record) -> Option<String> {
    let reason = record.reason()?;
    // Once a run has been released or discarded, why it was held no longer explains its state. The
    // exceptions are the runs that were discarded because they never started or were empty.
    let explains_state =
        record.state() == State::Held || record.was_empty() || reason == Reason::NotStarted;
    if !explains_state {
        return None;
    }
    let words = match reason {
        Reason::NotStarted => "the command never started",
        Reason::Hold | Reason::Closed if record.was_empty() => "it had nothing to release",
        Reason::CommandFailed => {
            let code = record.exit_code.unwrap_or_default();
            return Some(format!("the command exited with {code}"));
        }
        Reason::Hold if record.conversation.is_some() => {
            "its conversation goes on until it is released"
        }
        Reason::Hold if record.is_served() => "it is sealed, and waits for its release",
        Reason::Hold => "review was asked for",
        Reason::Timeout if record.is_served() => "its time to live ran out",
        Reason::Timeout => "the command timed out",
        Reason::Interrupted => "it was interrupted",
        Reason::Limit => "the command went over a limit",
        Reason::Crashed => "it did not end in good order",
        Reason::Refused => "the release was refused",
        Reason::ReleaseFailed => "the release failed",
        Reason::FalseView => "the code could not see what its destination holds",
        Reason::Conflict => "another writer got there first",
        Reason::CutShort => "a file may be cut short",
        Reason::Closed => "its client has left",
        Reason::Warning => "a rule asks for a review of a warning",
        Reason::Budget => "its budget does not allow the release",
    };
    Some(words.to_owned())
}

/// Counts the outputs by what they change, such as "2 added, 1 replaced". Returns `None` if no
/// output goes to an updated place.
pub fn changes(outputs: &[Output]) -> Option<String> {
    let mut parts = Vec::new();
    for change in [Change::Added, Change::Replaced, Change::Unchanged] {
        let objects = outputs
            .iter()
            .filter(|output| output.change == Some(change))
            .count();
        if objects > 0 {
            parts.push(format!("{objects} {}", change.as_str()));
        }
    }
    if parts.is_empty() {
        return None;
    }
    Some(parts.join(", "))
}

fn objects_and_size(objects: u64, bytes: u64) -> String {
    format!("{}, {}", count(objects, "object"), Size(bytes))
}

fn output_line(output: &Output, state: State, detail: Detail) -> String {
    let mut line = size_column(output.bytes);
    if detail == Detail::Full {
        let kind = output.kind.as_deref().or(output.format.as_deref());
        let hash = output.sha256.to_string();
        line += &format!("{:7}  {hash:.12}  ", kind.unwrap_or("-"));
    }
    if let Some(change) = output.change {
        line += &format!("{:9}  ", change.as_str());
    }
    if output.cut_short {
        line += "cut short  ";
    }
    line += release_column(output.released, output.maybe_released, state);
    // The name that the code chose comes last, so that it cannot pose as another column.
    line += &output_name(output, detail);
    line
}

/// If an output's destination differs from the URL that the code wrote, a full summary shows both.
/// A brief summary shows the destination once the object is there, and the URL until then.
fn output_name(output: &Output, detail: Detail) -> String {
    let url = output.url.to_string();
    let Some(destination) = &output.destination else {
        return url;
    };
    if *destination == url {
        return url;
    }
    match detail {
        Detail::Full => format!("{url} -> {destination}"),
        Detail::Brief if output.released => destination.clone(),
        Detail::Brief => url,
    }
}

fn delete_line(delete: &Delete, state: State) -> String {
    let size = size_column(delete.bytes);
    let release = release_column(delete.released, delete.maybe_released, state);
    format!("{size}{release}{}", delete.destination)
}

fn work_file_line(file: &WorkFile) -> String {
    let size = size_column(file.bytes);
    let note = if file.kept { "" } else { "not kept  " };
    format!("{size}{note}{}", file.path)
}

fn size_column(bytes: u64) -> String {
    let size = Size(bytes).to_string();
    format!("{size:>9}  ")
}

/// Marks an object that has left, or may have left, although its run is not released as a whole.
fn release_column(is_released: bool, is_maybe_released: bool, state: State) -> &'static str {
    if is_released && state != State::Released {
        "released  "
    } else if is_maybe_released {
        "maybe released  "
    } else {
        ""
    }
}

/// One line for each header that the release leaves out, with the outputs that had the header.
fn dropped_lines(outputs: &[Output]) -> Vec<String> {
    let mut by_header = BTreeMap::<&str, Vec<&Output>>::new();
    for output in outputs {
        for header in &output.dropped {
            by_header.entry(header).or_default().push(output);
        }
    }
    let mut lines = Vec::new();
    for (header, outputs) in by_header {
        let objects = match outputs.as_slice() {
            [only] => only.url.to_string(),
            several => count(several.len(), "object"),
        };
        lines.push(format!("{header} of {objects}"));
    }
    lines
}

fn denial_line(denial: &Denial) -> String {
    let line = format!("{} {}: {}", denial.operation, denial.url, denial.reason);
    if denial.count > 1 {
        format!("{} × {line}", denial.count)
    } else {
        line
    }
}
