//! The report for a person.

use s3diode_detect::{Answer, Coverage, Evidence, Finding, Kind, Report, Requests, Seen, Severity};
use s3diode_types::Size;
use s3diode_types::text::count;

use crate::baseline::Usage;
use crate::output::Text;

// The text shows at most this many of each thing. The JSON has the rest.
const FINDINGS: usize = 100;
const EVENTS: usize = 16;
const DAMAGE: usize = 50;
const URL_CHARS: usize = 120;
/// Principals, buckets, and gaps.
const NAMED: usize = 20;

pub fn whole(report: &Report, baseline: Option<&Usage>) -> Text {
    let mut text = Text::default();
    // Accepted findings go last, so that they cannot push a new finding off the page.
    let mut findings: Vec<&Finding> = report.findings.iter().collect();
    findings.sort_by_key(|finding| finding.accepted.is_some());
    for finding in findings.iter().take(FINDINGS) {
        add_finding(&mut text, finding);
    }
    if findings.len() > FINDINGS {
        let more = findings.len() - FINDINGS;
        text.line(format!("{more} more are listed with --format json."));
        text.line("");
    }
    add_ending(&mut text, report, baseline);
    text
}

pub fn without_findings(report: &Report, baseline: Option<&Usage>) -> Text {
    let mut text = Text::default();
    add_ending(&mut text, report, baseline);
    text
}

fn add_finding(text: &mut Text, finding: &Finding) {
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
        origin(finding, "sandbox")
    ));
    if let Some(peer) = &finding.peer {
        text.line(format!("  peer:    {peer}{}", origin(finding, "peer")));
    }
    text.line(format!("  id:      {}", finding.id));
    text.line(format!("  {}", finding.summary));
    if let Some(accepted) = &finding.accepted {
        text.line(format!("  {}", accepted.mark));
        text.line("");
        return;
    }
    let mut rows = Vec::new();
    for event in finding.evidence.iter().take(EVENTS) {
        rows.push(row(event, finding.kind));
    }
    text.table(&rows);
    let more = (finding.evidence.len() - rows.len()) as u64 + finding.evidence_left_out;
    if more > 0 {
        text.line(format!("    and {}", count(more, "more event")));
    }
    for step in &finding.next_steps {
        text.line(format!("  next: {step}"));
    }
    text.line("");
}

/// Where the first request of the sandbox, or of the peer, came from.
fn origin(finding: &Finding, by: &str) -> String {
    let mut origin = String::new();
    let Some(first) = finding.evidence.iter().find(|event| event.by == by) else {
        return origin;
    };
    if let Some(address) = &first.address {
        origin += &format!(" from {address}");
    }
    if let Some(endpoint) = &first.vpc_endpoint {
        origin += &format!(" through {endpoint}");
    }
    origin
}

/// The sandbox chooses the key. It goes last, so that it cannot pass for another column.
fn row(event: &Evidence, kind: Kind) -> Vec<String> {
    let mut cells = vec![format!("    {}", event.time)];
    let by = match kind {
        Kind::Loop => event
            .round
            .map(|round| format!("round {round}  {}", event.by)),
        Kind::OneWay => Some(event.by.to_owned()),
        Kind::CredentialsOutside => event.address.clone(),
        Kind::Names | Kind::ForeignBucket | Kind::Poll => None,
    };
    cells.extend(by);
    cells.push(event.operation.clone());
    cells.push(match &event.error {
        Some(error) => error.clone(),
        None => Size(event.bytes).to_string(),
    });
    cells.push(event.event_id.clone());
    let mut url: String = event.url.chars().take(URL_CHARS).collect();
    if url.len() < event.url.len() {
        url.push('…');
    }
    cells.push(url);
    cells
}

/// Adds everything that follows the findings.
fn add_ending(text: &mut Text, report: &Report, baseline: Option<&Usage>) {
    text.line(format!("result: {}", result(report)));
    if baseline.is_some() {
        let findings = report
            .findings
            .iter()
            .filter(|finding| finding.accepted.is_some());
        let gaps = report.gaps.iter().filter(|gap| gap.accepted.is_some());
        text.line(format!(
            "  accepted: {} and {}",
            count(findings.count(), "finding"),
            count(gaps.count(), "doubt")
        ));
    }
    if report.findings_left_out > 0 {
        text.line(format!(
            "  not listed: {}, past the most that a report holds; narrow the search with \
             --principal",
            count(report.findings_left_out, "more finding")
        ));
    }
    if report.findings_below_min_severity > 0 {
        let findings = count(report.findings_below_min_severity, "finding");
        text.line(format!("  not listed: {findings}, below --min-severity"));
    }
    text.list("loops with declared peers", declared_loops(report));
    text.list("doubts", doubts(report));
    if let Some(usage) = baseline {
        usage.print(text);
    }
    text.list("sandboxes seen", principals(&report.seen, true));
    text.list("other principals seen", principals(&report.seen, false));
    text.list("buckets seen", buckets(&report.seen));
    text.list("coverage", coverage(&report.coverage));
    text.list("unreadable", unreadable(&report.coverage));
    text.list("blind spots", &report.blind_spots);
}

