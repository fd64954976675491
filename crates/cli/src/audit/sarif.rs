//! An audit's report as SARIF 2.1.0, for code scanning.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use s3diode_audit::{Effect, Evidence, Place, Severity, Subject};
use s3diode_types::text::inert;
use s3diode_types::{Digest, Verdict};
use serde_json::{Value, json};

use super::outcome::{Judged, Outcome};
use super::wording;

const NOT_IN_A_PATH: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'/')
    .remove(b'.')
    .remove(b'-')
    .remove(b'_');
/// Each with what it means, and with the score by which code scanning ranks it.
const RULES: [(&str, &str, &str); 5] = [
    (
        "two-way",
        "S3 can carry instructions into the sandbox, and results out of it",
        "9.0",
    ),
    ("outbound", "S3 can carry results out of the sandbox", "7.5"),
    (
        "inbound",
        "S3 can carry instructions into the sandbox",
        "7.0",
    ),
    (
        "other-grant",
        "A grant leads beyond plain buckets, where the audit does not follow",
        "5.0",
    ),
    (
        "unknown",
        "The inputs are not enough to call the sandbox contained",
        "4.0",
    ),
];
const HELP: &str = "Each result ends with the fix for its subject.";

/// `files` are the names of the inputs. There is at least one.
pub fn log(report: &Outcome, files: &[String]) -> Value {
    let mut results = Vec::from_iter(
        report
            .subjects
            .iter()
            .flat_map(|one| results_of(one, files)),
    );
    let doubts = Vec::from_iter(report.doubts_without_subject().cloned());
    if !doubts.is_empty() {
        results.push(unknown("the audit", &doubts, "", None, files));
    }

    let rules = RULES.map(|(id, meaning, score)| {
        json!({
            "id": id,
            "shortDescription": {"text": meaning},
            "fullDescription": {"text": format!("{meaning}.")},
            "help": {"text": HELP},
            "properties": {"tags": ["security"], "security-severity": score},
        })
    });
    json!({
        "version": "2.1.0",
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "runs": [{
            "tool": {"driver": {"name": "s3diode", "version": env!("CARGO_PKG_VERSION"), "rules": rules}},
            "results": results,
            "properties": {"verdict": report.verdict, "notes": report.notes, "not_examined": report.not_examined},
        }],
    })
}

fn results_of(Judged { subject, accepted }: &Judged, files: &[String]) -> Vec<Value> {
    let mut results = Vec::new();
    for one in subject
        .capabilities
        .iter()
        .filter(|one| one.inbound || one.outbound)
    {
        let rule = Verdict::of(one.inbound, one.outbound, false).as_str();
        results.push(finding(
            subject,
            rule,
            &wording::capability(one),
            &one.evidence,
            files,
        ));
    }
    for one in &subject.other_grants {
        results.push(finding(
            subject,
            "other-grant",
            &wording::grant(one),
            &one.evidence,
            files,
        ));
    }
    if subject.verdict == Verdict::Unknown {
        let place = subject.defined_at.as_ref();
        results.push(unknown(
            &wording::title(subject),
            &subject.doubts,
            &fix(subject),
            place,
            files,
        ));
    }
    for result in &mut results {
        result["properties"] =
            json!({"id": subject.id, "severity": subject.severity.map(Severity::as_str)});
        if let Some(entry) = accepted {
            result["suppressions"] =
                json!([{"kind": "external", "justification": inert(&entry.mark())}]);
        }
    }
    results
}

fn fix(subject: &Subject) -> String {
    subject
        .fixes
        .first()
        .map(|fix| format!(" Fix: {fix}."))
        .unwrap_or_default()
}

fn finding(
    subject: &Subject,
    rule: &str,
    claim: &str,
    evidence: &Evidence,
    files: &[String],
) -> Value {
    // A policy that AWS manages is in no file.
    let cited = Vec::from_iter(
        evidence
            .statements
            .iter()
            .filter(|one| files.contains(&one.excerpt.place.file)),
    );
    let allowing = cited
        .iter()
        .find(|one| one.effect == Effect::Allow)
        .map(|one| &one.excerpt.place);
    let related = cited.iter().enumerate().map(|(id, one)| {
        let mut physical = location(Some(&one.excerpt.place), files);
        physical["region"]["snippet"] = json!({"text": one.excerpt.snippet});
        json!({"id": id, "physicalLocation": physical, "message": message(&wording::statement(one))})
    });
    let reasons = String::from_iter(
        evidence
            .reasons
            .iter()
            .map(|reason| format!(" Not certain: {reason}.")),
    );
    let within = allowing
        .and_then(|place| place.resource.as_ref())
        .map(|name| format!(", by {name}"));
    let within = within.unwrap_or_default();
    let title = wording::title(subject);
    let witness = wording::witness(&evidence.witness);
    let fix = fix(subject);
    json!({
        "ruleId": rule,
        "level": if evidence.certain && rule != "other-grant" { "error" } else { "warning" },
        "message": message(&format!("{title}, {claim}{within}. Witness: {witness}.{reasons}{fix}")),
        "locations": [{"physicalLocation": location(allowing.or(subject.defined_at.as_ref()), files)}],
        "relatedLocations": Vec::from_iter(related),
        "partialFingerprints": fingerprint(&format!("{title} {claim}")),
    })
}

fn unknown(
    title: &str,
    doubts: &[String],
    fix: &str,
    place: Option<&Place>,
    files: &[String],
) -> Value {
    json!({
        "ruleId": "unknown",
        "level": "warning",
        "message": message(&format!("{title} is in doubt: {}.{fix}", doubts.join("; "))),
        "locations": [{"physicalLocation": location(place, files)}],
        "partialFingerprints": fingerprint(title),
    })
}

/// Square brackets would make a link of hostile text.
fn message(text: &str) -> Value {
    json!({"text": inert(text).replace('\\', r"\\").replace('[', r"\[").replace(']', r"\]")})
}

fn fingerprint(identity: &str) -> Value {
    json!({"s3diode/v1": Digest::of(identity.as_bytes()).to_string()})
}

fn location(place: Option<&Place>, files: &[String]) -> Value {
    // A policy that AWS manages is in no file.
    let place = place.filter(|place| !place.file.starts_with("arn:"));
    let (file, line) = place.map_or((&files[0], 1), |place| (&place.file, place.line));
    let scheme = if file.starts_with('/') { "file://" } else { "" };
    let uri = format!(
        "{scheme}{}",
        utf8_percent_encode(file.trim_start_matches("./"), NOT_IN_A_PATH)
    );
    json!({"artifactLocation": {"uri": uri}, "region": {"startLine": line}})
}
