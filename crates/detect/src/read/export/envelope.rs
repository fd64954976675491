//! Opens the JSON that a query service puts around its rows, and checks that no rows are missing.

use serde::Deserialize;
use serde_json::Value as Json;
use serde_json::value::RawValue;

use super::rewrite::{ReadNested, take_row};
use super::row::Row;
use crate::coverage::Pages;
use crate::read::loose::{List, Object, Text, size};
use crate::read::record::Record;
use crate::read::sink::Sink;

const INVALID: &str = "a row in it is not valid JSON";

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

/// Takes one JSON value that is not in a form that AWS delivers.
pub fn take_json(bytes: &[u8], sink: &mut Sink<'_>, read_nested: ReadNested<'_>) {
    if bytes.trim_ascii_start().starts_with(b"[") {
        return take_list(bytes, sink, read_nested);
    }
    // A row may have a column that is named like an envelope's field, and so fail to parse as an
    // envelope.
    let Object(envelope) =
        serde_json::from_slice::<Object<Envelope<'_>>>(bytes).unwrap_or_default();
    if let Some(result) = envelope.single_result()
        && is_object(result)
    {
        read_nested(result.get(), sink);
    } else if let Some(rows) = envelope.listed_results() {
        envelope.check_is_whole(rows.len(), sink);
        for row in rows {
            read_nested(row.get(), sink);
        }
    } else if let Some(result_set) = envelope.result_set {
        let rows = take_athena(result_set, sink, read_nested);
        envelope.check_is_whole(rows, sink);
    } else if let Some(names) = envelope.columns.or(envelope.fields)
        && let Some(rows) = &envelope.rows.0
    {
        envelope.check_is_whole(rows.len(), sink);
        take_table(names, rows, sink, read_nested);
    } else if let Some(fields) = envelope.fields
        && is_object(fields)
        && is_hit(bytes)
    {
        take_object(fields.get().as_bytes(), sink, read_nested);
    } else if envelope.is_end_of_splunk_export() {
        envelope.check_has_finished(sink);
        sink.coverage.control_messages += 1;
    } else if &*envelope.kind == "collection" {
        sink.fault("it is a collection, not a log; give it with --collection");
    } else {
        take_object(bytes, sink, read_nested);
    }
}

fn is_object(value: &RawValue) -> bool {
    value.get().starts_with('{')
}

fn is_cloudtrail(value: &RawValue) -> bool {
    match serde_json::from_str::<Object<Record<'_>>>(value.get()) {
        Ok(Object(record)) => !record.event_name.is_empty(),
        Err(_) => false,
    }
}

/// Whether this is one of Elastic's hits, and not just a document that has a field named `fields`.
fn is_hit(bytes: &[u8]) -> bool {
    #[derive(Deserialize)]
    struct Hit {
        _index: String,
    }
    serde_json::from_slice::<Hit>(bytes).is_ok()
}

impl Envelope<'_> {
    /// The contents of an envelope that holds one result.
    fn single_result(&self) -> Option<&RawValue> {
        if let Some(result) = self.result.or(self.source) {
            return Some(result);
        }
        // Splunk's event collector has the record in `event`, but Elastic has fields of its own
        // there.
        self.event.filter(|event| is_cloudtrail(event))
    }

    /// The contents of an envelope that holds a list of results, each with its own names.
    fn listed_results(&self) -> Option<&[&RawValue]> {
        let lists = [&self.results, &self.lake_rows, &self.hits.0.hits];
        lists.into_iter().find_map(|list| list.0.as_deref())
    }

    /// Splunk ends an export with a line that has no result.
    fn is_end_of_splunk_export(&self) -> bool {
        self.lastrow.is_some() || (self.preview.is_some() && self.messages.is_array())
    }

    fn check_has_finished(&self, sink: &mut Sink<'_>) {
        let mut messages = items(&self.messages).iter();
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
                "its search stopped counting hits, so pages may be missing; set track_total_hits \
                 to true",
            );
        }
        if self.preview.is_some_and(|preview| preview.get() == "true") {
            sink.fault("it is a preview of a search that had not finished; export it again");
        }
        let announced = size(&self.statistics.0.rows_of_all_pages).max(hits);
        let matched = size(&self.statistics.0.records_matched);
        if matched > rows as u64 && self.next_token.is_empty() {
            sink.fault(format!(
                "it has {rows} of the {matched} records that its query matched; query less at a \
                 time"
            ));
        }
        let page = Pages {
            rows: rows as u64,
            has_last: self.next_token.is_empty(),
        };
        let pages = sink.coverage.queries.entry(announced).or_default();
        pages.add(&page);
    }
}

