//! Writing XML elements, with the escaping that S3 uses.

use std::fmt::{Display, Write as _};

use percent_encoding::utf8_percent_encode;

use super::{Summary, URL_ESCAPES, within_calendar};
use crate::{Checksum, Target};

/// A document, or a fragment of one, that is being written.
#[derive(Debug, Default)]
pub(super) struct Xml {
    pub out: String,
    root: &'static str,
    /// Whether keys are percent-encoded, as `encoding-type=url` asks.
    url_encoded: bool,
}

impl Xml {
    const DECLARATION: &str = "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n";

    /// A document in S3's namespace.
    pub fn new(root: &'static str) -> Self {
        let out = format!(
            "{}<{root} xmlns=\"http://s3.amazonaws.com/doc/2006-03-01/\">",
            Self::DECLARATION
        );
        Self {
            out,
            root,
            url_encoded: false,
        }
    }

    /// A document without a namespace. S3's errors have none, and botocore depends on that.
    pub fn bare(root: &'static str) -> Self {
        Self {
            out: format!("{}<{root}>", Self::DECLARATION),
            root,
            url_encoded: false,
        }
    }

    /// Elements without a root, which are later copied into a document.
    pub fn fragment(url_encoded: bool) -> Self {
        Self {
            url_encoded,
            ..Self::default()
        }
    }

    pub fn finish(mut self) -> String {
        self.close(self.root);
        self.out
    }

    pub fn raw(&mut self, markup: &str) -> &mut Self {
        self.out.push_str(markup);
        self
    }

    pub fn open(&mut self, name: &str) -> &mut Self {
        self.raw("<").raw(name).raw(">")
    }

    pub fn close(&mut self, name: &str) -> &mut Self {
        self.raw("</").raw(name).raw(">")
    }

    /// An element whose value is not escaped, and so must not be able to hold markup.
    pub fn plain(&mut self, name: &str, value: impl Display) -> &mut Self {
        let _ = write!(self.open(name).out, "{value}");
        self.close(name)
    }

    pub fn escaped(&mut self, text: &str) -> &mut Self {
        for c in text.chars() {
            match c {
                '&' => self.out.push_str("&amp;"),
                '<' => self.out.push_str("&lt;"),
                '>' => self.out.push_str("&gt;"),
                '\0'..' ' => {
                    let _ = write!(self.out, "&#x{:x};", u32::from(c));
                }
                _ => self.out.push(c),
            }
        }
        self
    }

    /// An element with any text.
    pub fn text(&mut self, name: &str, text: &str) -> &mut Self {
        self.open(name).escaped(text).close(name)
    }

    /// An element that is left out if its text is empty.
    pub fn optional(&mut self, name: &str, text: &str) -> &mut Self {
        if text.is_empty() {
            self
        } else {
            self.text(name, text)
        }
    }

    /// An element that holds a key or a prefix.
    pub fn key(&mut self, name: &str, key: &str) -> &mut Self {
        if self.url_encoded {
            self.plain(name, utf8_percent_encode(key, URL_ESCAPES))
        } else {
            self.text(name, key)
        }
    }

    pub fn etag(&mut self, etag: &str) -> &mut Self {
        self.raw("<ETag>&quot;").escaped(etag).raw("&quot;</ETag>")
    }

    pub fn date(&mut self, name: &str, seconds: i64) -> &mut Self {
        let time = jiff::Timestamp::from_second(within_calendar(seconds)).unwrap_or_default();
        self.plain(name, format_args!("{time:.3}"))
    }

    pub fn checksum(&mut self, checksum: Option<&Checksum>) -> &mut Self {
        match checksum {
            Some(checksum) => {
                self.plain(&format!("Checksum{}", checksum.algorithm.name()), checksum)
            }
            None => self,
        }
    }

    pub fn summary(&mut self, summary: Summary<'_>) -> &mut Self {
        self.date("LastModified", summary.modified)
            .etag(summary.etag)
            .plain("Size", summary.size)
    }

    pub fn target(&mut self, target: &Target) -> &mut Self {
        self.text("Bucket", target.bucket())
            .text("Key", target.key())
    }

    pub fn common_prefix(&mut self, prefix: &str) {
        self.open("CommonPrefixes")
            .key("Prefix", prefix)
            .close("CommonPrefixes");
    }

    /// Repeats a listing's parameters, and sets how the keys that follow are encoded.
    pub fn listing(&mut self, prefix: &str, delimiter: &str, url_encoded: bool) {
        self.url_encoded = url_encoded;
        self.key("Prefix", prefix);
        if !delimiter.is_empty() {
            self.key("Delimiter", delimiter);
        }
        if url_encoded {
            self.plain("EncodingType", "url");
        }
    }
}
