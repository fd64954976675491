//! Exports as Parquet, which is how Security Lake stores its records and what Athena's UNLOAD can
//! write.

use std::cell::Cell;
use std::fs::File;
use std::io;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use parquet::basic::Compression;
use parquet::errors::ParquetError;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::Field;
use parquet::schema::types::Type;
use serde_json::Value as Json;

use super::cloudtrail::lacks;
use super::export::{Row, is_wanted};
use super::json;
use super::sink::Sink;
use super::unpack::{Budget, Stream, to_temporary_file};

/// What each value costs of the budget, beside its text. A few stored bytes can stand for billions
/// of empty values.
const BYTES_OF_A_VALUE: u64 = 16;

pub fn read(stream: Stream<'_>, budget: &Budget, sink: &mut Sink<'_>) -> io::Result<()> {
    let file = to_temporary_file(stream)?;
    without_panics(|| read_rows(file, budget, sink))
}

fn damaged(cause: ParquetError) -> io::Error {
    io::Error::other(format!("it is a damaged Parquet file: {cause}"))
}

fn read_rows(file: File, budget: &Budget, sink: &mut Sink<'_>) -> io::Result<()> {
    let reader = SerializedFileReader::new(file).map_err(damaged)?;
    for group in reader.metadata().row_groups() {
        for chunk in group.columns() {
            check_compression(chunk)?;
            budget.spend(chunk.uncompressed_size().unsigned_abs())?;
        }
    }
    let columns = wanted_columns(reader.metadata().file_metadata().schema())?;
    let rows = reader.get_row_iter(Some(columns)).map_err(damaged)?;
    for (number, cells) in (1..).zip(rows) {
        let cells = cells.map_err(damaged)?;
        let mut row = Row::of_table();
        let mut bytes = 0;
        for (name, field) in cells.get_column_iter() {
            row.add(name, &to_json(field, &mut bytes));
        }
        budget.spend(bytes)?;
        json::take_row(row, sink);
        sink.locate_faults(number);
    }
    Ok(())
}

fn check_compression(chunk: &ColumnChunkMetaData) -> io::Result<()> {
    match chunk.compression() {
        Compression::UNCOMPRESSED
        | Compression::SNAPPY
        | Compression::GZIP(_)
        | Compression::ZSTD(_) => Ok(()),
        other => Err(io::Error::other(format!(
            "it is Parquet with {other}; write it with Snappy, gzip or zstd"
        ))),
    }
}

/// The part of the schema that may hold something for the rules.
fn wanted_columns(schema: &Type) -> io::Result<Type> {
    let mut fields = schema.get_fields().to_vec();
    fields.retain(|field| is_wanted(field.name()));
    if fields.is_empty() {
        return Err(io::Error::other(lacks(&["eventTime", "eventName"])));
    }
    Type::group_type_builder(schema.name())
        .with_fields(fields)
        .build()
        .map_err(damaged)
}

/// Adds the value's size to `bytes`. A time becomes a number since 1970.
fn to_json(field: &Field, bytes: &mut u64) -> Json {
    *bytes += BYTES_OF_A_VALUE;
    match field {
        Field::Str(text) => {
            *bytes += text.len() as u64;
            text.as_str().into()
        }
        Field::Bytes(text) => {
            *bytes += text.len() as u64;
            String::from_utf8_lossy(text.data()).into()
        }
        Field::Short(number) => (*number).into(),
        Field::Int(number) => (*number).into(),
        Field::UInt(number) => (*number).into(),
        Field::ULong(number) => (*number).into(),
        Field::Float(number) => (*number).into(),
        Field::Double(number) => (*number).into(),
        Field::Long(number) | Field::TimestampMillis(number) | Field::TimestampMicros(number) => {
            (*number).into()
        }
        Field::Group(row) => row
            .get_column_iter()
            .map(|(name, field)| (name, to_json(field, bytes)))
            .collect(),
        Field::ListInternal(list) => list
            .elements()
            .iter()
            .map(|item| to_json(item, bytes))
            .collect(),
        Field::MapInternal(map) => {
            let mut fields = serde_json::Map::new();
            for (name, value) in map.entries() {
                if let Json::String(name) = to_json(name, bytes) {
                    fields.insert(name, to_json(value, bytes));
                }
            }
            Json::Object(fields)
        }
        _ => Json::Null,
    }
}

/// The library panics on some damaged files and on some rare types. That must cost only this file,
/// and the panic's message, which quotes the file, must not reach the terminal.
fn without_panics(work: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
    thread_local! {
        static IS_READING: Cell<bool> = const { Cell::new(false) };
    }
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |about| {
            if !IS_READING.get() {
                usual(about);
            }
        }));
    });
    IS_READING.set(true);
    let result = panic::catch_unwind(AssertUnwindSafe(work));
    IS_READING.set(false);
    result.unwrap_or_else(|_| {
        Err(io::Error::other(
            "it is Parquet that is damaged, or has a type that cannot be read; export it as JSON",
        ))
    })
}
