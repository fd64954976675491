//! What the code asked about the places that it writes to.
//!
//! The release checks each answer against the real place.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

/// What a question costs in memory, beyond its text.
const OVERHEAD_BYTES: u64 = 128;

/// Every path is `bucket/key`, as the code sees it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Question {
    /// The code was told that there is no such object.
    Lookup(String),
    /// The code deleted a name that had no frozen object.
    Delete(String),
    List(Listing),
    /// The code was told that nothing is below this prefix, and has not answered that by making the folder's
    /// marker. The number tells repeats apart.
    Folder(String, u64),
    /// Stands for questions that were too many to keep, or that a power cut damaged.
    Everything,
}

/// One page of a listing.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Listing {
    pub prefix: String,
    /// Empty for none.
    pub delimiter: String,
    /// The page held only what sorts after this path.
    pub after: String,
    /// The last entry of a page that did not end the listing.
    pub until: Option<String>,
    /// The common prefixes on the page, sorted. Further objects below any of them would not have
    /// changed the page.
    pub folders: Vec<String>,
}

/// The different questions of one run, in bounded memory.
#[derive(Debug, Default)]
pub(super) struct Asked {
    pub questions: BTreeSet<Question>,
    bytes: u64,
}

impl Asked {
    /// The question that has to be recorded for this one. That is `None` if the recorded questions
    /// cover it, and [`Question::Everything`] if it would take them over `max_bytes`.
    pub fn to_record(&self, question: Question, max_bytes: u64) -> Option<Question> {
        if self.questions.contains(&question) || self.questions.contains(&Question::Everything) {
            return None;
        }
        // Once the code has deleted a name, the real place would not have it either.
        if let Question::Lookup(path) = &question
            && self.questions.contains(&Question::Delete(path.clone()))
        {
            return None;
        }
        if self.bytes + question.bytes() > max_bytes {
            return Some(Question::Everything);
        }
        Some(question)
    }

    /// How many [`Question::Folder`] there are for this prefix. They are numbered from 1.
    pub fn count_for_folder(&self, prefix: &str) -> u64 {
        let all =
            Question::Folder(prefix.to_owned(), 0)..=Question::Folder(prefix.to_owned(), u64::MAX);
        match self.questions.range(all).next_back() {
            Some(Question::Folder(_, number)) => *number,
            _ => 0,
        }
    }

    pub fn remove(&mut self, question: &Question) {
        if self.questions.remove(question) {
            self.bytes -= question.bytes();
        }
    }

    pub fn insert(&mut self, question: Question) {
        self.bytes += question.bytes();
        self.questions.insert(question);
    }
}

impl Listing {
    fn bytes(&self) -> usize {
        let mut bytes = self.prefix.len() + self.delimiter.len() + self.after.len();
        if let Some(until) = &self.until {
            bytes += until.len();
        }
        for folder in &self.folders {
            bytes += folder.len() + size_of::<String>();
        }
        bytes
    }
}

impl Question {
    fn bytes(&self) -> u64 {
        let text = match self {
            Self::Lookup(path) | Self::Delete(path) | Self::Folder(path, _) => path.len(),
            Self::List(listing) => listing.bytes(),
            Self::Everything => 0,
        };
        text as u64 + OVERHEAD_BYTES
    }
}
