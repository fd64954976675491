//! The table `budget`, in the operator's configuration or in a tenant's table.

use s3diode_types::Result;

use super::keys;
use super::table::Table;
use crate::budget::Budget;

/// Reads the key `budget` of `owner`. `default_name` is for an owner that has a lasting name of its
/// own, as a tenant does. A file has none: a name that followed from its path or its contents would
/// refill the budget at each move or edit.
pub fn read(owner: &Table<'_>, default_name: Option<&str>) -> Result<Option<Budget>> {
    let Some(item) = owner.get("budget") else {
        return Ok(None);
    };
    let table = item.table(&keys::BUDGET)?;
    let name = match (table.get("name"), default_name) {
        (Some(name), _) => name.parsed(str::parse)?,
        (None, Some(name)) => name.parse().map_err(|error| item.locate(error))?,
        (None, None) => {
            return Err(item.error(
                "has no name",
                "add one, such as name = \"reports\"; it identifies the account, wherever this file moves",
            ));
        }
    };
    let bits = table.required("bits")?.integer()?;
    let period = table.required("period")?.quantity()?;
    let budget = Budget::new(name, bits, period).map_err(|error| item.locate(error))?;
    Ok(Some(budget))
}
