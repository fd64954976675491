//! Where a value was written.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, RwLock};

/// The text of one file, which all of its values share.
pub(super) struct Source {
    name: String,
    pub text: String,
    /// For a document inside a string, the line of that string.
    only_line: Option<usize>,
    line_starts: OnceLock<Vec<usize>>,
    /// The end and the name of each resource of a template, by its start. A plan is all on one
    /// line.
    resources: RwLock<BTreeMap<usize, (usize, String)>>,
    /// Whether some map has a key twice, with two values.
    has_repeats: AtomicBool,
    /// The repeated keys that have been looked up, by where their last values start.
    used_repeats: Mutex<BTreeMap<usize, String>>,
}

/// The bytes of a file in which a value is written.
#[derive(Clone)]
pub struct Origin {
    source: Arc<Source>,
    span: Range<usize>,
}

impl Source {
    pub fn new(name: &str, text: String, only_line: Option<usize>) -> Arc<Self> {
        Arc::new(Self {
            name: name.to_owned(),
            text,
            only_line,
            line_starts: OnceLock::new(),
            resources: RwLock::default(),
            has_repeats: AtomicBool::new(false),
            used_repeats: Mutex::default(),
        })
    }

    /// Where a line starts, or the end of the text. The first line is 1.
    pub fn start_of(&self, line: usize) -> usize {
        self.line_starts()
            .get(line.saturating_sub(1))
            .copied()
            .unwrap_or(self.text.len())
    }

    pub fn file_and_line(&self, line: usize) -> String {
        format!("{}:{}", self.name, self.only_line.unwrap_or(line.max(1)))
    }

    fn line_starts(&self) -> &[usize] {
        let after_breaks = || self.text.match_indices('\n').map(|(at, _)| at + 1);
        self.line_starts
            .get_or_init(|| [0].into_iter().chain(after_breaks()).collect())
    }

    fn line_of(&self, offset: usize) -> usize {
        self.line_starts().partition_point(|start| *start <= offset)
    }
}

impl Origin {
    pub(super) fn new(source: &Arc<Source>, span: Range<usize>) -> Self {
        Self {
            source: source.clone(),
            span,
        }
    }

    pub(super) fn end(&self) -> usize {
        self.span.end
    }

    pub(super) fn note_repeat(&self) {
        self.source.has_repeats.store(true, Ordering::Relaxed);
    }

    pub(super) fn file_has_repeats(&self) -> bool {
        self.source.has_repeats.load(Ordering::Relaxed)
    }

    /// Records that the value here was asked for, and that its key has another value too.
    pub(super) fn use_repeat(&self, key: &str) {
        let mut used = self
            .source
            .used_repeats
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        used.entry(self.span.start)
            .or_insert_with(|| key.to_owned());
    }

    /// The repeated keys of the whole file that have been looked up, each with its last value's
    /// origin.
    pub(super) fn used_repeats(&self) -> Vec<(Self, String)> {
        let used = self
            .source
            .used_repeats
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        used.iter()
            .map(|(start, key)| (Self::new(&self.source, *start..*start), key.clone()))
            .collect()
    }

    pub fn file(&self) -> &str {
        &self.source.name
    }

    pub fn line(&self) -> usize {
        self.source
            .only_line
            .unwrap_or_else(|| self.source.line_of(self.span.start))
    }

    /// Records that this value, with everything inside it, is the named resource of a template.
    pub(crate) fn name_resource(&self, name: &str) {
        if let Ok(mut resources) = self.source.resources.write() {
            resources.insert(self.span.start, (self.span.end, name.to_owned()));
        }
    }

    pub(crate) fn resource(&self) -> Option<String> {
        let resources = self.source.resources.read().ok()?;
        let (_, (end, name)) = resources.range(..=self.span.start).next_back()?;
        if self.span.end <= *end {
            Some(name.clone())
        } else {
            None
        }
    }

    /// The value as it was written: each line with its number, and indented as in the file.
    pub(crate) fn lines(&self) -> impl Iterator<Item = (usize, String)> {
        let Source {
            text, only_line, ..
        } = &*self.source;
        let first = self.source.line_of(self.span.start);
        let indent = text
            .get(self.source.start_of(first)..self.span.start)
            .unwrap_or_default();
        let indent = indent.strip_suffix(indent.trim_start()).unwrap_or_default();
        let lines = text
            .get(self.span.clone())
            .unwrap_or_default()
            .trim_end()
            .lines()
            .enumerate();
        lines.map(move |(index, line)| {
            let number = only_line.unwrap_or(first + index);
            let indent = if index == 0 { indent } else { "" };
            (number, format!("{indent}{line}"))
        })
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.source.file_and_line(self.line()))?;
        if let Some(name) = self.resource() {
            write!(f, " ({name})")?;
        }
        Ok(())
    }
}

impl fmt::Debug for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
