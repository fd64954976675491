//! Previews of the files that the code wrote, for the console and for `runs show --format html`.
//!
//! Every text in a preview has its control characters spelled out, and still has to be escaped as HTML.

mod json;
mod parquet;
mod shown;
mod stoppable;
mod table;

use std::io::{self, Read};

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use s3diode_engine::{CancellationToken, Engine, Output, WorkFile};
use s3diode_rules::advice::sniff;
use s3diode_types::text::inert_lines;
use s3diode_types::{Result, Size};

pub use self::shown::{Body, Preview};
use self::stoppable::Stoppable;

const MAX_TEXT_BYTES: u64 = 32 << 10;
const MAX_IMAGE_BYTES: u64 = 8 << 20;
const MAX_IMAGE_BYTES_PER_PAGE: u64 = 64 << 20;
/// Each Parquet file can keep a process busy up to its limit.
const MAX_PARQUET_FILES_PER_PAGE: usize = 10;

/// What is known of a file without reading it.
#[derive(Debug)]
pub struct Subject<'a> {
    name: &'a str,
    bytes: u64,
    /// The format in whose canonical form a rule has rewritten the file.
    format: Option<&'a str>,
    /// A table or JSON is shown as the text that it is.
    pub as_text: bool,
}

impl<'a> Subject<'a> {
    pub fn of_output(output: &'a Output) -> Self {
        Self {
            name: &output.url.key,
            bytes: output.bytes,
            format: output.format.as_deref(),
            as_text: false,
        }
    }

    pub fn of_work_file(file: &'a WorkFile) -> Self {
        Self {
            name: &file.path,
            bytes: file.bytes,
            format: None,
            as_text: false,
        }
    }
}

/// Makes the previews of one page, within the limits for a page.
#[derive(Debug)]
pub struct Previewer<'a> {
    engine: &'a Engine,
    stop: CancellationToken,
    image_bytes_left: u64,
    parquet_files_left: usize,
}

impl<'a> Previewer<'a> {
    pub fn for_one_page(engine: &'a Engine) -> Self {
        Self {
            engine,
            stop: CancellationToken::new(),
            image_bytes_left: MAX_IMAGE_BYTES_PER_PAGE,
            parquet_files_left: MAX_PARQUET_FILES_PER_PAGE,
        }
    }

    /// Makes each preview fail as soon as `stop` is cancelled.
    #[must_use]
    pub fn until(mut self, stop: &CancellationToken) -> Self {
        self.stop = stop.clone();
        self
    }

    /// Chooses a preview by the file's first bytes, and not by a type that the code has claimed.
    pub fn preview(&mut self, subject: &Subject, file: impl Read) -> Result<Preview> {
        let mut contents = Stoppable {
            inner: file,
            stop: self.stop.clone(),
        };
        let mut head = Vec::new();
        let mut limited = contents.by_ref().take(MAX_TEXT_BYTES);
        limited.read_to_end(&mut head)?;
        let preview = match sniff(&head) {
            "text" | "empty" => of_text(subject, &head),
            kind @ ("png" | "jpeg" | "gif") => self.of_image(subject, kind, head, &mut contents)?,
            "parquet" => self.of_parquet(subject, head, &mut contents)?,
            kind => Preview::none(format!("There is no preview of this {kind} file.")),
        };
        // The reader of an output checks the output's hash only when it reaches the end.
        io::copy(&mut contents, &mut io::sink())?;
        Ok(preview)
    }

    fn of_image(
        &mut self,
        subject: &Subject,
        kind: &str,
        mut image: Vec<u8>,
        rest: impl Read,
    ) -> Result<Preview> {
        if subject.bytes > MAX_IMAGE_BYTES.min(self.image_bytes_left) {
            return Ok(Preview::none(format!(
                "There is no preview of this {kind} file. The limit is {} for an image, and {} for a page.",
                Size(MAX_IMAGE_BYTES),
                Size(MAX_IMAGE_BYTES_PER_PAGE)
            )));
        }
        self.image_bytes_left -= subject.bytes;
        rest.take(MAX_IMAGE_BYTES).read_to_end(&mut image)?;
        let encoded = BASE64_STANDARD.encode(image);
        let mut preview = Preview::of(Body::Image(format!("data:image/{kind};base64,{encoded}")));
        if subject.format.is_none() {
            preview.add_note("This file was not re-encoded, so it can hold more than the picture.");
        }
        Ok(preview)
    }

    fn of_parquet(&mut self, subject: &Subject, head: Vec<u8>, rest: impl Read) -> Result<Preview> {
        if self.parquet_files_left == 0 {
            return Ok(Preview::none(format!(
                "There is no preview of this file. A page shows {MAX_PARQUET_FILES_PER_PAGE} Parquet files."
            )));
        }
        self.parquet_files_left -= 1;
        parquet::preview(self.engine, subject.bytes, head, rest, &self.stop)
    }
}

fn of_text(subject: &Subject, head: &[u8]) -> Preview {
    let is_whole = head.len() as u64 == subject.bytes;
    if !subject.as_text {
        if let Some(delimiter) = table::delimiter(subject.name, subject.format)
            && let Some(preview) = table::preview(head, delimiter, subject.bytes)
        {
            return preview;
        }
        if is_whole && let Some(preview) = json::preview(head) {
            return preview;
        }
    }
    let text = inert_lines(&String::from_utf8_lossy(head));
    let text = text.strip_suffix('\n').unwrap_or(&text);
    let mut preview = Preview::of(Body::Text(text.to_owned()));
    if !is_whole {
        let shown = Size(head.len() as u64);
        let size = Size(subject.bytes);
        preview.add_note(&format!("Only the first {shown} of {size} are shown."));
    }
    preview.note_unseen(unseen_in_text(head), "white space at the ends of lines");
    preview
}

/// The bytes of white space that end a line. Carriage returns do not count if every line has one.
fn unseen_in_text(text: &[u8]) -> usize {
    let mut unseen = 0;
    let mut line_feeds = 0;
    let mut returns = 0;
    for line in text.split_inclusive(|byte| *byte == b'\n') {
        unseen += line.len() - line.trim_ascii_end().len();
        line_feeds += usize::from(line.ends_with(b"\n"));
        returns += usize::from(line.ends_with(b"\r\n"));
    }
    if returns == line_feeds {
        unseen -= returns;
    }
    unseen - line_feeds
}
