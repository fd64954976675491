//! `--baseline FILE`: the findings of `detect`, or the subjects of `audit`, that the user has
//! accepted.
//!
//! This file only matches ids. Each command makes ids that change when a risk gets worse, keeps its
//! verdict whatever is accepted, and leaves accepted items out of its exit status.

use std::collections::BTreeMap;
use std::path::Path;

use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::Offset;
use s3diode_types::text::read_file;
use s3diode_types::{Context, Error, Result, expand_tilde};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use crate::output::Text;

/// A whole report can be a baseline.
const MAX_FILE_BYTES: u64 = 256 << 20;
/// How many expired entries, and how many unused ones, the text names. The JSON has them all.
const ENTRIES_IN_TEXT: usize = 20;
/// The fields of a subject in a report of `audit`, apart from those that [`Reported`] reads.
const SUBJECT_FIELDS: &[&str] = &[
    "account",
    "capabilities",
    "credentials_work_outside_vpc",
    "defined_at",
    "doubts",
    "fixes",
    "kind",
    "name",
    "notes",
    "other_grants",
    "read_scope",
    "read_write_prefixes",
    "role",
    "routes",
    "severity",
];
/// The fields of a finding in a report of `detect`, apart from those that [`Reported`] reads.
const FINDING_FIELDS: &[&str] = &[
    "buckets",
    "bytes_in",
    "bytes_out",
    "evidence",
    "evidence_left_out",
    "first",
    "kind",
    "last",
    "next_steps",
    "occurrence",
    "peer",
    "principal",
    "rounds",
    "severity",
    "summary",
];
const FORMS: &str = "give a report saved with --format json, or a file like \
    {\"accepted\": [{\"id\": \"...\", \"reason\": \"...\", \"until\": \"2027-06-30\"}]}";

/// One accepted risk. A report has it as the field `accepted` of the finding or subject.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Entry {
    pub id: String,
    pub reason: Option<String>,
    /// The last day on which the entry counts, in UTC.
    pub until: Option<Date>,
}

#[derive(Debug)]
pub struct Baseline {
    file: String,
    today: Date,
    /// The entries by id, each with whether it has accepted something.
    entries: BTreeMap<String, (Entry, bool)>,
}

/// What became of the entries. A report has it as the field `baseline`.
#[derive(Debug, Serialize)]
pub struct Usage {
    pub file: String,
    /// How many entries accepted something.
    pub used: usize,
    pub expired: Vec<Entry>,
    /// Nothing in this report has their ids.
    pub unused: Vec<Entry>,
}

impl Baseline {
    /// `command` is `audit` or `detect`. The other command's report is refused.
    pub fn read(path: &Path, command: &str) -> Result<Self> {
        let file = path.display().to_string();
        let today = Offset::UTC.to_datetime(Timestamp::now()).date();
        read_file(&expand_tilde(path), MAX_FILE_BYTES)
            .and_then(|text| Self::parse(&file, &text, command, today))
            .context(|| format!("cannot use the baseline {file}"))
    }

    fn parse(file: &str, text: &str, command: &str, today: Date) -> Result<Self> {
        if !text.trim_start().starts_with('{') {
            return Err(Error::invalid("it is not a JSON object").help(FORMS));
        }
        let saved: Saved = serde_json::from_str(text)
            .map_err(|cause| Error::invalid(cause.to_string()).help(FORMS))?;
        let mut entries = BTreeMap::new();
        for written in saved.entries(command)? {
            let entry = written.parse()?;
            // Of two entries for one id, the one that ends first counts.
            let end = |entry: &Entry| entry.until.unwrap_or(Date::MAX);
            if entries
                .get(&entry.id)
                .is_none_or(|(kept, _)| end(&entry) < end(kept))
            {
                entries.insert(entry.id.clone(), (entry, false));
            }
        }
        Ok(Self {
            file: file.to_owned(),
            today,
            entries,
        })
    }

    /// The entry that accepts this id today, which then counts as used.
    pub fn accept(&mut self, id: &str) -> Option<Entry> {
        let (entry, is_used) = self.entries.get_mut(&id.to_ascii_lowercase())?;
        if entry.has_expired(self.today) {
            return None;
        }
        *is_used = true;
        Some(entry.clone())
    }

