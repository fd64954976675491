//! What a report for people shows, and in which order. Text, Markdown and HTML only lay it out.
//!
//! Every string here may hold hostile text, and none is escaped yet.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::sync::Arc;

use s3diode_audit::{
    Capability, Cited, Evidence, Layer, Primitive, Severity, Subject, SubjectKind, Who,
};
use s3diode_types::Verdict;
use s3diode_types::text::count;

use super::outcome::{Judged, Outcome};
use super::wording;

pub struct View {
    pub verdict: &'static str,
    /// What the verdict says, as a sentence.
    pub meaning: &'static str,
    /// How many subjects there are of each severity.
    pub tally: String,
    /// One row for each subject, with the worst first.
    pub rows: Vec<Row>,
    pub sections: Vec<Section>,
    pub lists: Vec<List>,
}

pub struct Row {
    /// `-` if no channel was found.
    pub severity: &'static str,
    pub verdict: &'static str,
    pub title: String,
    /// The first fix, or the terms on which the subject is accepted.
    pub advice: String,
    pub is_accepted: bool,
}

/// The details of one subject.
pub struct Section {
    pub heading: String,
    pub facts: Vec<(&'static str, String)>,
    pub findings: Vec<Finding>,
    pub statements: Vec<Statement>,
    pub lists: Vec<List>,
}

pub struct Finding {
    /// The claim ends with the numbers of the statements that decide it.
    pub claim: String,
    pub lines: Vec<String>,
}

pub struct Statement {
    pub heading: String,
    /// Each line with its number in the file.
    pub lines: Vec<(usize, String)>,
}

/// A list that has at least one item.
pub struct List {
    pub heading: String,
    pub items: Vec<String>,
}

impl View {
    /// Unless `is_verbose`, the view has only the worst findings of the subjects that need
    /// attention.
    pub fn of(outcome: &Outcome, is_verbose: bool) -> Self {
        let mut order = Vec::from_iter(&outcome.subjects);
        order.sort_by_key(|judged| {
            let subject = &judged.subject;
            let is_settled = subject.verdict == Verdict::Contained || judged.accepted.is_some();
            (
                is_settled,
                subject.severity.is_none(),
                subject.severity,
                subject.verdict == Verdict::Contained,
            )
        });
        let shared_doubts = HashSet::from_iter(&outcome.doubts);
        let mut sections = Vec::new();
        for judged in &order {
            // What a pass leaves open is in its notes.
            let has_more_to_say =
                judged.subject.verdict != Verdict::Contained || !judged.subject.notes.is_empty();
            if is_verbose || (has_more_to_say && judged.accepted.is_none()) {
                sections.push(Section::of(&judged.subject, &shared_doubts, is_verbose));
            }
        }

        let mut lists = Vec::new();
        lists.extend(List::of("in doubt", outcome.doubts.clone()));
        if let Some(usage) = &outcome.baseline {
            lists.extend(List::of(
                &format!("baseline {}", usage.file),
                usage.remarks(),
            ));
        }
        lists.extend(List::of("notes", outcome.notes.clone()));
        lists.extend(List::of("not examined", outcome.not_examined.clone()));
        Self {
            verdict: outcome.verdict.as_str(),
            meaning: meaning(outcome.verdict),
            tally: tally(&outcome.subjects),
            rows: order.into_iter().map(Row::of).collect(),
            sections,
            lists,
        }
    }
}

fn meaning(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::TwoWay => "S3 can carry instructions in, and results out.",
        Verdict::Inbound => "S3 can carry instructions in.",
        Verdict::Outbound => "S3 can carry results out.",
        Verdict::Contained => {
            "By these inputs, S3 can carry no message to or from the subjects below."
        }
        Verdict::Unknown => "No channel was found, but the inputs do not show enough for a pass.",
    }
}

