//! What a page shows of one file.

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

    pub(super) fn add_note(&mut self, sentence: &str) {
        if !self.note.is_empty() {
            self.note.push(' ');
        }
        self.note.push_str(sentence);
    }
}