/// The items of a list. Any other value has none.
fn items(value: &Json) -> &[Json] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Takes a list of rows, or one row as Logs Insights (`[{"field": …, "value": …}]`) and Lake
/// (`[{"name": …}]`) have it.
fn take_list(bytes: &[u8], sink: &mut Sink<'_>, read_nested: ReadNested<'_>) {
    let Ok(items) = serde_json::from_slice::<Vec<&RawValue>>(bytes) else {
        return sink.fault(INVALID);
    };
    if items.iter().all(|item| item.get().starts_with('[')) {
        for item in items {
            read_nested(item.get(), sink);
        }
        return;
    }
    let mut row = Row::default();
    for item in items {
        let Ok(cell) = serde_json::from_str::<serde_json::Map<String, Json>>(item.get()) else {
            return sink.fault("it is a list, but its rows have no column names");
        };
        if let Some(Json::String(name)) = cell.get("field")
            && let Some(value) = cell.get("value")
        {
            row.add(name, value);
        } else if cell.len() > 2 {
            return sink.fault("it is a list of lists of records; join them into one list");
        } else {
            for (name, value) in &cell {
                row.add(name, value);
            }
        }
    }
    take_row(row, sink, read_nested);
}

/// Takes a row that is one JSON object.
fn take_object(bytes: &[u8], sink: &mut Sink<'_>, read_nested: ReadNested<'_>) {
    let Ok(Json::Object(fields)) = serde_json::from_slice(bytes) else {
        return sink.fault(INVALID);
    };
    let mut row = Row::default();
    for (name, value) in &fields {
        row.add(name, value);
    }
    take_row(row, sink, read_nested);
}

/// Takes a table that has the names of its columns once, and then rows of values.
fn take_table(
    names: &RawValue,
    rows: &[&RawValue],
    sink: &mut Sink<'_>,
    read_nested: ReadNested<'_>,
) {
    let columns: Vec<Json> = serde_json::from_str(names.get()).unwrap_or_default();
    let mut names = Vec::new();
    for column in &columns {
        // A column is an object that has a name, or the name alone.
        let name = column["name"].as_str().or(column.as_str());
        names.push(name.unwrap_or_default());
    }
    for cells in rows {
        match serde_json::from_str::<Vec<Json>>(cells.get()) {
            Ok(cells) => take_cells(&names, &cells, sink, read_nested),
            Err(_) => sink.fault(INVALID),
        }
    }
}

/// Takes one page of Athena's results, and returns the number of its rows.
fn take_athena(result_set: &RawValue, sink: &mut Sink<'_>, read_nested: ReadNested<'_>) -> usize {
    let Ok(result_set) = serde_json::from_str::<ResultSet<'_>>(result_set.get()) else {
        sink.fault("its ResultSet has no Rows");
        return 0;
    };
    let columns = items(&result_set.result_set_metadata["ColumnInfo"]);
    let mut header: Vec<Json> = columns
        .iter()
        .map(|column| column["Name"].clone())
        .collect();
    for row in &result_set.rows {
        let row: Json = serde_json::from_str(row.get()).unwrap_or_default();
        let cells: Vec<Json> = items(&row["Data"])
            .iter()
            .map(|cell| cell["VarCharValue"].clone())
            .collect();
        // The first row of the first page repeats the names.
        if header.is_empty() {
            header = cells;
        } else if cells != header {
            let names: Vec<&str> = header
                .iter()
                .map(|name| name.as_str().unwrap_or_default())
                .collect();
            take_cells(&names, &cells, sink, read_nested);
        }
    }
    result_set.rows.len()
}

fn take_cells(names: &[&str], cells: &[Json], sink: &mut Sink<'_>, read_nested: ReadNested<'_>) {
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
    take_row(row, sink, read_nested);
}