    /// To be called once every id of the report has been through [`Self::accept`].
    pub fn usage(self) -> Usage {
        let mut usage = Usage {
            file: self.file,
            used: 0,
            expired: Vec::new(),
            unused: Vec::new(),
        };
        for (entry, is_used) in self.entries.into_values() {
            if is_used {
                usage.used += 1;
            } else if entry.has_expired(self.today) {
                usage.expired.push(entry);
            } else {
                usage.unused.push(entry);
            }
        }
        usage
    }
}

impl Entry {
    fn has_expired(&self, today: Date) -> bool {
        self.until.is_some_and(|until| until < today)
    }

    /// Such as `accepted until 2027-06-30: the nightly export`. The reason is the user's text, not
    /// yet escaped.
    pub fn mark(&self) -> String {
        format!("accepted{}", self.terms())
    }

    fn terms(&self) -> String {
        let mut terms = String::new();
        if let Some(until) = self.until {
            terms += &format!(" until {until}");
        }
        if let Some(reason) = &self.reason {
            terms += &format!(": {reason}");
        }
        terms
    }
}

impl Usage {
    /// A line for each expired or unused entry, not yet escaped.
    pub fn remarks(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for (state, entries) in [("expired", &self.expired), ("unused", &self.unused)] {
            for entry in entries.iter().take(ENTRIES_IN_TEXT) {
                lines.push(format!("{state}: {}{}", entry.id, entry.terms()));
            }
            if entries.len() > ENTRIES_IN_TEXT {
                lines.push(format!("{state}: {} more", entries.len() - ENTRIES_IN_TEXT));
            }
        }
        lines
    }

    pub fn print(&self, text: &mut Text) {
        text.list(&format!("baseline {}", self.file), self.remarks());
    }
}

/// The fields of both forms. The rest of a report is passed over.
#[derive(Debug, Deserialize)]
struct Saved {
    kind: Option<String>,
    accepted: Option<Vec<Written>>,
    findings: Option<Vec<Reported>>,
    subjects: Option<Vec<Reported>>,
}

/// Unknown fields are refused, since a misspelt `until` would accept a risk for ever.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an entry with an id")]
struct Written {
    id: String,
    reason: Option<String>,
    until: Option<String>,
}

/// A finding or a subject.
#[derive(Debug, Deserialize)]
struct Reported {
    id: String,
    verdict: Option<String>,
    /// The user may add `reason` and `until` by hand.
    reason: Option<String>,
    until: Option<String>,
    /// From the baseline that the report was made with. Saving a new report does not lift an
    /// entry's end.
    accepted: Option<Terms>,
    /// Each of these has to be a field that reports have, since a misspelt `until` would accept a
    /// risk for ever.
    #[serde(flatten)]
    others: BTreeMap<String, IgnoredAny>,
}

/// The `accepted` field of a finding or a subject. Unknown fields are refused here too.
#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct Terms {
    /// A subject's terms repeat its id.
    #[serde(rename = "id")]
    _id: Option<IgnoredAny>,
    reason: Option<String>,
    until: Option<String>,
}

impl Saved {
    fn entries(self, command: &str) -> Result<Vec<Written>> {
        if let Some(kind) = self.kind
            && !kind.eq_ignore_ascii_case(command)
        {
            return Err(
                Error::invalid(format!("its kind is \"{kind}\", not \"{command}\"")).help(FORMS),
            );
        }
        let (field, reported, known_fields) = match command {
            "audit" => ("subjects", self.subjects, SUBJECT_FIELDS),
            _ => ("findings", self.findings, FINDING_FIELDS),
        };
        if self.accepted.is_none() && reported.is_none() {
            return Err(
                Error::invalid(format!("it has neither \"accepted\" nor \"{field}\"")).help(FORMS),
            );
        }
        let mut entries = self.accepted.unwrap_or_default();
        for item in reported.unwrap_or_default() {
            item.check_fields(known_fields)?;
            // A contained subject is no risk, so it would only be named as unused.
            if item.verdict.as_deref() == Some("contained") {
                continue;
            }
            let earlier = item.accepted.unwrap_or_default();
            entries.push(Written {
                id: item.id,
                reason: item.reason.or(earlier.reason),
                until: item.until.or(earlier.until),
            });
        }
        Ok(entries)
    }
}

impl Reported {
    fn check_fields(&self, known: &[&str]) -> Result<()> {
        for name in self.others.keys() {
            if !known.contains(&name.as_str()) {
                let message = format!("the entry {} has the unknown field `{name:.80}`", self.id);
                let help =
                    "only `reason` and `until` can be added to a saved report; check the spelling";
                return Err(Error::invalid(message).help(help));
            }
        }
        Ok(())
    }
}

