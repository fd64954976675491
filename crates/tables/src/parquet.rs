//! The first rows of one Parquet file as text, for a reviewer.

use std::fmt::{self, Write};
use std::sync::Arc;

use bytes::{Buf, Bytes};
use delta_kernel::arrow::array::Array;
use delta_kernel::arrow::util::display::{ArrayFormatter, FormatOptions};
use delta_kernel::parquet::arrow::ProjectionMask;
use delta_kernel::parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use delta_kernel::parquet::errors::ParquetError;
use delta_kernel::parquet::file::metadata::ParquetMetaData;
use delta_kernel::parquet::file::reader::{ChunkReader, Length};
use s3diode_types::{Error, Result};
use serde::{Deserialize, Serialize};

const MAX_ROWS: usize = 100;
const MAX_COLUMNS: usize = 50;
/// A longer value, name or type is cut to this length, and gets [`CUT_MARK`].
const MAX_CELL_BYTES: usize = 200;
const CUT_MARK: &str = "…";

/// A file's first and last bytes, which are all that the reader gets of a large file.
#[derive(Debug)]
pub struct FileEnds {
    /// The size of the whole file.
    pub bytes: u64,
    pub start: Vec<u8>,
    /// It is empty if `start` is the whole file.
    pub end: Vec<u8>,
}

/// The first rows of a file's first columns.
#[derive(Debug, Serialize, Deserialize)]
pub struct ParquetRows {
    pub columns: Vec<ParquetColumn>,
    /// The number of rows that the file claims to have.
    pub all_rows: u64,
    pub all_columns: usize,
    pub has_cut_cells: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ParquetColumn {
    pub name: String,
    pub data_type: String,
    /// `None` if the column is damaged, or lies in a part of the file that the reader did not get.
    pub cells: Option<Vec<String>>,
}

impl ParquetRows {
    /// Whether [`first_parquet_rows`] could have returned this.
    pub fn is_within_limits(&self) -> bool {
        let fits = |text: &String| text.len() <= MAX_CELL_BYTES + CUT_MARK.len();
        for column in &self.columns {
            let cells = column.cells.as_deref().unwrap_or_default();
            let heading_fits = fits(&column.name) && fits(&column.data_type);
            if !heading_fits || cells.len() > MAX_ROWS || !cells.iter().all(fits) {
                return false;
            }
        }
        self.columns.len() <= MAX_COLUMNS
    }
}

/// The library can panic and can use any amount of memory, so call this only in a confined process.
pub fn first_parquet_rows(file: FileEnds) -> Result<ParquetRows> {
    let file = PartialFile {
        bytes: file.bytes,
        start: file.start.into(),
        end: file.end.into(),
    };
    // A writer can embed an Arrow schema, which would only be more hostile input to parse.
    let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
    let metadata = ArrowReaderMetadata::load(&file, options).map_err(malformed)?;
    let fields = metadata.schema().fields();
    let mut rows = ParquetRows {
        columns: Vec::new(),
        all_rows: u64::try_from(claimed_rows(metadata.metadata())).map_err(malformed)?,
        all_columns: fields.len(),
        has_cut_cells: false,
    };
    for (index, field) in fields.iter().enumerate().take(MAX_COLUMNS) {
        let has_cuts = &mut rows.has_cut_cells;
        rows.columns.push(ParquetColumn {
            name: shortened(field.name(), has_cuts),
            data_type: shortened(field.data_type(), has_cuts),
            cells: read_column(&file, &metadata, index, has_cuts).ok(),
        });
    }
    Ok(rows)
}

/// A file states its rows twice, and readers differ in which number they believe.
fn claimed_rows(metadata: &ParquetMetaData) -> i64 {
    let mut in_groups: i64 = 0;
    for group in metadata.row_groups() {
        in_groups = in_groups.saturating_add(group.num_rows().max(0));
    }
    in_groups.max(metadata.file_metadata().num_rows())
}

/// Each column is read by itself, so that a column that cannot be read hides no other.
fn read_column(
    file: &PartialFile,
    metadata: &ArrowReaderMetadata,
    index: usize,
    has_cuts: &mut bool,
) -> Result<Vec<String>, ParquetError> {
    let batches =
        ParquetRecordBatchReaderBuilder::new_with_metadata(file.clone(), metadata.clone())
            .with_projection(ProjectionMask::roots(metadata.parquet_schema(), [index]))
            .with_batch_size(MAX_ROWS)
            .with_limit(MAX_ROWS)
            .build()?;
    let options = FormatOptions::new().with_null("null");
    let mut cells = Vec::new();
    for batch in batches {
        let array: Arc<dyn Array> = batch?.column(0).clone();
        let formatter = ArrayFormatter::try_new(&*array, &options)?;
        for row in 0..array.len() {
            cells.push(shortened(formatter.value(row), has_cuts));
        }
    }
    cells.truncate(MAX_ROWS);
    Ok(cells)
}

/// A list can have millions of items, so the formatting stops as soon as the cell is full.
fn shortened(value: impl fmt::Display, has_cuts: &mut bool) -> String {
    let mut cell = Cell(String::new());
    if write!(cell, "{value}").is_err() {
        cell.0.push_str(CUT_MARK);
        *has_cuts = true;
    }
    cell.0
}

/// A text that refuses to grow past [`MAX_CELL_BYTES`].
struct Cell(String);

impl Write for Cell {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let fitting = text.floor_char_boundary(MAX_CELL_BYTES - self.0.len());
        self.0.push_str(&text[..fitting]);
        if fitting < text.len() {
            return Err(fmt::Error);
        }
        Ok(())
    }
}

/// [`FileEnds`] in the form that the library reads.
#[derive(Clone)]
struct PartialFile {
    bytes: u64,
    start: Bytes,
    end: Bytes,
}

impl PartialFile {
    /// The bytes from `offset` up to the file's end, or up to the part that is missing.
    fn known_bytes_at(&self, offset: u64) -> Result<Bytes, ParquetError> {
        let end_offset = self.bytes.saturating_sub(self.end.len() as u64);
        if (end_offset..self.bytes).contains(&offset) {
            return Ok(self.end.slice((offset - end_offset) as usize..));
        }
        if offset < self.start.len() as u64 {
            return Ok(self.start.slice(offset as usize..));
        }
        Err(out_of_reach())
    }
}

impl Length for PartialFile {
    fn len(&self) -> u64 {
        self.bytes
    }
}

impl ChunkReader for PartialFile {
    type T = bytes::buf::Reader<Bytes>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        Ok(self.known_bytes_at(start)?.reader())
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        let known = self.known_bytes_at(start)?;
        if length > known.len() {
            return Err(out_of_reach());
        }
        Ok(known.slice(..length))
    }
}

fn out_of_reach() -> ParquetError {
    ParquetError::EOF("the bytes are outside the parts of the file that a preview reads".to_owned())
}

fn malformed(cause: impl fmt::Display) -> Error {
    Error::invalid(cause.to_string())
}
