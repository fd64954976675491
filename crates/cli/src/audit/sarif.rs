//! An audit's report as SARIF 2.1.0, for code scanning.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use s3diode_audit::{Effect, Evidence, Severity, SourcePosition, Subject};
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
/// Each rule with what it means, and with the score by which code scanning ranks it.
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
    let mut results = Vec::new();
    for judged in &report.subjects {
        results.extend(results_of(judged, files));
    }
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
    for capability in &subject.capabilities {
        if !capability.is_channel() {
            continue;
        }
        let rule = Verdict::of(capability.inbound, capability.outbound, false).as_str();
        let claim = wording::capability(capability);
        results.push(finding(subject, rule, &claim, &capability.evidence, files));
    }
    for grant in &subject.other_grants {
        let claim = wording::grant(grant);
        results.push(finding(
            subject,
            "other-grant",
            &claim,
            &grant.evidence,
            files,
        ));
    }
    if subject.verdict == Verdict::Unknown {
        let position = subject.defined_at.as_ref();
        results.push(unknown(
            &wording::title(subject),
            &subject.doubts,
            &fix(subject),
            position,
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
    match subject.fixes.first() {
        Some(fix) => format!(" Fix: {fix}."),
        None => String::new(),
    }
}

fn finding(
    subject: &Subject,
    rule: &str,
    claim: &str,
    evidence: &Evidence,
    files: &[String],
) -> Value {
    // A policy that AWS manages is in no file, so it has no location.
    let in_files: Vec<_> = evidence
        .statements
        .iter()
        .filter(|cited| files.contains(&cited.excerpt.position.file))
        .collect();
    let allowing = in_files
        .iter()
        .find(|cited| cited.effect == Effect::Allow)
        .map(|cited| &cited.excerpt.position);
    let mut related = Vec::new();
    for (id, cited) in in_files.iter().enumerate() {
        let mut physical = location(Some(&cited.excerpt.position), files);
        physical["region"]["snippet"] = json!({"text": cited.excerpt.snippet});
        let message = message(&wording::statement(cited));
        related.push(json!({"id": id, "physicalLocation": physical, "message": message}));
    }
    let mut reasons = String::new();
    for reason in &evidence.reasons {
        reasons += &format!(" Not certain: {reason}.");
    }
    let within = match allowing.and_then(|position| position.resource.as_ref()) {
        Some(name) => format!(", by {name}"),
        None => String::new(),
    };
    let title = wording::title(subject);
    let witness = wording::witness(&evidence.witness);
    let fix = fix(subject);
    json!({
        "ruleId": rule,
        "level": if evidence.certain && rule != "other-grant" { "error" } else { "warning" },
        "message": message(&format!("{title}, {claim}{within}. Witness: {witness}.{reasons}{fix}")),
        "locations": [{"physicalLocation": location(allowing.or(subject.defined_at.as_ref()), files)}],
        "relatedLocations": related,
        "partialFingerprints": fingerprint(&format!("{title} {claim}")),
    })
}

fn unknown(
    title: &str,
    doubts: &[String],
    fix: &str,
    position: Option<&SourcePosition>,
    files: &[String],
) -> Value {
    json!({
        "ruleId": "unknown",
        "level": "warning",
        "message": message(&format!("{title} is in doubt: {}.{fix}", doubts.join("; "))),
        "locations": [{"physicalLocation": location(position, files)}],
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

fn location(position: Option<&SourcePosition>, files: &[String]) -> Value {
    // A policy that AWS manages is in no file, so the first input stands in for it.
    let (file, line) = match position {
        Some(position) if !position.file.starts_with("arn:") => (&position.file, position.line),
        _ => (&files[0], 1),
    };
    let scheme = if file.starts_with('/') { "file://" } else { "" };
    let uri = format!(
        "{scheme}{}",
        utf8_percent_encode(file.trim_start_matches("./"), NOT_IN_A_PATH)
    );
    json!({"artifactLocation": {"uri": uri}, "region": {"startLine": line}})
}