impl Written {
    fn parse(self) -> Result<Entry> {
        let id = self.id.trim().to_ascii_lowercase();
        if id.is_empty() {
            return Err(
                Error::invalid("an entry has an empty id").help("copy the id from the report")
            );
        }
        let mut until = None;
        if let Some(text) = self.until {
            let day = text.trim().parse().map_err(|_| {
                Error::invalid(format!(
                    "the entry {id} lasts until \"{text}\", which is not a day"
                ))
                .help("write it like 2027-06-30")
            })?;
            until = Some(day);
        }
        Ok(Entry {
            id,
            reason: self.reason.filter(|reason| !reason.trim().is_empty()),
            until,
        })
    }
}

#[cfg(test)]
mod tests {
    use jiff::civil::date;

    use super::*;

    fn parse(text: &str, command: &str) -> Result<Baseline> {
        Baseline::parse("base.json", text, command, date(2027, 6, 30))
    }

    #[test]
    fn an_entry_counts_through_its_last_day() {
        let text = r#"{"accepted": [
            {"id": " A1 ", "reason": "known", "until": "2027-06-30"},
            {"id": "b2"}, {"id": "b2", "until": "2027-06-29"}, {"id": "c3"}]}"#;
        let mut baseline = parse(text, "detect").unwrap();
        assert_eq!(
            baseline.accept("a1").unwrap().mark(),
            "accepted until 2027-06-30: known"
        );
        assert_eq!(baseline.accept("b2"), None);
        assert_eq!(baseline.accept("d4"), None);
        let usage = baseline.usage();
        assert_eq!(usage.used, 1);
        assert_eq!(
            usage.remarks(),
            ["expired: b2 until 2027-06-29", "unused: c3"]
        );
    }

    #[test]
    fn a_report_is_a_baseline_and_keeps_the_ends_of_its_entries() {
        let text = r#"{"version": 1, "kind": "audit", "subjects": [
            {"id": "a", "verdict": "two-way", "accepted": null}, {"id": "b", "verdict": "contained"},
            {"id": "c", "verdict": "inbound", "accepted": {"id": "c", "until": "2020-01-01"}}]}"#;
        let mut baseline = parse(text, "audit").unwrap();
        assert_eq!(
            ["a", "b", "c"].map(|id| baseline.accept(id).is_some()),
            [true, false, false]
        );
    }

    #[test]
    fn a_misspelt_until_in_a_saved_report_is_refused() {
        for (command, list) in [("audit", "subjects"), ("detect", "findings")] {
            let report = |item: &str| format!(r#"{{"{list}": [{item}]}}"#);
            let ended = report(r#"{"id": "a", "severity": "high", "until": "2020-01-01"}"#);
            assert_eq!(parse(&ended, command).unwrap().accept("a"), None);

            for (item, key) in [
                (r#"{"id": "a", "untill": "2020-01-01"}"#, "untill"),
                (r#"{"id": "a", "Until": "2020-01-01"}"#, "Until"),
                (r#"{"id": "a", "expires": "2020-01-01"}"#, "expires"),
                (r#"{"id": "a", "accepted": {"util": "2020-01-01"}}"#, "util"),
            ] {
                let error = parse(&report(item), command).unwrap_err();
                let cause = format!("unknown field `{key}`");
                assert!(error.message.contains(&cause), "{error}");
            }
        }
    }

    #[test]
    fn a_refusal_names_the_cause() {
        for (text, cause) in [
            ("", "not a JSON object"),
            ("{}", "neither \"accepted\" nor \"findings\""),
            (
                r#"{"kind": "audit", "findings": []}"#,
                "its kind is \"audit\"",
            ),
            (r#"{"findings": [{}]}"#, "missing field `id`"),
            (r#"{"accepted": [{"id": ""}]}"#, "empty id"),
            (
                r#"{"accepted": [{"id": "a", "untill": "2027-01-01"}]}"#,
                "unknown field `untill`",
            ),
            (
                r#"{"accepted": [{"id": "a", "until": "01/02/2027"}]}"#,
                "not a day",
            ),
        ] {
            let message = parse(text, "detect").unwrap_err().message;
            assert!(message.contains(cause), "{message}");
        }
    }
}
