//! A receipt in words.

use std::collections::BTreeMap;

use s3diode_engine::{
    Change, Delete, Denial, Output, Reason, Receipt, Record, Review, State, WorkFile,
};
use s3diode_rules::advice::CREDENTIAL;
use s3diode_types::Size;
use s3diode_types::text::count;

use crate::output::Text;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    /// The first few of each list.
    Brief,
    Full,
}

const BRIEF_LINES: usize = 10;

pub fn of(receipt: &Receipt, detail: Detail) -> Text {
    let Receipt {
        record,
        outputs,
        deletes,
        work_files,
    } = receipt;
    let Record {
        run,
        inputs,
        outbox,
        denied_requests: denied,
        violations,
        ..
    } = record;
    let expect = expect_flag(record);
    let mut text = Text::default();
    text.line(format!("s3diode: run {run} is {}", state(record)));
    let mut section =
        |label: &str, heading: String, lines: &mut dyn ExactSizeIterator<Item = String>| {
            text.line(format!("  {label:8} {heading}"));
            let most = if detail == Detail::Brief {
                BRIEF_LINES
            } else {
                usize::MAX
            };
            lines
                .take(most)
                .for_each(|line| text.line(format!("           {line}")));
            if lines.len() > 0 {
                text.line(format!(
                    "           and {} more: s3diode runs show {run}{expect}",
                    lines.len()
                ));
            }
        };
    let none = &mut std::iter::empty();

    if detail == Detail::Full {
        match record.is_served() {
            true => section(
                "sandbox",
                "a platform's, which s3diode did not see".to_owned(),
                none,
            ),
            false => section("command", record.command.join(" "), none),
        }
        if !record.mounts.is_empty() {
            section(
                "mounts",
                count(record.mounts.len(), "path"),
                &mut record.mounts.iter().cloned(),
            );
        }
        if !record.masked.is_empty() {
            section(
                "masked",
                count(record.masked.len(), "path"),
                &mut record.masked.iter().cloned(),
            );
        }
        section("started", format!("{:.0}", record.started), none);
        record
            .exit_code
            .inspect(|code| section("exit", code.to_string(), none));
    }
    if let Some(digest) = &inputs.digest {
        let digest = if detail == Detail::Full {
            format!(", {digest}")
        } else {
            String::new()
        };
        section(
            "inputs",
            format!(
                "{}, {}{digest}",
                count(inputs.objects, "object"),
                Size(inputs.bytes)
            ),
            none,
        );
    }
    if inputs.digest.is_some() && record.state() != State::Running {
        let mut heading = format!(
            "{}, {}",
            count(outbox.objects, "object"),
            Size(outbox.bytes)
        );
        if let Some(changes) = changes(outputs) {
            heading += &format!(" ({changes})");
        }
        let released = outputs.iter().filter(|output| output.released).count();
        if record.state() != State::Released && !outputs.is_empty() {
            heading += &if released == 0 {
                ", none released".to_owned()
            } else {
                format!(", {released} released")
            };
        }
        section(
            "outputs",
            heading,
            &mut outputs
                .iter()
                .map(|output| output_line(output, record.state(), detail)),
        );
    }
    if !deletes.is_empty() {
        let mut heading = count(deletes.len(), "object");
        if record.state() != State::Released {
            let done = deletes.iter().filter(|delete| delete.released).count();
            heading += &if done == 0 {
                ", none deleted yet".to_owned()
            } else {
                format!(", {done} deleted")
            };
        }
        section(
            "deletes",
            heading,
            &mut deletes
                .iter()
                .map(|delete| delete_line(delete, record.state())),
        );
    }
    let dropped = dropped_lines(outputs);
    if !dropped.is_empty() {
        section(
            "dropped",
            "metadata and settings that a release leaves out".to_owned(),
            &mut dropped.into_iter(),
        );
    }
    if !work_files.is_empty() || record.unnamed_work_files {
        let mut heading = format!(
            "{} in the work folder, not sent anywhere",
            count(work_files.len(), "file")
        );
        if record.unnamed_work_files {
            heading += ", and others that are not kept";
        }
        if work_files.iter().any(|file| file.kept) {
            heading += &format!(": s3diode runs cat {run} PATH{expect}");
        }
        // A result is more often near the top than inside an unpacked archive.
        let mut by_depth = Vec::from_iter(work_files);
        by_depth.sort_by_key(|file| file.path.matches('/').count());
        section(
            "files",
            heading,
            &mut by_depth.into_iter().map(work_file_line),
        );
    }
    if !record.lost_files.is_empty() {
        let heading = "changes to these files, and to any others in the last second before a crash"
            .to_owned();
        section("lost", heading, &mut record.lost_files.iter().cloned());
    }
    if outbox.damaged > 0 {
        section(
            "lost",
            format!(
                "{} that a power cut damaged",
                count(outbox.damaged, "write")
            ),
            none,
        );
    }
    if denied.count > 0 {
        section(
            "denied",
            count(denied.count, "request"),
            &mut denied.requests.iter().map(denial_line),
        );
    }
    if !violations.is_empty() {
        let lines = &mut violations
            .iter()
            .map(|violation| format!("{}: {}", violation.url, violation.message));
        section("refused", count(outbox.refused, "object"), lines);
    }
    // The other kinds are common in ordinary results, and are worth a line only while someone can act on them.
    let shows_all = record.state() == State::Held || detail == Detail::Full;
    let mut warnings = Vec::new();
    for output in outputs {
        for warning in output
            .warnings
            .iter()
            .filter(|warning| shows_all || warning.kind == CREDENTIAL)
        {
            warnings.push(format!("{}: {}", output.url, warning.message));
        }
    }
    if !warnings.is_empty() {
        section(
            "warnings",
            count(warnings.len(), "hint"),
            &mut warnings.into_iter(),
        );
    }
    if let (Some(bits), Detail::Full) = (record.capacity_bits, detail) {
        section("capacity", format!("at most {}", count(bits, "bit")), none);
    }
    if let (Some(digest), Detail::Full) = (outbox.digest, detail) {
        section("digest", digest.to_string(), none);
    }
    if record.state() == State::Held && receipt.changes() > 0 {
        let mut steps = vec![format!("s3diode runs cat {run} URL{expect}")];
        // For these two, the error below says what can be done. The same release would only fail again.
        if !matches!(record.reason(), Some(Reason::FalseView | Reason::Conflict)) {
            let only = if Review::default().check(receipt).is_ok() {
                ""
            } else {
                " --only GLOB"
            };
            steps.push(format!("s3diode runs release {run}{only}{expect}"));
        }
        steps.push(format!("s3diode runs discard {run}{expect}"));
        section(
            "next",
            format!("s3diode runs show {run} --format html{expect} > review.html"),
            &mut steps.into_iter(),
        );
    }
    match record.error() {
        // Nothing has gone wrong.
        Some(note) if record.reason() == Some(Reason::Closed) => {
            section("note", note.to_string(), none)
        }
        Some(error) => text.error(error),
        None => {}
    }
    text
}

