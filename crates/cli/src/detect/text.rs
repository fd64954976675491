//! The report for a person.

use s3diode_detect::{Answer, Coverage, Evidence, Finding, Kind, Report, Seen, Severity};
use s3diode_types::Size;
use s3diode_types::text::count;

use crate::baseline::Usage;
use crate::output::Text;

/// The rest of each is in the JSON.
const FINDINGS: usize = 100;
const EVENTS: usize = 16;
const DAMAGE: usize = 50;
const URL_CHARS: usize = 120;
/// Principals, buckets, and gaps.
const NAMED: usize = 20;

pub fn whole(report: &Report, baseline: Option<&Usage>) -> Text {
    let mut text = Text::default();
    // Accepted findings must not push a new one off the page.
    let mut findings = Vec::from_iter(&report.findings);
    findings.sort_by_key(|one| one.accepted.is_some());
    for one in findings.into_iter().take(FINDINGS) {
        finding(&mut text, one);
    }
    if report.findings.len() > FINDINGS {
        text.line(format!(
            "{} more are listed with --format json.",
            report.findings.len() - FINDINGS
        ));
        text.line("");
    }
    ending(&mut text, report, baseline);
    text
}

pub fn without_findings(report: &Report, baseline: Option<&Usage>) -> Text {
    let mut text = Text::default();
    ending(&mut text, report, baseline);
    text
}

fn finding(text: &mut Text, finding: &Finding) {
    let place = |by: &str| {
        let first = finding.evidence.iter().find(|one| one.by == by);
        let parts = first
            .iter()
            .flat_map(|one| [("from", &one.address), ("through", &one.vpc_endpoint)]);
        String::from_iter(
            parts.filter_map(|(word, value)| Some(format!(" {word} {}", value.as_ref()?))),
        )
    };
    text.line(format!(
        "{}: {}, {} to {}",
        finding.severity.as_str(),
        finding.kind.as_str(),
        finding.first,
        finding.last
    ));
    text.line(format!(
        "  sandbox: {}{}",
        finding.principal,
        place("sandbox")
    ));
    finding
        .peer
        .iter()
        .for_each(|peer| text.line(format!("  peer:    {peer}{}", place("peer"))));
    text.line(format!("  id:      {}", finding.id));
    text.line(format!("  {}", finding.summary));
    if let Some(accepted) = &finding.accepted {
        text.line(format!("  {}", accepted.mark));
        text.line("");
        return;
    }
    text.table(&Vec::from_iter(
        finding
            .evidence
            .iter()
            .take(EVENTS)
            .map(|event| row(event, finding.kind)),
    ));
    let more = finding.evidence.len().saturating_sub(EVENTS) as u64 + finding.evidence_left_out;
    if more > 0 {
        text.line(format!("    and {}", count(more, "more event")));
    }
    finding
        .next_steps
        .iter()
        .for_each(|step| text.line(format!("  next: {step}")));
    text.line("");
}

/// The key goes last, so that it cannot pass for another column.
fn row(event: &Evidence, kind: Kind) -> Vec<String> {
    let by = match kind {
        Kind::Loop => event
            .round
            .map(|round| format!("round {round}  {}", event.by)),
        Kind::OneWay => Some(event.by.to_owned()),
        Kind::CredentialsOutside => event.address.clone(),
        Kind::Names | Kind::ForeignBucket | Kind::Poll => None,
    };
    let outcome = event
        .error
        .clone()
        .unwrap_or_else(|| Size(event.bytes).to_string());
    let mut url = String::from_iter(event.url.chars().take(URL_CHARS));
    if url.len() < event.url.len() {
        url.push('…');
    }
    let rest = [
        event.operation.clone(),
        outcome,
        event.event_id.clone(),
        url,
    ];
    [format!("    {}", event.time)]
        .into_iter()
        .chain(by)
        .chain(rest)
        .collect()
}

fn ending(text: &mut Text, report: &Report, baseline: Option<&Usage>) {
    let with = |severity| {
        report
            .findings
            .iter()
            .filter(|one| one.severity == severity)
            .count()
    };
    text.line(match report.result {
        Answer::Findings => format!(
            "result: {}: {} high, {} medium, {} low",
            count(report.findings.len(), "finding"),
            with(Severity::High),
            with(Severity::Medium),
            with(Severity::Low)
        ),
        Answer::NothingFound => {
            "result: nothing found for the sandboxes and buckets seen below".to_owned()
        }
        Answer::Unknown => {
            "result: unknown. These logs cannot show whether there was a channel.".to_owned()
        }
    });
    if baseline.is_some() {
        let findings = report
            .findings
            .iter()
            .filter(|one| one.accepted.is_some())
            .count();
        let gaps = report
            .gaps
            .iter()
            .filter(|one| one.accepted.is_some())
            .count();
        text.line(format!(
            "  accepted: {} and {}",
            count(findings, "finding"),
            count(gaps, "doubt")
        ));
    }
    let left_out = [
        (
            report.findings_left_out,
            "more finding",
            "past the most that a report holds; narrow the search with --principal",
        ),
        (
            report.findings_below_min_severity,
            "finding",
            "below --min-severity",
        ),
    ];
    for (number, noun, why) in left_out.into_iter().filter(|(number, ..)| *number > 0) {
        text.line(format!("  not listed: {}, {why}", count(number, noun)));
    }
    let declared = report.declared_loops.iter().take(FINDINGS).map(|one| {
        format!(
            "{} and {}: {} rounds",
            one.principal,
            one.peer.as_deref().unwrap_or_default(),
            one.rounds.unwrap_or(0)
        )
    });
    let more =
        report.declared_loops.len().saturating_sub(FINDINGS) + report.declared_loops_left_out;
    text.list(
        "loops with declared peers",
        declared.chain((more > 0).then(|| format!("and {more} more"))),
    );
    text.list("doubts", doubts(report));
    if let Some(usage) = baseline {
        usage.print(text);
    }
    seen(text, &report.seen);
    coverage(text, &report.coverage);
    text.list("blind spots", &report.blind_spots);
}

