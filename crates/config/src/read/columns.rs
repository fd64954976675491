//! The `columns` of a rule for CSV files.

use std::collections::HashSet;

use s3diode_rules::{Column, ColumnType};
use s3diode_types::Result;

use super::keys;
use super::table::{Item, Table};

const TYPES: [&str; 5] = ["boolean", "integer", "number", "date", "string"];
/// The keys that a column takes whatever its type.
const COMMON_KEYS: [&str; 3] = ["name", "type", "nullable"];

pub fn read(list: &Item<'_>) -> Result<Vec<Column>> {
    let mut columns = Vec::new();
    let mut lowercase_names = HashSet::new();
    for item in list.list() {
        let table = item.table(&keys::COLUMN)?;
        let name_item = table.required("name")?;
        let name = name_item.string()?.trim();
        let is_new = lowercase_names.insert(name.to_ascii_lowercase());
        if name.is_empty() || !is_new {
            return Err(
                name_item.error("is empty or repeated", "give each column a name of its own")
            );
        }
        columns.push(Column {
            name: name.to_owned(),
            nullable: table.flag("nullable")?,
            kind: read_type(&table)?,
        });
    }
    if columns.is_empty() {
        return Err(list.error("is empty", "declare each column"));
    }
    Ok(columns)
}

fn read_type(column: &Table<'_>) -> Result<ColumnType> {
    let type_name = column.required("type")?.choice(&TYPES)?;
    let mut allowed_keys = COMMON_KEYS.to_vec();
    let column_type = match type_name {
        "boolean" => ColumnType::Boolean,
        "date" => ColumnType::Date,
        "integer" => {
            allowed_keys.extend(["min", "max"]);
            let min = column.optional("min", Item::integer)?.unwrap_or(i64::MIN);
            let max = column.optional("max", Item::integer)?.unwrap_or(i64::MAX);
            check_bounds(column, min, max)?;
            ColumnType::Integer { min, max }
        }
        "number" => {
            allowed_keys.extend(["min", "max", "decimals"]);
            let min = column.optional("min", Item::number)?.unwrap_or(f64::MIN);
            let max = column.optional("max", Item::number)?.unwrap_or(f64::MAX);
            check_bounds(column, min, max)?;
            let decimals = column.optional("decimals", Item::integer)?;
            ColumnType::Number { min, max, decimals }
        }
        _ if column.has("values") => {
            allowed_keys.push("values");
            let values = read_values(&column.required("values")?)?;
            ColumnType::Enum { values }
        }
        _ => {
            allowed_keys.extend(["max_length", "formulas"]);
            ColumnType::String {
                max_length: column.optional("max_length", Item::integer)?,
                formulas: column.flag("formulas")?,
            }
        }
    };
    column.refuse_all_but(&allowed_keys, &format!("this {type_name} column"))?;
    Ok(column_type)
}

fn check_bounds<T: PartialOrd>(column: &Table<'_>, min: T, max: T) -> Result<()> {
    if min > max {
        return Err(column.required("min")?.error("is above max", "swap them"));
    }
    Ok(())
}

fn read_values(list: &Item<'_>) -> Result<Vec<String>> {
    let mut values = Vec::new();
    for item in list.list() {
        values.push(item.string()?.trim().to_owned());
    }
    if values.is_empty() {
        return Err(list.error("is empty", "list the strings that are allowed"));
    }
    Ok(values)
}
