//! Records that went through Athena, CloudTrail Lake, Security Lake, CloudWatch Logs Insights,
//! Splunk or Elastic.
//!
//! Each of these services has an envelope around its rows, and names of its own for CloudTrail's
//! fields. Whether it came as JSON, CSV or Parquet, a row is gathered into a [`Row`] and then
//! rewritten as the record that it was made from.

mod braces;
mod columns;
mod envelope;
mod rewrite;
mod row;

pub use self::columns::{is_record_column, is_wanted};
pub use self::envelope::take_json;
pub use self::rewrite::{is_whole_record, take_row};
pub use self::row::Row;