fn doubts(report: &Report) -> Vec<String> {
    let mut lines = Vec::from_iter(
        report
            .doubts
            .iter()
            .take(report.doubts.len() - report.gaps.len())
            .cloned(),
    );
    let mut gaps = Vec::from_iter(&report.gaps);
    gaps.sort_by_key(|gap| gap.accepted.is_some());
    for gap in gaps.iter().take(NAMED) {
        lines.push(match &gap.accepted {
            Some(accepted) => format!("{} (id {}, {})", gap.summary, gap.id, accepted.mark),
            None => format!("{} (id {})", gap.summary, gap.id),
        });
    }
    lines.extend(and_more(gaps.len()));
    if gaps.iter().any(|gap| gap.accepted.is_none()) {
        lines.push(
            "Once you have checked a doubt that has an id, --baseline can accept it.".to_owned(),
        );
    }
    lines
}

fn and_more(all: usize) -> Option<String> {
    (all > NAMED).then(|| format!("and {} more, which --format json lists", all - NAMED))
}

fn seen(text: &mut Text, seen: &Seen) {
    for (heading, is_sandbox) in [("sandboxes seen", true), ("other principals seen", false)] {
        let principals = Vec::from_iter(
            seen.principals
                .iter()
                .filter(|one| one.is_sandbox == is_sandbox),
        );
        let lines = principals.iter().take(NAMED).map(|one| {
            let reads = count(one.requests.reads, "read");
            let writes = count(one.requests.writes, "write");
            format!(
                "{}: {reads}, {writes}, {}",
                one.principal,
                count(one.requests.others, "other request")
            )
        });
        text.list(heading, lines.chain(and_more(principals.len())));
    }
    let lines = seen.buckets.iter().take(NAMED).map(|one| {
        let reads = count(one.requests.reads, "read");
        let writes = count(one.requests.writes, "write");
        let remark = if one.is_used_by_a_sandbox {
            ""
        } else {
            "; no sandbox was seen using it"
        };
        format!(
            "s3://{}: {reads}, {writes}, {}{remark}",
            one.bucket,
            count(one.requests.others, "other request")
        )
    });
    text.list("buckets seen", lines.chain(and_more(seen.buckets.len())));
}

fn coverage(text: &mut Text, all: &Coverage) {
    let mut lines = vec![format!(
        "{} with {}, {} of them for S3; {} unreadable",
        count(all.files, "file"),
        count(all.records, "record"),
        all.s3_records,
        all.unreadable
    )];
    if let Some((first, last)) = all.first.zip(all.last) {
        lines.push(format!(
            "{} on {}, from {first} to {last}",
            count(all.data_events, "data event"),
            count(all.buckets, "bucket")
        ));
        let sandboxes = if all.sandboxes == 1 {
            "sandbox"
        } else {
            "sandboxes"
        };
        lines.push(format!(
            "{} of them by {} {sandboxes}",
            all.sandbox_data_events, all.sandboxes
        ));
    }
    let skipped = [
        (all.duplicates, "duplicate", ""),
        (all.outside_window, "record", " outside --since and --until"),
        (all.digest_files, "digest file", ""),
        (all.empty_files, "empty file", ""),
        (all.control_messages, "control message", ""),
    ];
    let skipped = Vec::from_iter(
        skipped
            .iter()
            .filter(|one| one.0 > 0)
            .map(|(number, noun, rest)| count(*number, noun) + rest),
    );
    lines.extend((!skipped.is_empty()).then(|| format!("skipped: {}", skipped.join(", "))));
    text.list("coverage", lines);
    let damaged = all.damaged.iter().take(DAMAGE).map(|one| match one.line {
        Some(line) => format!("{}, line {line}: {}", one.file, one.cause),
        None => format!("{}: {}", one.file, one.cause),
    });
    let more = all
        .unreadable
        .saturating_sub(all.damaged.len().min(DAMAGE) as u64);
    text.list(
        "unreadable",
        damaged.chain((more > 0).then(|| format!("and {more} more"))),
    );
}
