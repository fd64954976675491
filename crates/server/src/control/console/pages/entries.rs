//! A run's outputs and deletes as one list, and the filters on that list.

use std::collections::HashMap;

use s3diode_engine::{Change, Output, Receipt, Selection};
use s3diode_types::text::inert;
use s3diode_types::{Error, Result, S3Url, Size};

use super::wording::sentence;
use crate::control::console::params::Params;

const MAX_SEARCH_BYTES: usize = 1024;

/// One output or one delete.
pub struct Entry<'a> {
    /// Its index in the receipt, which counts the outputs and then the deletes.
    pub index: usize,
    pub url: &'a S3Url,
    pub bytes: u64,
    /// `None` for a delete.
    pub output: Option<&'a Output>,
    /// Why the rules refuse it.
    refusal: Option<&'a str>,
    pub is_released: bool,
    is_maybe_released: bool,
    /// The change may remove the only copy of an object, so no filter selects it for a release.
    pub needs_tick: bool,
}

/// All changes of a run. Those that need attention come first, so that no number of harmless
/// changes can push them off the first page.
pub fn entries(receipt: &Receipt) -> Vec<Entry<'_>> {
    // Some refusals, such as those of a `max_count`, are only in the record.
    let mut refusals = HashMap::new();
    for violation in &receipt.record.violations {
        refusals.insert(&violation.url, violation.message.as_str());
    }
    let needing_a_tick = Selection::needing_a_tick(receipt);
    let mut entries = Vec::with_capacity(receipt.changes());
    for output in &receipt.outputs {
        let in_record = refusals.get(&output.url).copied();
        entries.push(Entry {
            index: entries.len(),
            url: &output.url,
            bytes: output.bytes,
            output: Some(output),
            refusal: output.violation.as_deref().or(in_record),
            is_released: output.released,
            is_maybe_released: output.maybe_released,
            needs_tick: needing_a_tick.contains(&entries.len()),
        });
    }
    for delete in &receipt.deletes {
        let in_record = refusals.get(&delete.url).copied();
        entries.push(Entry {
            index: entries.len(),
            url: &delete.url,
            bytes: delete.bytes,
            output: None,
            refusal: delete.violation.as_deref().or(in_record),
            is_released: delete.released,
            is_maybe_released: delete.maybe_released,
            needs_tick: needing_a_tick.contains(&entries.len()),
        });
    }
    entries.sort_by_key(Entry::rank);
    entries
}

impl Entry<'_> {
    /// What the change does at its destination.
    pub fn effect(&self) -> &'static str {
        match self.output {
            Some(output) => output.change.unwrap_or(Change::Added).as_str(),
            None => "deleted",
        }
    }

    /// The one word beside the change in a list.
    pub fn badge(&self) -> &'static str {
        if self.refusal.is_some() {
            return "refused";
        }
        self.effect()
    }

    pub fn name(&self) -> String {
        inert(&self.url.to_string())
    }

    pub fn size(&self) -> Size {
        Size(self.bytes)
    }

    /// What a reviewer should know about the change. Each note has a tone and a text.
    pub fn notes(&self) -> Vec<(&'static str, String)> {
        let mut notes = Vec::new();
        if let Some(refusal) = self.refusal {
            let effect = self.effect();
            notes.push((
                "bad",
                sentence(&format!("It may not be {effect}: {refusal}")),
            ));
        }
        if self.needs_tick {
            let text = "This may be the object's only copy: the run has lost a write, to which the \
                        code may have moved it. Only a tick on this change selects it.";
            notes.push(("bad", text.to_owned()));
        }
        if self.is_cut_short() {
            notes.push(("bad", "It may be cut short.".to_owned()));
        }
        if let Some(output) = self.output {
            for warning in &output.warnings {
                notes.push(("warn", sentence(&format!("Warning: {}", warning.message))));
            }
            if let Some(encoding) = &output.content_encoding {
                notes.push(("dim", sentence(&format!("it is encoded with {encoding}"))));
            }
            if !output.dropped.is_empty() {
                let dropped = output.dropped.join(", ");
                notes.push(("dim", sentence(&format!("it leaves without {dropped}"))));
            }
        }
        if self.is_released {
            notes.push(("good", "Released.".to_owned()));
        } else if self.is_maybe_released {
            let text = "It was on its way when a release ended, and may have arrived.";
            notes.push(("warn", text.to_owned()));
        }
        notes
    }

    fn is_cut_short(&self) -> bool {
        self.output.is_some_and(|output| output.cut_short)
    }

    fn is_allowed(&self) -> bool {
        self.refusal.is_none() && !self.is_cut_short()
    }

    /// Whether a release of all that match a filter may take this change.
    pub fn leaves_by_filter(&self) -> bool {
        !self.is_released && !self.needs_tick
    }

    pub fn has_warning(&self) -> bool {
        self.output
            .is_some_and(|output| !output.warnings.is_empty())
    }

    /// The lowest rank is listed first.
    fn rank(&self) -> u8 {
        if !self.is_allowed() || self.needs_tick {
            return 0;
        }
        if self.has_warning() {
            return 1;
        }
        match self.effect() {
            "deleted" => 2,
            "replaced" => 3,
            "added" => 4,
            _ => 5,
        }
    }
}

