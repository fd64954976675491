//! How much was read, and what could not be.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::limits;
use crate::moment::Moment;

/// What a report rests on. The counts of records include duplicates, and records outside `--since`
/// and `--until`.
#[derive(Debug, Default, Serialize)]
pub struct Coverage {
    pub files: u64,
    pub records: u64,
    pub s3_records: u64,
    /// The S3 records that came from a server access log.
    pub access_log_records: u64,
    /// The lines, records and whole files that could not be read.
    pub unreadable: u64,
    pub digest_files: u64,
    pub empty_files: u64,
    pub control_messages: u64,
    /// Records whose time is in a zone that the export does not name.
    pub times_without_zone: u64,
    /// Rows of a table that has no column for errors.
    #[serde(skip)]
    pub(crate) rows_without_outcome: u64,
    /// The pages that query services answered with. The key is how many rows a page says that its
    /// whole query has, or 0 if it does not say. Nothing else tells one query's pages from
    /// another's.
    #[serde(skip)]
    pub(crate) queries: BTreeMap<u64, Pages>,
    pub outside_window: u64,
    pub duplicates: u64,
    pub data_events: u64,
    pub sandbox_data_events: u64,
    /// The sandboxes that have data events.
    pub sandboxes: u64,
    pub buckets: u64,
    pub first: Option<Moment>,
    pub last: Option<Moment>,
    /// The first of the unreadable lines, records and files, up to a limit.
    pub damaged: Vec<Damage>,
}

/// The pages of one query that were read.
#[derive(Debug, Default)]
pub(crate) struct Pages {
    pub rows: u64,
    /// Whether the query's last page, which points to no next page, is among them.
    pub has_last: bool,
}

impl Pages {
    pub fn add(&mut self, other: &Self) {
        self.rows += other.rows;
        self.has_last |= other.has_last;
    }

    /// Whether pages are missing from a query that has `total` rows.
    pub fn fall_short_of(&self, total: u64) -> bool {
        !self.has_last || self.rows < total
    }
}

/// A line, a record or a file that could not be read.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Damage {
    pub file: String,
    /// None for the file as a whole.
    pub line: Option<u64>,
    pub cause: String,
}

impl Coverage {
    /// Adds the counts from reading other files. The counts of events are filled in after all
    /// reading.
    pub(crate) fn plus(mut self, other: Self) -> Self {
        self.files += other.files;
        self.records += other.records;
        self.s3_records += other.s3_records;
        self.access_log_records += other.access_log_records;
        self.unreadable += other.unreadable;
        self.digest_files += other.digest_files;
        self.empty_files += other.empty_files;
        self.control_messages += other.control_messages;
        self.times_without_zone += other.times_without_zone;
        self.rows_without_outcome += other.rows_without_outcome;
        for (total, pages) in other.queries {
            self.queries.entry(total).or_default().add(&pages);
        }
        self.outside_window += other.outside_window;
        self.damaged.extend(other.damaged);
        if self.damaged.len() > 2 * limits::DAMAGE {
            self.trim();
        }
        self
    }

    /// Keeps as much of the damage as a report lists. Sorting makes the choice independent of the
    /// threads' timing.
    pub(crate) fn trim(&mut self) {
        self.damaged.sort();
        self.damaged.truncate(limits::DAMAGE);
    }
}