fn tally(subjects: &[Judged]) -> String {
    let number = |is_counted: &dyn Fn(&Judged) -> bool| {
        subjects.iter().filter(|judged| is_counted(judged)).count()
    };
    let mut parts = Vec::new();
    for severity in [Severity::High, Severity::Medium, Severity::Low] {
        let name = format!("{} ({})", severity.as_str(), wording::severity(severity));
        parts.push((
            number(&|judged| judged.subject.severity == Some(severity)),
            name,
        ));
    }
    for verdict in [Verdict::Unknown, Verdict::Contained] {
        parts.push((
            number(&|judged| judged.subject.verdict == verdict),
            verdict.as_str().to_owned(),
        ));
    }
    parts.retain(|(number, _)| *number > 0);
    let parts = Vec::from_iter(
        parts
            .into_iter()
            .map(|(number, name)| format!("{number} {name}")),
    );
    let mut tally = count(subjects.len(), "subject");
    if !parts.is_empty() {
        tally += &format!(": {}", parts.join(", "));
    }
    match number(&|judged| judged.accepted.is_some()) {
        0 => tally + ".",
        accepted => format!("{tally}. The baseline accepts {accepted}."),
    }
}

impl Row {
    fn of(Judged { subject, accepted }: &Judged) -> Self {
        let advice = match accepted {
            Some(entry) => entry.mark(),
            None => subject.fixes.first().cloned().unwrap_or_default(),
        };
        Self {
            severity: subject.severity.map_or("-", Severity::as_str),
            verdict: subject.verdict.as_str(),
            title: wording::title(subject),
            advice,
            is_accepted: accepted.is_some(),
        }
    }
}

impl Section {
    fn of(subject: &Subject, shared_doubts: &HashSet<&String>, is_verbose: bool) -> Self {
        let mut claims = Vec::new();
        for capability in shown_capabilities(subject, is_verbose) {
            claims.push((wording::capability(capability), &capability.evidence));
        }
        // Beside a channel, the doubts name these well enough.
        if is_verbose || subject.verdict == Verdict::Unknown {
            claims.extend(
                subject
                    .other_grants
                    .iter()
                    .map(|grant| (wording::grant(grant), &grant.evidence)),
            );
        }
        // A statement decides many things, so it is shown once, under a number.
        let mut cited = Vec::new();
        let findings = claims
            .into_iter()
            .map(|(claim, evidence)| Finding::of(claim, evidence, &mut cited))
            .collect();
        let statements = cited
            .into_iter()
            .zip(1..)
            .map(|(cited, number)| Statement::of(cited, number, is_verbose));

        let mut lists = Vec::new();
        // The summary already shows the first fix.
        if is_verbose || subject.fixes.len() > 1 {
            lists.extend(List::of("fixes", subject.fixes.clone()));
        }
        if is_verbose || subject.severity != Some(Severity::High) {
            let mut items = Vec::new();
            for shared in &subject.read_write_prefixes {
                let caller = wording::caller(shared.caller);
                items.push(format!(
                    "{} by {caller}, such as {}",
                    shared.prefix, shared.example
                ));
            }
            lists.extend(List::of("both readable and writable", items));
        }
        let own_doubts = subject
            .doubts
            .iter()
            .filter(|doubt| !shared_doubts.contains(doubt));
        lists.extend(List::of("in doubt", own_doubts.cloned().collect()));
        lists.extend(List::of("notes", subject.notes.clone()));
        Self {
            heading: format!("{}: {}", wording::title(subject), subject.verdict.as_str()),
            facts: facts(subject, is_verbose),
            findings,
            statements: statements.collect(),
            lists,
        }
    }
}

