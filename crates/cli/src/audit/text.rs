//! An audit's report for a terminal: the verdict, a line for each subject, and then the details.

use s3diode_types::Result;
use s3diode_types::text::inert;

use super::view::{List, Section, View};
use crate::output::Text;

/// A longer title pushes its own fix to the right, and not those of all the other subjects.
const MAX_ALIGNED_TITLE: usize = 40;

pub fn print(view: &View) -> Result<()> {
    summary(view).to_stdout()?;
    for section in &view.sections {
        details(section).to_stdout()?;
    }
    let mut text = Text::default();
    for list in &view.lists {
        text.list(&list.heading, &list.items);
    }
    text.to_stdout()
}

fn summary(view: &View) -> Text {
    let mut text = Text::default();
    text.line(format!("verdict: {}. {}", view.verdict, view.meaning));
    text.line(&view.tally);
    if !view.rows.is_empty() {
        text.line("");
    }
    let lengths = view
        .rows
        .iter()
        .map(|row| inert(&row.title).chars().count());
    let width = lengths
        .filter(|length| *length <= MAX_ALIGNED_TITLE)
        .max()
        .unwrap_or_default();
    for row in &view.rows {
        text.line(format!(
            "{:6}  {:9}  {:width$}  {}",
            row.severity,
            row.verdict,
            inert(&row.title),
            row.advice
        ));
    }
    text
}

fn details(section: &Section) -> Text {
    let mut text = Text::default();
    text.line("");
    text.line(&section.heading);
    text.table(&Vec::from_iter(
        section
            .facts
            .iter()
            .map(|(name, fact)| vec![format!("  {name}"), fact.clone()]),
    ));
    for finding in &section.findings {
        text.line(format!("  {}", finding.claim));
        for line in &finding.lines {
            text.line(format!("    {line}"));
        }
    }
    for statement in &section.statements {
        text.line(format!("  {}", statement.heading));
        for (number, line) in &statement.lines {
            text.line(format!("  {number:>6} | {line}"));
        }
    }
    for List { heading, items } in &section.lists {
        text.line(format!("  {heading}:"));
        for item in items {
            text.line(format!("    - {item}"));
        }
    }
    text
}