fn result(report: &Report) -> String {
    let number_of = |severity| {
        report
            .findings
            .iter()
            .filter(|finding| finding.severity == severity)
            .count()
    };
    match report.result {
        Answer::Findings => format!(
            "{}: {} high, {} medium, {} low",
            count(report.findings.len(), "finding"),
            number_of(Severity::High),
            number_of(Severity::Medium),
            number_of(Severity::Low)
        ),
        Answer::NothingFound => "nothing found for the sandboxes and buckets seen below".to_owned(),
        Answer::Unknown => {
            "unknown. These logs cannot show whether there was a channel.".to_owned()
        }
    }
}

fn declared_loops(report: &Report) -> Vec<String> {
    let mut lines = Vec::new();
    for found in report.declared_loops.iter().take(FINDINGS) {
        let peer = found.peer.as_deref().unwrap_or_default();
        let rounds = found.rounds.unwrap_or(0);
        lines.push(format!("{} and {peer}: {rounds} rounds", found.principal));
    }
    let more = report.declared_loops.len() - lines.len() + report.declared_loops_left_out;
    if more > 0 {
        lines.push(format!("and {more} more"));
    }
    lines
}

fn doubts(report: &Report) -> Vec<String> {
    // The last doubts are the summaries of the gaps, which are printed with their ids below.
    let without_gaps = report.doubts.len() - report.gaps.len();
    let mut lines = report.doubts[..without_gaps].to_vec();
    let mut gaps: Vec<_> = report.gaps.iter().collect();
    gaps.sort_by_key(|gap| gap.accepted.is_some());
    for gap in gaps.iter().take(NAMED) {
        lines.push(match &gap.accepted {
            Some(accepted) => format!("{} (id {}, {})", gap.summary, gap.id, accepted.mark),
            None => format!("{} (id {})", gap.summary, gap.id),
        });
    }
    add_count_of_rest(&mut lines, gaps.len());
    if gaps.iter().any(|gap| gap.accepted.is_none()) {
        lines.push(
            "Once you have checked a doubt that has an id, --baseline can accept it.".to_owned(),
        );
    }
    lines
}

/// Ends a list that shows only the first [`NAMED`] of `total` things.
fn add_count_of_rest(lines: &mut Vec<String>, total: usize) {
    if total > NAMED {
        lines.push(format!(
            "and {} more, which --format json lists",
            total - NAMED
        ));
    }
}

/// The lines for the sandboxes, or for all other principals.
fn principals(seen: &Seen, is_sandbox: bool) -> Vec<String> {
    let principals: Vec<_> = seen
        .principals
        .iter()
        .filter(|principal| principal.is_sandbox == is_sandbox)
        .collect();
    let mut lines = Vec::new();
    for principal in principals.iter().take(NAMED) {
        lines.push(format!(
            "{}: {}",
            principal.principal,
            requests(principal.requests)
        ));
    }
    add_count_of_rest(&mut lines, principals.len());
    lines
}

fn buckets(seen: &Seen) -> Vec<String> {
    let mut lines = Vec::new();
    for bucket in seen.buckets.iter().take(NAMED) {
        let mut line = format!("s3://{}: {}", bucket.bucket, requests(bucket.requests));
        if !bucket.is_used_by_a_sandbox {
            line += "; no sandbox was seen using it";
        }
        lines.push(line);
    }
    add_count_of_rest(&mut lines, seen.buckets.len());
    lines
}

fn requests(requests: Requests) -> String {
    format!(
        "{}, {}, {}",
        count(requests.reads, "read"),
        count(requests.writes, "write"),
        count(requests.others, "other request")
    )
}

fn coverage(coverage: &Coverage) -> Vec<String> {
    let mut lines = vec![format!(
        "{} with {}, {} of them for S3; {} unreadable",
        count(coverage.files, "file"),
        count(coverage.records, "record"),
        coverage.s3_records,
        coverage.unreadable
    )];
    if let Some(first) = coverage.first
        && let Some(last) = coverage.last
    {
        lines.push(format!(
            "{} on {}, from {first} to {last}",
            count(coverage.data_events, "data event"),
            count(coverage.buckets, "bucket")
        ));
        let noun = if coverage.sandboxes == 1 {
            "sandbox"
        } else {
            "sandboxes"
        };
        lines.push(format!(
            "{} of them by {} {noun}",
            coverage.sandbox_data_events, coverage.sandboxes
        ));
    }
    let mut skipped = Vec::new();
    for (number, noun, remark) in [
        (coverage.duplicates, "duplicate", ""),
        (
            coverage.outside_window,
            "record",
            " outside --since and --until",
        ),
        (coverage.digest_files, "digest file", ""),
        (coverage.empty_files, "empty file", ""),
        (coverage.control_messages, "control message", ""),
    ] {
        if number > 0 {
            skipped.push(count(number, noun) + remark);
        }
    }
    if !skipped.is_empty() {
        lines.push(format!("skipped: {}", skipped.join(", ")));
    }
    lines
}

fn unreadable(coverage: &Coverage) -> Vec<String> {
    let mut lines = Vec::new();
    for damage in coverage.damaged.iter().take(DAMAGE) {
        lines.push(match damage.line {
            Some(line) => format!("{}, line {line}: {}", damage.file, damage.cause),
            None => format!("{}: {}", damage.file, damage.cause),
        });
    }
    let more = coverage.unreadable.saturating_sub(lines.len() as u64);
    if more > 0 {
        lines.push(format!("and {more} more"));
    }
    lines
}
