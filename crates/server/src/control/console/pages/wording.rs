//! Puts numbers, times, errors and the state of a run into words.

use jiff::Timestamp;
use s3diode_engine::{Reason, Record, State};
use s3diode_types::text::inert;
use s3diode_types::{Error, Size};

/// An error as two sentences.
pub struct Problem {
    pub message: String,
    /// It is empty if the error names no next step.
    pub help: String,
}

impl Problem {
    pub fn of(error: &Error) -> Self {
        Self {
            message: sentence(&error.message),
            help: sentence(error.help.as_deref().unwrap_or_default()),
        }
    }
}

/// A label and its value, for a list of facts.
pub struct Fact {
    pub label: &'static str,
    pub value: String,
    /// The value is a name or a hash, and is shown in a fixed-width font.
    pub is_literal: bool,
}

impl Fact {
    pub fn words(label: &'static str, value: impl ToString) -> Self {
        Self {
            label,
            value: inert(&value.to_string()),
            is_literal: false,
        }
    }

    pub fn literal(label: &'static str, value: impl ToString) -> Self {
        Self {
            is_literal: true,
            ..Self::words(label, value)
        }
    }
}

/// Gives a clause a full stop, and a capital unless it starts with a URL, a path or a name.
pub fn sentence(clause: &str) -> String {
    let mut text = inert(clause);
    let Some(first_word) = text.split_whitespace().next() else {
        return text;
    };
    if first_word.bytes().all(|byte| byte.is_ascii_lowercase())
        && let Some(initial) = text.get_mut(..1)
    {
        initial.make_ascii_uppercase();
    }
    text + "."
}

/// A number with commas between its thousands.
pub fn number(value: impl ToString) -> String {
    let mut text = value.to_string();
    let mut position = text.len();
    while position > 3 {
        position -= 3;
        text.insert(position, ',');
    }
    text
}

/// A number with its noun, such as "1 output" or "1,200 outputs".
pub fn counted(value: impl ToString, noun: &str) -> String {
    let value = number(value);
    let plural = if value == "1" { "" } else { "s" };
    format!("{value} {noun}{plural}")
}

pub fn time(at: Timestamp) -> String {
    at.strftime("%Y-%m-%d %H:%M:%S UTC").to_string()
}

/// How long ago the run's state last changed.
pub fn age(record: &Record) -> String {
    let minutes = record.age().as_secs() / 60;
    match minutes {
        0 => "just now".to_owned(),
        1..120 => format!("{} ago", counted(minutes, "minute")),
        120..2880 => format!("{} ago", counted(minutes / 60, "hour")),
        _ => format!("{} ago", counted(minutes / 1440, "day")),
    }
}

/// What kind of run this is, and whose.
pub fn kind(record: &Record) -> String {
    let mut text = if let Some(hosting) = &record.interpreter {
        format!("Conversation with {}", hosting.name)
    } else if let Some(name) = &record.conversation {
        format!("Conversation {name}")
    } else if record.is_served() {
        "Served run".to_owned()
    } else {
        String::new()
    };
    if let Some(tenant) = &record.tenant {
        text += &format!(", of the tenant {tenant}");
    }
    inert(&text)
}

/// The command of a run that has no [`kind`]. Each word that a shell would split or act on is in quotes.
pub fn command(record: &Record) -> String {
    let is_special = |c: char| c.is_whitespace() || "'\"\\#;&|<>()$`".contains(c);
    let mut words = Vec::new();
    for word in &record.command {
        if word.is_empty() || word.contains(is_special) {
            words.push(format!("'{}'", word.replace('\'', r"'\''")));
        } else {
            words.push(word.clone());
        }
    }
    words.join(" ")
}

/// The totals of a run's outputs and deletes.
pub fn totals(record: &Record) -> String {
    let outbox = &record.outbox;
    if record.state() == State::Running {
        return "Not sealed yet".to_owned();
    }
    let mut text = counted(outbox.objects, "output");
    if outbox.objects > 0 {
        text += &format!(" ({})", Size(outbox.bytes));
    }
    if outbox.deletes > 0 {
        text += &format!(", {}", counted(outbox.deletes, "delete"));
    }
    text
}

/// The state of a run for its reviewer.
pub struct Standing {
    /// For a held run, why it is held.
    pub title: &'static str,
    /// What that means for the review.
    pub advice: &'static str,
    /// The class that colours the title: `plain`, `good`, `warn` or `bad`.
    pub tone: &'static str,
}

impl Standing {
    pub fn of(record: &Record) -> Self {
        match record.state() {
            State::Held => Self::of_held(record.reason()),
            State::Running => Self {
                title: "Still running",
                advice: "Its changes can be reviewed once it has ended or has been sealed.",
                tone: "plain",
            },
            State::Releasing => Self {
                title: "Being released",
                advice: "Load this page again to see how far the release has come.",
                tone: "plain",
            },
            State::Released => Self {
                title: "Released",
                advice: "All its changes have reached their destination.",
                tone: "good",
            },
            State::Discarded => Self {
                title: "Discarded",
                advice: "What it still held has been deleted, with its code and its work files.",
                tone: "plain",
            },
        }
    }

    fn of_held(reason: Option<Reason>) -> Self {
        const MAY_BE_INCOMPLETE: &str = "Its results may be incomplete.";
        const SELECT_THE_REST: &str = "You can select the other changes, and release only those.";
        let (tone, title, advice) = match reason {
            None | Some(Reason::Hold) => (
                "plain",
                "Waiting for a decision",
                "Read its code and its changes before you decide.",
            ),
            Some(Reason::Closed) => (
                "plain",
                "Its client has left",
                "The end of a connection does not release to S3, so the decision is yours.",
            ),
            Some(Reason::Warning) => (
                "warn",
                "A rule asks for a review of a warning",
                "The outputs with warnings are listed first.",
            ),
            Some(Reason::NotStarted) => ("warn", "The command never started", ""),
            Some(Reason::CommandFailed) => ("warn", "The command failed", MAY_BE_INCOMPLETE),
            Some(Reason::Timeout) => ("warn", "Its time ran out", MAY_BE_INCOMPLETE),
            Some(Reason::Interrupted) => ("warn", "It was interrupted", MAY_BE_INCOMPLETE),
            Some(Reason::Limit) => ("warn", "It went over a limit", MAY_BE_INCOMPLETE),
            Some(Reason::Crashed) => ("warn", "It did not end in good order", MAY_BE_INCOMPLETE),
            Some(Reason::CutShort) => ("warn", "A file may be cut short", SELECT_THE_REST),
            Some(Reason::Refused) => ("bad", "Some changes are refused", SELECT_THE_REST),
            Some(Reason::ReleaseFailed) => (
                "bad",
                "The release failed",
                "It is safe to release it again once the cause is mended.",
            ),
            Some(Reason::Budget) => (
                "bad",
                "Its budget does not allow the release",
                "Release it again once the budget has room. Only an operator on the host can exceed a budget.",
            ),
            Some(Reason::FalseView) => (
                "bad",
                "The code could not see what its destination holds",
                "The code might have acted differently. A release has options that accept this.",
            ),
            Some(Reason::Conflict) => (
                "bad",
                "Another writer got there first",
                "The destination has changed since the freeze.",
            ),
        };
        Self {
            title,
            advice,
            tone,
        }
    }
}