fn facts(subject: &Subject, is_verbose: bool) -> Vec<(&'static str, String)> {
    let mut facts = vec![("id", subject.id.clone())];
    if let Some(position) = &subject.defined_at {
        facts.push(("defined at", position.to_string()));
    }
    if subject.kind != SubjectKind::Role
        && let Some(arn) = &subject.role
    {
        facts.push(("role", arn.clone()));
    }
    for route in &subject.routes {
        facts.push(("route", route.clone()));
    }
    if let Some(works_outside) = subject.credentials_work_outside_vpc
        && (is_verbose || !is_open(subject))
    {
        facts.push((
            "the role reads",
            wording::read_scope(subject.read_scope).to_owned(),
        ));
        let outside = if works_outside {
            "also work"
        } else {
            "do not work"
        };
        facts.push((
            "its credentials",
            format!("{outside} on S3 from outside the VPC"),
        ));
    }
    facts
}

/// Whether the subject has a way to S3 that no endpoint policy binds.
fn is_open(subject: &Subject) -> bool {
    subject
        .capabilities
        .iter()
        .flat_map(|capability| &capability.evidence.statements)
        .any(|cited| cited.layer == Layer::Network)
}

/// The widest channel of other callers, and the role's widest in each direction.
fn shown_capabilities(subject: &Subject, is_verbose: bool) -> Vec<&Capability> {
    if is_verbose {
        return subject.capabilities.iter().collect();
    }
    let mut of_others = Vec::new();
    let mut inward = Vec::new();
    let mut outward = Vec::new();
    for capability in &subject.capabilities {
        if !capability.is_channel() {
            continue;
        }
        if capability.caller != Who::Role {
            of_others.push(capability);
        } else if capability.primitive == Primitive::Write {
            outward.push(capability);
        } else {
            inward.push(capability);
        }
    }
    let mut shown = Vec::from_iter(widest(of_others));
    // On an open way, the role's rights make no difference.
    if shown.is_empty() || !is_open(subject) {
        shown.extend(widest(inward));
        shown.extend(widest(outward));
    }
    shown
}

/// The channel with the most distant owner. Among equals, a certain channel comes first, and then a
/// write.
fn widest(channels: Vec<&Capability>) -> Option<&Capability> {
    channels.into_iter().min_by_key(|channel| {
        (
            Reverse(channel.owner),
            !channel.evidence.certain,
            channel.primitive != Primitive::Write,
        )
    })
}

impl Finding {
    /// Adds the finding's statements to `cited`. A statement's position in that list gives it its
    /// number.
    fn of<'a>(mut claim: String, evidence: &'a Evidence, cited: &mut Vec<&'a Cited>) -> Self {
        claim.push(' ');
        for statement in &evidence.statements {
            let is_this_statement = |other: &&Cited| {
                Arc::ptr_eq(&statement.excerpt, &other.excerpt) && statement.layer == other.layer
            };
            let index = cited
                .iter()
                .position(is_this_statement)
                .unwrap_or(cited.len());
            if index == cited.len() {
                cited.push(statement);
            }
            claim += &format!(" [{}]", index + 1);
        }
        let mut lines = vec![
            format!("actions: {}", wording::actions(evidence)),
            format!("witness: {}", wording::witness(&evidence.witness)),
        ];
        lines.extend(
            evidence
                .reasons
                .iter()
                .map(|reason| format!("not certain: {reason}")),
        );
        Self { claim, lines }
    }
}

impl Statement {
    fn of(cited: &Cited, number: usize, is_verbose: bool) -> Self {
        let excerpt = &cited.excerpt;
        let mut lines = Vec::new();
        // For a way, the excerpt is a whole resource, of which only one setting matters.
        if is_verbose || cited.layer != Layer::Network {
            for (number, line) in excerpt.numbers.iter().zip(excerpt.snippet.lines()) {
                lines.push((*number, line.replace('\t', "    ")));
            }
        }
        Self {
            heading: format!(
                "[{number}] {}, {}",
                excerpt.position,
                wording::statement(cited)
            ),
            lines,
        }
    }
}

impl List {
    fn of(heading: &str, items: Vec<String>) -> Option<Self> {
        if items.is_empty() {
            return None;
        }
        Some(Self {
            heading: heading.to_owned(),
            items,
        })
    }
}
