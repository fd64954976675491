//! CSV: the declared columns in their declared order, LF line ends, quotes only where they are
//! needed, and one spelling for each value.

use std::borrow::Cow;
use std::io::{self, BufRead, Write};

use super::rows::next_row;
use super::{Fault, check_rows};
use crate::{Column, ColumnType};

/// The one spelling of a cell's value. An error is the rest of a sentence that starts with the
/// column's name.
fn canonical<'a>(column: &Column, cell: &'a str) -> Result<Cow<'a, str>, String> {
    let plain = cell.trim();
    let is_text = matches!(column.kind, ColumnType::String { .. });
    if cell.is_empty() || (plain.is_empty() && !is_text) {
        if !column.nullable {
            return Err("is empty, and the column is not nullable".into());
        }
        return Ok("".into());
    }
    match &column.kind {
        ColumnType::Boolean => match plain.to_ascii_lowercase().as_str() {
            "true" | "1" => Ok("true".into()),
            "false" | "0" => Ok("false".into()),
            _ => Err("is not true or false".into()),
        },
        ColumnType::Integer { min, max } => canonical_integer(plain, *min, *max).map(Cow::Owned),
        ColumnType::Number { min, max, decimals } => {
            canonical_number(plain, *min, *max, *decimals).map(Cow::Owned)
        }
        ColumnType::Date => canonical_date(plain).map(Cow::Owned),
        ColumnType::String {
            max_length,
            formulas,
        } => {
            if let Some(most) = *max_length
                && cell.chars().count() as u64 > most
            {
                return Err(format!("has more than {most} characters"));
            }
            if !formulas && plain.starts_with(['=', '+', '-', '@']) {
                return Err(
                    "starts like a spreadsheet formula, and the column does not have formulas = true".into(),
                );
            }
            Ok(cell.into())
        }
        ColumnType::Enum { values } => {
            if !values.iter().any(|value| value == plain) {
                return Err(format!("is not one of: {}", values.join(", ")));
            }
            Ok(plain.into())
        }
    }
}

fn canonical_integer(text: &str, min: i64, max: i64) -> Result<String, String> {
    // pandas writes 7 as 7.0 if the column has an empty cell.
    let digits = match text.split_once('.') {
        Some((whole, fraction)) if fraction.bytes().all(|digit| digit == b'0') => whole,
        _ => text,
    };
    let integer: i64 = digits.parse().map_err(|_| "is not an integer")?;
    check_range(integer, min, max)?;
    Ok(integer.to_string())
}

fn canonical_number(
    text: &str,
    min: f64,
    max: f64,
    decimals: Option<u8>,
) -> Result<String, String> {
    // An integer that a double cannot hold would be changed without notice.
    if let Ok(integer) = text.parse::<i128>()
        && integer as f64 as i128 != integer
    {
        return Err("has too many digits for a number; use an integer or a string column".into());
    }
    let spell = |number: f64| match decimals {
        Some(decimals) => format!("{number:.*}", usize::from(decimals)),
        None => format!("{number:?}"),
    };
    let written = parse_finite(text)?;
    let rounded = parse_finite(&spell(written))?;
    check_range(rounded, min, max)?;
    // Adding zero turns -0 into 0.
    Ok(spell(rounded + 0.0))
}

fn parse_finite(text: &str) -> Result<f64, String> {
    match text.parse::<f64>() {
        Ok(number) if number.is_finite() => Ok(number),
        _ => Err("is not a number".into()),
    }
}

fn canonical_date(text: &str) -> Result<String, String> {
    // The parser also accepts other forms, such as a date with a time.
    let is_plain = matches!(text.as_bytes(), [_, _, _, _, b'-', _, _, b'-', _, _]);
    match text.parse::<jiff::civil::Date>() {
        Ok(date) if is_plain => Ok(date.to_string()),
        _ => Err("is not a date like 2026-01-31".into()),
    }
}

fn check_range<T: PartialOrd + std::fmt::Debug>(value: T, min: T, max: T) -> Result<(), String> {
    if value < min {
        return Err(format!("is below {min:?}"));
    }
    if value > max {
        return Err(format!("is above {max:?}"));
    }
    Ok(())
}

pub(super) fn rewrite(
    columns: &[Column],
    max_rows: Option<u64>,
    mut from: impl BufRead,
    to: impl Write,
) -> Result<(), Fault> {
    let mark = "\u{feff}".as_bytes();
    if from.fill_buf()?.starts_with(mark) {
        from.consume(mark.len());
    }
    let header = next_row(&mut from)
        .map_err(|fault| fault.at("the header"))?
        .unwrap_or_default();
    let order = positions(columns, &header)?;
    let mut to = csv::Writer::from_writer(to);
    to.write_record(columns.iter().map(|column| &column.name))
        .map_err(io::Error::from)?;

    let mut row = 1;
    while let Some(mut record) =
        next_row(&mut from).map_err(|fault| fault.at(format_args!("row {row}")))?
    {
        if record.is_empty() {
            if columns.len() != 1 {
                continue;
            }
            // polars and DuckDB write a null in a table of one column as a blank line.
            record.push(String::new());
        }
        if record.len() != columns.len() {
            return Err(Fault::invalid(format_args!(
                "row {row} has {} cells, and the header {}",
                record.len(),
                columns.len()
            )));
        }
        check_rows(row, max_rows)?;
        let mut cells = Vec::with_capacity(columns.len());
        for (column, at) in columns.iter().zip(&order) {
            let cell = canonical(column, &record[*at]).map_err(|reason| {
                Fault::invalid(format_args!("row {row}: {} {reason}", column.name))
            })?;
            cells.push(cell);
        }
        to.write_record(cells.iter().map(|cell| cell.as_bytes()))
            .map_err(io::Error::from)?;
        row += 1;
    }
    Ok(to.flush()?)
}

/// Where each declared column is in the header, which has to hold those columns and no others.
fn positions(columns: &[Column], header: &[String]) -> Result<Vec<usize>, Fault> {
    if header.len() != columns.len() {
        return Err(wrong_header(columns, header));
    }
    let mut positions = Vec::new();
    for column in columns {
        let is_column = |name: &String| name.trim().eq_ignore_ascii_case(&column.name);
        let Some(position) = header.iter().position(is_column) else {
            return Err(wrong_header(columns, header));
        };
        positions.push(position);
    }
    Ok(positions)
}

fn wrong_header(columns: &[Column], header: &[String]) -> Fault {
    let found = header.join(",");
    let declared = Column::header(columns);
    let hint = if header.first().is_some_and(String::is_empty) {
        " (with pandas, pass index=False)"
    } else {
        ""
    };
    Fault::invalid(format_args!(
        "its first line is \"{found:.100}\", and has to be the columns {declared}{hint}"
    ))
}
