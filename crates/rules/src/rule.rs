//! One kind of object that an output allows. It is a stored format: a held run keeps its own copy.

use globset::{Glob, GlobBuilder};
use s3diode_types::text::count;
use s3diode_types::{Error, Result, Size};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::advice::{ENCODED_NAME, NOT_EXAMINED};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rule {
    /// An exact name below the output, or a glob.
    pub name: String,
    /// The most bytes of each object, both as it was written and as it leaves.
    pub max_size: Option<u64>,
    pub max_count: Option<u64>,
    /// Whether an object of an updated place may be replaced. Only `false` forbids it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replace: Option<bool>,
    /// Whether an object of an updated place may be deleted. Only `false` forbids it. As many as
    /// `max_count` objects may be deleted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delete: Option<bool>,
    /// The kinds of warning that hold the run for a review, if an object of this rule has one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hold_on: Vec<String>,
    #[serde(flatten)]
    pub content: Content,
}

/// What an object's contents have to be.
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

/// One column of a CSV.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    /// Whether a cell may be empty.
    pub nullable: bool,
    #[serde(flatten)]
    pub kind: ColumnType,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum ColumnType {
    Boolean,
    Integer {
        min: i64,
        max: i64,
    },
    /// With `decimals`, a value is first rounded and then compared with the bounds.
    Number {
        min: f64,
        max: f64,
        decimals: Option<u8>,
    },
    Date,
    /// Without `formulas`, text that a spreadsheet would run is refused.
    String {
        max_length: Option<u64>,
        formulas: bool,
    },
    Enum {
        values: Vec<String>,
    },
}

impl Column {
    /// The columns' names with commas between them, for a message.
    pub(crate) fn header(columns: &[Self]) -> String {
        let names: Vec<_> = columns.iter().map(|column| column.name.as_str()).collect();
        names.join(",")
    }
}

impl Rule {
    /// The rule that allows as much as an output without rules does.
    pub fn anything() -> Self {
        Self {
            name: "**".to_owned(),
            ..Self::default()
        }
    }

    /// What the rule allows, in words.
    pub fn describe(&self) -> String {
        let rows = |most: &Option<u64>| match *most {
            Some(most) => format!("up to {}", count(most, "row")),
            None => "any number of rows".to_owned(),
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
                let names = Column::header(columns);
                format!("CSV, {} of {names}, in canonical form", rows(max_rows))
            }
            Content::Png {
                max_width,
                max_height,
            } => {
                format!("the pixels of a PNG of up to {max_width}x{max_height}")
            }
        };
        if let Some(most) = self.max_size {
            words += &format!("; at most {} each", Size(most));
        }
        if let Some(most) = self.max_count {
            words += &format!("; at most {}", count(most, "object"));
        }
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

    /// Whether this kind of warning holds the run. An object that was not examined might have had any
    /// warning about its contents, so it counts as having them all.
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

    /// Whether the rule's name is one exact name, and not a glob.
    pub fn is_exact(&self) -> bool {
        !self.name.contains(['*', '?', '[', '{', '\\'])
    }
}

impl Content {
    /// The format's name, or `None` if objects leave as they were written.
    pub fn format(&self) -> Option<&'static str> {
        match self {
            Self::Bytes => None,
            Self::Json { .. } => Some("json"),
            Self::Jsonl { .. } => Some("jsonl"),
            Self::Csv { .. } => Some("csv"),
            Self::Png { .. } => Some("png"),
        }
    }
}

/// The one dialect of globs: the whole name is matched, only `**` crosses a `/`, and `a/` means
/// `a/**`.
pub fn glob(pattern: &str) -> Result<Glob> {
    let below = if pattern.ends_with('/') { "**" } else { "" };
    let built = GlobBuilder::new(&[pattern.trim_start_matches("./"), below].concat())
        .literal_separator(true)
        .build();
    built.map_err(|cause| {
        Error::invalid(format!("\"{pattern}\" is not a glob: {}", cause.kind()))
            .help("write it like '2026/**/*.parquet'")
    })
}