/// For a printed command, so that it acts only on the outbox that is shown with it. Only a held run's can change.
pub fn expect_flag(record: &Record) -> String {
    let digest = record
        .outbox
        .digest
        .filter(|_| record.state() == State::Held);
    digest.map_or_else(String::new, |digest| format!(" --expect {digest}"))
}

/// Such as "held: the command timed out".
pub fn state(record: &Record) -> String {
    record.state().as_str().to_owned() + &why(record)
}

fn why(record: &Record) -> String {
    let Some(reason) = record.reason() else {
        return String::new();
    };
    let because = match reason {
        Reason::NotStarted => return ": the command never started".to_owned(),
        Reason::Hold | Reason::Closed if record.was_empty() => "it had nothing to release",
        _ if record.state() != State::Held && !record.was_empty() => return String::new(),
        Reason::CommandFailed => &format!(
            "the command exited with {}",
            record.exit_code.unwrap_or_default()
        ),
        Reason::Hold if record.conversation.is_some() => {
            "its conversation goes on until it is released"
        }
        Reason::Hold if record.is_served() => "it is sealed, and waits for its release",
        Reason::Timeout if record.is_served() => "its time to live ran out",
        Reason::Hold => "review was asked for",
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
    };
    format!(": {because}")
}

fn output_line(output: &Output, state: State, detail: Detail) -> String {
    let url = output.url.to_string();
    let mut line = format!("{:>9}  ", Size(output.bytes).to_string());
    if detail == Detail::Full {
        line += &format!(
            "{:7}  {:.12}  ",
            output
                .kind
                .as_deref()
                .or(output.format.as_deref())
                .unwrap_or("-"),
            output.sha256.to_string()
        );
    }
    // The name that the code chose comes last, so that it cannot pose as another column.
    if let Some(change) = output.change {
        line += &format!("{:9}  ", change.as_str());
    }
    if output.cut_short {
        line += "cut short  ";
    }
    line += progress(output.released, output.maybe_released, state);
    match output
        .destination
        .as_deref()
        .filter(|destination| *destination != url)
    {
        Some(destination) if detail == Detail::Full => line + &url + " -> " + destination,
        Some(destination) if output.released => line + destination,
        _ => line + &url,
    }
}

fn progress(is_released: bool, is_maybe_released: bool, state: State) -> &'static str {
    if is_released && state != State::Released {
        "released  "
    } else if is_maybe_released {
        "maybe released  "
    } else {
        ""
    }
}

/// Such as "2 added, 1 replaced". `None` if nothing goes to an updated place.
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
    (!parts.is_empty()).then(|| parts.join(", "))
}

fn delete_line(delete: &Delete, state: State) -> String {
    let progress = progress(delete.released, delete.maybe_released, state);
    format!(
        "{:>9}  {progress}{}",
        Size(delete.bytes).to_string(),
        delete.destination
    )
}

fn dropped_lines(outputs: &[Output]) -> Vec<String> {
    let mut by_header = BTreeMap::<&str, Vec<&Output>>::new();
    for output in outputs {
        for header in &output.dropped {
            by_header.entry(header).or_default().push(output);
        }
    }
    let line = |(header, outputs): (&str, Vec<&Output>)| match outputs.as_slice() {
        [only] => format!("{header} of {}", only.url),
        all => format!("{header} of {}", count(all.len(), "object")),
    };
    by_header.into_iter().map(line).collect()
}

fn work_file_line(file: &WorkFile) -> String {
    format!(
        "{:>9}  {}{}",
        Size(file.bytes).to_string(),
        if file.kept { "" } else { "not kept  " },
        file.path
    )
}

fn denial_line(
    Denial {
        operation,
        url,
        reason,
        count,
        ..
    }: &Denial,
) -> String {
    let times = if *count > 1 {
        format!("{count} × ")
    } else {
        String::new()
    };
    format!("{times}{operation} {url}: {reason}")
}
