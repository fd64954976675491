//! Records that went through Athena, CloudTrail Lake, Security Lake, CloudWatch Logs Insights, Splunk or Elastic.
//!
//! Each of these has an envelope, which this file opens, and names of its own for CloudTrail's fields. Whether it came
//! as JSON, CSV or Parquet, a row is gathered into a [`Row`] and then rewritten as the record that it was made from.

mod braces;
mod columns;
pub mod parquet;
mod rewrite;
mod row;
pub mod table;

use serde::Deserialize;
use serde_json::Value as Json;
use serde_json::value::RawValue;

use self::row::Row;
use super::loose::{List, Object, Text, size};
use super::{Sink, json};
use crate::coverage::Pages;

const INVALID: &str = "a row in it is not valid JSON";

/// The message for a record without fields that the rules need.
pub fn lacks(fields: &[&str]) -> String {
    format!(
        "it lacks {}; export whole records, or the fields eventTime, eventSource, eventName, eventType, \
         userIdentity, sourceIPAddress, vpcEndpointId, errorCode, requestParameters, resources, \
         additionalEventData and eventID",
        fields.join(" and ")
    )
}

/// The fields of every service's envelope.
#[derive(Debug, Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Envelope<'a> {
    // Splunk. It shares `results` with Logs Insights, and `fields` and `rows` with Elastic.
    result: Option<&'a RawValue>,
    results: List<&'a RawValue>,
    event: Option<&'a RawValue>,
    preview: Option<&'a RawValue>,
    lastrow: Option<&'a RawValue>,
    messages: Json,
    fields: Option<&'a RawValue>,
    #[serde(alias = "values")]
    rows: List<&'a RawValue>,

    // Logs Insights and CloudTrail Lake.
    #[serde(alias = "QueryStatus")]
    status: Text<'a>,
    #[serde(alias = "QueryStatistics")]
    statistics: Object<Statistics<'a>>,
    #[serde(rename = "QueryResultRows")]
    lake_rows: List<&'a RawValue>,

    // Athena.
    #[serde(rename = "ResultSet")]
    result_set: Option<&'a RawValue>,
    #[serde(rename = "NextToken", alias = "cursor")]
    next_token: Text<'a>,

    // Elastic.
    hits: Object<Hits<'a>>,
    #[serde(alias = "is_partial")]
    timed_out: Json,
    terminated_early: Json,
    #[serde(rename = "_shards")]
    shards: Json,
    #[serde(rename = "_source")]
    source: Option<&'a RawValue>,
    columns: Option<&'a RawValue>,

    // s3diode's own documents.
    kind: Text<'a>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Statistics<'a> {
    #[serde(rename = "recordsMatched")]
    records_matched: Text<'a>,
    #[serde(rename = "TotalResultsCount")]
    rows_of_all_pages: Text<'a>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, bound(deserialize = "'de: 'a"))]
struct Hits<'a> {
    hits: List<&'a RawValue>,
    total: Json,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "PascalCase", bound(deserialize = "'de: 'a"))]
struct ResultSet<'a> {
    rows: Vec<&'a RawValue>,
    #[serde(default)]
    result_set_metadata: Json,
}

/// One JSON value that is not in a form that AWS delivers.
pub fn take(bytes: &[u8], sink: &mut Sink<'_>, depth: usize) {
    if bytes.trim_ascii_start().starts_with(b"[") {
        return take_list(bytes, sink, depth);
    }
    // A row may have a column whose name is also that of an envelope's field.
    let Object(envelope) =
        serde_json::from_slice::<Object<Envelope<'_>>>(bytes).unwrap_or_default();
    let is_object = |raw: &&RawValue| raw.get().starts_with('{');
    let inner = envelope
        .result
        .or(envelope.source)
        .or(envelope.event.filter(|raw| is_cloudtrail(raw)));
    let listed = envelope
        .results
        .0
        .as_ref()
        .or(envelope.lake_rows.0.as_ref())
        .or(envelope.hits.0.hits.0.as_ref());
    if let Some(inner) = inner.filter(is_object) {
        json::take_inner(inner.get(), sink, depth);
    } else if let Some(rows) = listed {
        envelope.check_is_whole(rows.len(), sink);
        for row in rows {
            json::take_inner(row.get(), sink, depth);
        }
    } else if let Some(result_set) = envelope.result_set {
        let rows = take_athena(result_set, sink, depth);
        envelope.check_is_whole(rows, sink);
    } else if let Some((names, rows)) = envelope
        .columns
        .or(envelope.fields)
        .zip(envelope.rows.0.as_ref())
    {
        envelope.check_is_whole(rows.len(), sink);
        take_table(names, rows, sink, depth);
    } else if let Some(fields) = envelope.fields.filter(is_object).filter(|_| is_hit(bytes)) {
        take_row(fields.get().as_bytes(), sink, depth);
    } else if envelope.lastrow.is_some()
        || envelope.preview.is_some() && envelope.messages.is_array()
    {
        // Splunk ends an export with a line that has no result.
        envelope.check_has_finished(sink);
        sink.coverage.control_messages += 1;
    } else if &*envelope.kind == "collection" {
        sink.fault("it is a collection, not a log; give it with --collection");
    } else {
        take_row(bytes, sink, depth);
    }
}

