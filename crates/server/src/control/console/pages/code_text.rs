//! Turns code into text that reads as the code runs, and names what could still mislead a reader.

use s3diode_types::text::inert;

use super::wording::number;

/// Each numbered line is an element of the page, so a piece with more lines has no numbers.
const MAX_NUMBERED_LINES: usize = 5000;
const MAX_LINES_NAMED: usize = 10;
/// A Braille pattern without dots, which looks like a space.
const BLANK_PATTERN: char = '\u{2800}';

/// Which characters end a line for the program that reads the code.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LineRules {
    /// A carriage return ends a line, by itself or together with a line feed.
    Python,
    /// Only a line feed does. For a shell, a carriage return is a letter of a word.
    Other,
}

#[derive(Default)]
pub struct CodeText {
    pub text: String,
    pub notes: Vec<String>,
}

impl CodeText {
    pub fn of(code: &str, rules: LineRules) -> Self {
        let mut code = code.to_owned();
        if rules == LineRules::Python {
            code = code.replace("\r\n", "\n").replace('\r', "\r\n");
        }
        let mut shown = Self::default();
        let mut changed_lines = Vec::new();
        for (index, line) in code.split('\n').enumerate() {
            let spelled = spell_out(line);
            if spelled != line {
                changed_lines.push(index + 1);
            }
            if index > 0 {
                shown.text.push('\n');
            }
            shown.text.push_str(&spelled);
        }
        shown.note_spelled_out(&changed_lines);
        if code.contains(['\r', '\u{2028}', '\u{2029}']) {
            shown.add_note(
                "Languages differ on where a line ends: Python and JavaScript end one at \\r, \
                 JavaScript also at \\u{2028} and \\u{2029}, and a shell at none of these.",
            );
        }
        if code.contains(char::REPLACEMENT_CHARACTER) {
            shown.add_note("The sign \u{fffd} may stand for bytes that are not UTF-8.");
        }
        if code.lines().take(2).any(declares_other_encoding) {
            shown.add_note(
                "This code declares an encoding other than UTF-8. In such an encoding, what looks \
                 like a comment or a string here can be code.",
            );
        }
        if shown.text.lines().count() > MAX_NUMBERED_LINES {
            shown.add_note(
                "The lines are too many to number, so a wrapped line looks like a new line.",
            );
        }
        shown
    }

    pub fn has_line_numbers(&self) -> bool {
        (1..=MAX_NUMBERED_LINES).contains(&self.text.lines().count())
    }

    pub fn add_note(&mut self, note: &str) {
        self.notes.push(note.to_owned());
    }

    /// Code can contain the very text of an escape, so the note says where the escapes are the page's.
    fn note_spelled_out(&mut self, lines: &[usize]) {
        if lines.is_empty() {
            return;
        }
        let first: Vec<String> = lines.iter().take(MAX_LINES_NAMED).map(number).collect();
        let mut list = first.join(", ");
        if lines.len() > first.len() {
            list += &format!(" and {} more", number(lines.len() - first.len()));
        }
        self.notes.push(format!(
            "Invisible characters are spelled out with a backslash in these lines: {list}."
        ));
    }
}

/// Spells out what is invisible, and what only looks like a space: after such a character, `#`
/// starts no comment in a shell.
fn spell_out(line: &str) -> String {
    // A backslash joins two lines only if nothing follows it, so blanks after one have to show.
    let mut body = line.trim_end_matches([' ', '\t']);
    if !body.ends_with('\\') {
        body = line;
    }
    let mut spelled = String::new();
    for character in body.chars() {
        if character == '\t' || character == ' ' {
            spelled.push(character);
        } else if character.is_whitespace() || character == BLANK_PATTERN {
            spelled.extend(character.escape_default());
        } else {
            spelled.push(character);
        }
    }
    for blank in line[body.len()..].chars() {
        spelled.extend(blank.escape_unicode());
    }
    let between_tabs: Vec<String> = spelled.split('\t').map(inert).collect();
    between_tabs.join("\t")
}

/// Python and Ruby take a script's encoding from a comment such as `# coding: utf-7`.
fn declares_other_encoding(line: &str) -> bool {
    let Some((_, comment)) = line.split_once('#') else {
        return false;
    };
    for after in comment.to_ascii_lowercase().split("coding").skip(1) {
        let Some(value) = after.strip_prefix([':', '=']) else {
            continue;
        };
        let name = value.split_whitespace().next().unwrap_or_default();
        if !matches!(name, "utf-8" | "utf8") {
            return true;
        }
    }
    false
}
