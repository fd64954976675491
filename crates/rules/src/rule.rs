//! One kind of object that an output allows. It is a stored format: a held run keeps its own copy.

use globset::{Glob, GlobBuilder};
use s3diode_types::text::count;
use s3diode_types::{Error, Result, Size};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Column;
use crate::advice::{ENCODED_NAME, NOT_EXAMINED};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rule {
    /// An exact name below the output, or a glob.
    pub name: String,
    /// Of each object, as it was written and as it leaves.
    pub max_size: Option<u64>,
    pub max_count: Option<u64>,
    /// For an updated place. Only `false` forbids it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replace: Option<bool>,
    /// For an updated place. Only `false` forbids it. As many as `max_count` objects may be deleted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delete: Option<bool>,
    /// The kinds of warning on one of its objects that hold the run for a review.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hold_on: Vec<String>,
    #[serde(flatten)]
    pub content: Content,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(tag = "format", rename_all = "lowercase")]
pub enum Content {
    #[default]
    Bytes,
    Json {
        schema: Value,
    },
    /// The schema is for each line.
    Jsonl {
        schema: Value,
        max_rows: Option<u64>,
    },
    Csv {
        columns: Vec<Column>,
        max_rows: Option<u64>,
    },
    Png {
        max_width: u32,
        max_height: u32,
    },
}

impl Rule {
    /// It allows what an output without rules does.
    pub fn anything() -> Self {
        Self {
            name: "**".to_owned(),
            ..Self::default()
        }
    }

    /// What it allows, in words.
    pub fn describe(&self) -> String {
        let rows = |most: &Option<u64>| {
            most.map_or("any number of rows".to_owned(), |most| {
                format!("up to {}", count(most, "row"))
            })
        };
        let mut words = match &self.content {
            Content::Bytes => "any bytes".to_owned(),
            Content::Json { .. } => "JSON that keeps to its schema, in canonical form".to_owned(),
            Content::Jsonl { max_rows, .. } => {
                format!(
                    "JSON Lines, {} that keep to its schema, in canonical form",
                    rows(max_rows)
                )
            }
            Content::Csv { columns, max_rows } => {
                let names =
                    Vec::from_iter(columns.iter().map(|column| column.name.as_str())).join(",");
                format!("CSV, {} of {names}, in canonical form", rows(max_rows))
            }
            Content::Png {
                max_width,
                max_height,
            } => {
                format!("the pixels of a PNG of up to {max_width}x{max_height}")
            }
        };
        words.extend(
            self.max_size
                .map(|most| format!("; at most {} each", Size(most))),
        );
        words.extend(
            self.max_count
                .map(|most| format!("; at most {}", count(most, "object"))),
        );
        if !self.may_replace() {
            words += "; never replacing";
        }
        if !self.may_delete() {
            words += "; never deleting";
        }
        if !self.hold_on.is_empty() {
            words += &format!("; held on a warning of {}", self.hold_on.join(" or "));
        }
        words
    }

    /// An object that was not examined might have had any warning about its contents.
    pub fn holds_on(&self, warning: &str) -> bool {
        self.hold_on
            .iter()
            .any(|kind| kind == warning || (warning == NOT_EXAMINED && kind != ENCODED_NAME))
    }

    pub fn may_replace(&self) -> bool {
        self.replace != Some(false)
    }

    pub fn may_delete(&self) -> bool {
        self.delete != Some(false)
    }

    pub fn is_exact(&self) -> bool {
        !self.name.contains(['*', '?', '[', '{', '\\'])
    }
}

impl Content {
    /// `None` if objects leave as they were written.
    pub fn format(&self) -> Option<&'static str> {
        Some(match self {
            Self::Bytes => return None,
            Self::Json { .. } => "json",
            Self::Jsonl { .. } => "jsonl",
            Self::Csv { .. } => "csv",
            Self::Png { .. } => "png",
        })
    }
}

/// The one dialect of globs: the whole name is matched, only `**` crosses a `/`, and `a/` means `a/**`.
pub fn glob(pattern: &str) -> Result<Glob> {
    let below = if pattern.ends_with('/') { "**" } else { "" };
    let built = GlobBuilder::new(&[pattern.trim_start_matches("./"), below].concat())
        .literal_separator(true)
        .build();
    built.map_err(|cause| {
        Error::new(format!("\"{pattern}\" is not a glob: {}", cause.kind()))
            .help("write it like '2026/**/*.parquet'")
    })
}