/// One kind of change.
pub struct Category {
    /// The value of the parameter `show`.
    pub name: &'static str,
    pub label: &'static str,
    pub has: fn(&Entry) -> bool,
}

pub static CATEGORIES: [Category; 10] = [
    Category {
        name: "",
        label: "All",
        has: |_| true,
    },
    Category {
        name: "refused",
        label: "Refused",
        has: |entry| !entry.is_allowed(),
    },
    Category {
        name: "doubtful",
        label: "May be the only copy",
        has: |entry| entry.needs_tick,
    },
    Category {
        name: "warnings",
        label: "With warnings",
        has: |entry| entry.has_warning(),
    },
    Category {
        name: "allowed",
        label: "Allowed",
        has: |entry| entry.is_allowed() && !entry.needs_tick,
    },
    Category {
        name: "added",
        label: "Added",
        has: |entry| entry.effect() == "added",
    },
    Category {
        name: "replaced",
        label: "Replaced",
        has: |entry| entry.effect() == "replaced",
    },
    Category {
        name: "deleted",
        label: "Deleted",
        has: |entry| entry.effect() == "deleted",
    },
    Category {
        name: "unchanged",
        label: "Unchanged",
        has: |entry| entry.effect() == "unchanged",
    },
    Category {
        name: "released",
        label: "Released",
        has: |entry| entry.is_released,
    },
];

/// Which changes a request asks to see.
pub struct Filter<'a> {
    pub category: &'static Category,
    /// A text that the URL has to contain. It is no pattern.
    pub search: &'a str,
}

impl<'a> Filter<'a> {
    /// An unknown category is an error, since a release of "all that are listed" must not grow.
    pub fn of(params: &'a Params) -> Result<Self> {
        let asked = params.text("show");
        let Some(category) = CATEGORIES.iter().find(|category| category.name == asked) else {
            return Err(Error::invalid("there is no such filter").help("open the run again"));
        };
        let search = params.text("search");
        if search.len() > MAX_SEARCH_BYTES {
            let error = Error::limit(format!("the search has over {MAX_SEARCH_BYTES} bytes"));
            return Err(error.help("search for a part of the name"));
        }
        Ok(Self { category, search })
    }

    pub fn takes(&self, entry: &Entry) -> bool {
        let is_found = self.search.is_empty() || entry.url.to_string().contains(self.search);
        is_found && (self.category.has)(entry)
    }

    pub fn takes_all(&self) -> bool {
        self.category.name.is_empty() && self.search.is_empty()
    }
}
