//! CSV: the declared columns in their declared order, LF line ends, quotes only where they are
//! needed, and one spelling for each value.

use std::borrow::Cow;
use std::io::{self, BufRead, Write};

use serde::{Deserialize, Serialize};

use super::rows::next_row;
use super::{Fault, check_rows};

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
    /// With `decimals` it is rounded, and then checked.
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
    fn canonical<'a>(&self, cell: &'a str) -> Result<Cow<'a, str>, String> {
        let plain = cell.trim();
        let is_text = matches!(self.kind, ColumnType::String { .. });
        if cell.is_empty() || (plain.is_empty() && !is_text) {
            return if self.nullable {
                Ok("".into())
            } else {
                Err("is empty, and the column is not nullable".into())
            };
        }
        Ok(match &self.kind {
            ColumnType::Boolean => match plain.to_ascii_lowercase().as_str() {
                "true" | "1" => "true".into(),
                "false" | "0" => "false".into(),
                _ => return Err("is not true or false".into()),
            },
            ColumnType::Integer { min, max } => {
                // pandas writes 7.0 once a column has a gap.
                let digits = plain
                    .split_once('.')
                    .filter(|(_, rest)| rest.bytes().all(|digit| digit == b'0'));
                let integer: i64 = digits
                    .map_or(plain, |(whole, _)| whole)
                    .parse()
                    .map_err(|_| "is not an integer")?;
                within(integer, *min, *max)?.to_string().into()
            }
            ColumnType::Number { min, max, decimals } => {
                let parse = |text: &str| {
                    text.parse()
                        .ok()
                        .filter(|number: &f64| number.is_finite())
                        .ok_or("is not a number")
                };
                let spell = |number: f64| match decimals {
                    Some(decimals) => format!("{number:.*}", usize::from(*decimals)),
                    None => format!("{number:?}"),
                };
                if plain
                    .parse::<i128>()
                    .is_ok_and(|integer| integer as f64 as i128 != integer)
                {
                    return Err(
                        "has too many digits for a number; use an integer or a string column"
                            .into(),
                    );
                }
                // Adding zero turns -0 into 0.
                spell(within(parse(&spell(parse(plain)?))?, *min, *max)? + 0.0).into()
            }
            ColumnType::Date => {
                let is_plain =
                    plain.len() == 10 && plain.as_bytes()[4] == b'-' && plain.as_bytes()[7] == b'-';
                let date = plain.parse::<jiff::civil::Date>().ok().filter(|_| is_plain);
                date.ok_or("is not a date like 2026-01-31")?
                    .to_string()
                    .into()
            }
            ColumnType::String {
                max_length: Some(most),
                ..
            } if cell.chars().count() as u64 > *most => {
                return Err(format!("has more than {most} characters"));
            }
            ColumnType::String {
                formulas: false, ..
            } if plain.starts_with(['=', '+', '-', '@']) => {
                return Err(
                    "starts like a spreadsheet formula, and the column does not have formulas = true".into(),
                );
            }
            ColumnType::String { .. } => cell.into(),
            ColumnType::Enum { values } if values.iter().any(|value| value == plain) => {
                plain.into()
            }
            ColumnType::Enum { values } => {
                return Err(format!("is not one of: {}", values.join(", ")));
            }
        })
    }
}

fn within<T: PartialOrd + std::fmt::Debug>(value: T, min: T, max: T) -> Result<T, String> {
    match value {
        value if value < min => Err(format!("is below {min:?}")),
        value if value > max => Err(format!("is above {max:?}")),
        value => Ok(value),
    }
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
    let (order, mut to, mut row) = (
        positions(columns, &header)?,
        csv::Writer::from_writer(to),
        1,
    );
    to.write_record(columns.iter().map(|column| &column.name))
        .map_err(io::Error::from)?;

    while let Some(mut record) =
        next_row(&mut from).map_err(|fault| fault.at(format_args!("row {row}")))?
    {
        match (record.len(), columns) {
            // That is how polars and DuckDB write a null in a table of one column.
            (0, [_]) => record.push(String::new()),
            (0, _) => continue,
            (cells, _) if cells != columns.len() => {
                return Err(Fault::invalid(format_args!(
                    "row {row} has {cells} cells, and the header {}",
                    columns.len()
                )));
            }
            _ => {}
        }
        check_rows(row, max_rows)?;
        let cells = columns.iter().zip(&order).map(|(column, at)| {
            let cell = column.canonical(&record[*at]);
            cell.map_err(|reason| {
                Fault::invalid(format_args!("row {row}: {} {reason}", column.name))
            })
        });
        let cells = cells.collect::<Result<Vec<_>, _>>()?;
        to.write_record(cells.iter().map(|cell| cell.as_bytes()))
            .map_err(io::Error::from)?;
        row += 1;
    }
    Ok(to.flush()?)
}

/// Where each declared column is in the header, which has to hold those and no others.
fn positions(columns: &[Column], header: &[String]) -> Result<Vec<usize>, Fault> {
    let found = columns.iter().map(|column| {
        header
            .iter()
            .position(|name| name.trim().eq_ignore_ascii_case(&column.name))
    });
    found
        .collect::<Option<Vec<_>>>()
        .filter(|found| found.len() == header.len())
        .ok_or_else(|| {
            let declared =
                Vec::from_iter(columns.iter().map(|column| column.name.as_str())).join(",");
            let hint = if header.first().is_some_and(String::is_empty) {
                " (with pandas, pass index=False)"
            } else {
                ""
            };
            let found = header.join(",");
            Fault::invalid(format_args!(
                "its first line is \"{found:.100}\", and has to be the columns {declared}{hint}"
            ))
        })
}