/// Splunk's event collector has the record in `event`. Elastic has fields of its own there.
fn is_cloudtrail(event: &RawValue) -> bool {
    serde_json::from_str(event.get())
        .is_ok_and(|Object::<json::Value<'_>>(record)| !record.event_name.is_empty())
}

/// Elastic's hit, as opposed to a document that has a field named `fields`.
fn is_hit(bytes: &[u8]) -> bool {
    #[derive(Deserialize)]
    struct Hit {
        _index: String,
    }
    serde_json::from_slice::<Hit>(bytes).is_ok()
}

impl Envelope<'_> {
    fn check_has_finished(&self, sink: &mut Sink<'_>) {
        let mut messages = self.messages.as_array().into_iter().flatten();
        let has_error =
            messages.any(|message| message["type"] == "FATAL" || message["type"] == "ERROR");
        let is_finished = ["", "Complete", "FINISHED"]
            .iter()
            .any(|word| word.eq_ignore_ascii_case(&self.status));
        let has_failed_shards = self.shards["failed"]
            .as_u64()
            .is_some_and(|failed| failed > 0);
        let was_stopped = self.timed_out == true || self.terminated_early == true;
        if !is_finished || was_stopped || has_failed_shards || has_error {
            sink.fault("its query failed or had not finished; export it again");
        }
    }

    /// A query that was cut short, or one page of several, could hide a channel.
    fn check_is_whole(&self, rows: usize, sink: &mut Sink<'_>) {
        self.check_has_finished(sink);
        let total = &self.hits.0.total;
        let hits = total["value"].as_u64().or(total.as_u64()).unwrap_or(0);
        if total["relation"] == "gte" {
            sink.fault(
                "its search stopped counting hits, so pages may be missing; set track_total_hits to true",
            );
        }
        if self.preview.is_some_and(|preview| preview.get() == "true") {
            sink.fault("it is a preview of a search that had not finished; export it again");
        }
        let announced = size(&self.statistics.0.rows_of_all_pages).max(hits);
        let matched = size(&self.statistics.0.records_matched);
        if matched > rows as u64 && self.next_token.is_empty() {
            sink.fault(format!(
                "it has {rows} of the {matched} records that its query matched; query less at a time"
            ));
        }
        let page = Pages {
            rows: rows as u64,
            has_last: self.next_token.is_empty(),
        };
        sink.coverage
            .queries
            .entry(announced)
            .or_default()
            .add(&page);
    }
}

/// A list of rows, or one row as Logs Insights (`[{"field": …, "value": …}]`) and Lake (`[{"name": …}]`) have it.
fn take_list(bytes: &[u8], sink: &mut Sink<'_>, depth: usize) {
    let Ok(items) = serde_json::from_slice::<Vec<&RawValue>>(bytes) else {
        return sink.fault(INVALID);
    };
    if items.iter().all(|item| item.get().starts_with('[')) {
        for item in items {
            json::take_inner(item.get(), sink, depth);
        }
        return;
    }
    let mut row = Row::default();
    for item in items {
        let Ok(cell) = serde_json::from_str::<serde_json::Map<String, Json>>(item.get()) else {
            return sink.fault("it is a list, but its rows have no column names");
        };
        match (cell.get("field"), cell.get("value")) {
            (Some(Json::String(name)), Some(value)) => row.add(name, value),
            _ if cell.len() > 2 => {
                return sink.fault("it is a list of lists of records; join them into one list");
            }
            _ => cell.iter().for_each(|(name, value)| row.add(name, value)),
        }
    }
    rewrite::take(row, sink, depth);
}

fn take_row(bytes: &[u8], sink: &mut Sink<'_>, depth: usize) {
    let Ok(Json::Object(fields)) = serde_json::from_slice(bytes) else {
        return sink.fault(INVALID);
    };
    let mut row = Row::default();
    for (name, value) in &fields {
        row.add(name, value);
    }
    rewrite::take(row, sink, depth);
}

/// The names of the columns once, and then rows of values.
fn take_table(names: &RawValue, rows: &[&RawValue], sink: &mut Sink<'_>, depth: usize) {
    let names: Vec<Json> = serde_json::from_str(names.get()).unwrap_or_default();
    let names = Vec::from_iter(
        names
            .iter()
            .map(|name| name["name"].as_str().or(name.as_str()).unwrap_or_default()),
    );
    for cells in rows {
        match serde_json::from_str::<Vec<Json>>(cells.get()) {
            Ok(cells) => take_cells(&names, &cells, sink, depth),
            Err(_) => sink.fault(INVALID),
        }
    }
}

/// Gives the number of rows.
fn take_athena(result_set: &RawValue, sink: &mut Sink<'_>, depth: usize) -> usize {
    let Ok(result_set) = serde_json::from_str::<ResultSet<'_>>(result_set.get()) else {
        sink.fault("its ResultSet has no Rows");
        return 0;
    };
    let columns = result_set.result_set_metadata["ColumnInfo"]
        .as_array()
        .into_iter()
        .flatten();
    let mut header = Vec::from_iter(columns.map(|column| column["Name"].clone()));
    for row in &result_set.rows {
        let row: Json = serde_json::from_str(row.get()).unwrap_or_default();
        let cells = row["Data"].as_array().into_iter().flatten();
        let cells = Vec::from_iter(cells.map(|cell| cell["VarCharValue"].clone()));
        // The first row of the first page repeats the names.
        if header.is_empty() {
            header = cells;
        } else if cells != header {
            let names = Vec::from_iter(header.iter().map(|name| name.as_str().unwrap_or_default()));
            take_cells(&names, &cells, sink, depth);
        }
    }
    result_set.rows.len()
}

fn take_cells(names: &[&str], cells: &[Json], sink: &mut Sink<'_>, depth: usize) {
    if cells.len() != names.len() {
        return sink.fault(format!(
            "a row has {} cells, and the header {}",
            cells.len(),
            names.len()
        ));
    }
    let mut row = Row::of_table();
    for (name, cell) in names.iter().zip(cells) {
        row.add(name, cell);
    }
    rewrite::take(row, sink, depth);
}
