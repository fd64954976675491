//! What a page shows of one file.

use s3diode_types::text::count;

#[derive(Debug)]
pub struct Preview {
    pub body: Body,
    /// Tells the reviewer what the body does not show. The note is empty if the body shows all.
    pub note: String,
    /// The file is text, and the body shows it in another layout.
    pub is_laid_out: bool,
}

#[derive(Debug)]
pub enum Body {
    None,
    Text(String),
    /// The first row has the headings.
    Table(Vec<Vec<String>>),
    /// The `data:` URL of a raster image.
    Image(String),
}

impl Preview {
    pub(super) fn of(body: Body) -> Self {
        Self {
            body,
            note: String::new(),
            is_laid_out: false,
        }
    }

    /// No preview, for the reason that `note` gives.
    pub(super) fn none(note: String) -> Self {
        Self {
            note,
            ..Self::of(Body::None)
        }
    }

    /// Says how many `bytes` of the shown part a reader cannot see, if any. `what` names them.
    pub(super) fn note_unseen(&mut self, bytes: usize, what: &str) {
        if bytes > 0 {
            let bytes = count(bytes, "byte");
            self.add_note(&format!(
                "You cannot see {bytes} of {what}, in which data can hide."
            ));
        }
    }

    pub(super) fn add_note(&mut self, sentence: &str) {
        if !self.note.is_empty() {
            self.note.push(' ');
        }
        self.note.push_str(sentence);
    }
}
