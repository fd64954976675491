//! An audit's report as Markdown, for a ticket or a pull request.

use s3diode_types::Result;
use s3diode_types::text::inert;

use super::view::{List, Section, View};
use crate::output::Text;

pub fn print(view: &View) -> Result<()> {
    let mut text = Text::default();
    text.line(format!("# s3diode audit: {}", view.verdict));
    text.line("");
    text.line(format!("{} {}", view.meaning, view.tally));
    if !view.rows.is_empty() {
        text.line("");
        text.line("| severity | verdict | subject | fix |");
        text.line("|---|---|---|---|");
    }
    for row in &view.rows {
        text.line(format!(
            "| {} | {} | {} | {} |",
            row.severity,
            row.verdict,
            plain(&row.title),
            plain(&row.advice)
        ));
    }
    for section in &view.sections {
        add_section(&mut text, section);
    }
    for list in &view.lists {
        add_list(&mut text, "##", list);
    }
    text.to_stdout()
}

fn add_section(text: &mut Text, section: &Section) {
    text.line("");
    text.line(format!("## {}", plain(&section.heading)));
    text.line("");
    for (name, fact) in &section.facts {
        text.line(format!("- {name}: {}", plain(fact)));
    }
    for finding in &section.findings {
        text.line(format!("- {}", plain(&finding.claim)));
        for line in &finding.lines {
            text.line(format!("  - {}", plain(line)));
        }
    }
    for statement in &section.statements {
        text.line("");
        text.line(plain(&statement.heading));
        if !statement.lines.is_empty() {
            text.line("");
        }
        // An indented block has no fence that its contents could close.
        for (number, line) in &statement.lines {
            text.line(format!("    {number:>6} | {line}"));
        }
    }
    for list in &section.lists {
        add_list(text, "###", list);
    }
}

fn add_list(text: &mut Text, level: &str, list: &List) {
    text.line("");
    text.line(format!("{level} {}", plain(&list.heading)));
    text.line("");
    for item in &list.items {
        text.line(format!("- {}", plain(item)));
    }
}

/// Each word that could become markup, a link or a mention is set as code, where nothing does.
fn plain(text: &str) -> String {
    // A bar ends a table's cell even inside code.
    let text = inert(text).replace('|', r"\u{7c}");
    let mut words = Vec::new();
    for word in text.split(' ').filter(|word| !word.is_empty()) {
        if is_harmless(word) {
            words.push(word.to_owned());
        } else {
            words.push(as_code(word));
        }
    }
    words.join(" ")
}

fn is_harmless(word: &str) -> bool {
    // Some renderers make a link of any host name, and GitHub makes a picture of :name:.
    let inner = word.trim_end_matches(['.', ',', ':', ';']);
    inner
        .chars()
        .all(|character| character.is_ascii_alphanumeric() || "(),'-".contains(character))
}

fn as_code(word: &str) -> String {
    let longest_run = word
        .split(|character| character != '`')
        .map(str::len)
        .max()
        .unwrap_or_default();
    let fence = "`".repeat(longest_run + 1);
    let space = if longest_run > 0 { " " } else { "" };
    format!("{fence}{space}{word}{space}{fence}")
}
