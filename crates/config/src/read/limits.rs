//! The `[limits]` table. A limit whose key is left out keeps the value that it had.

use s3diode_types::{Error, Result, Size, Span};

use super::table::{Item, Table};
use crate::limits::Limits;

/// Reads the limits that every run has, which a request may lower.
pub fn read_run_limits(table: &Table<'_>, limits: &mut Limits) -> Result<()> {
    if let Some(item) = table.get("timeout") {
        let Span(timeout) = item.quantity()?;
        if timeout.is_zero() {
            return Err(zero_error(&item));
        }
        limits.timeout = timeout;
    }
    if let Some(item) = table.get("max_outbox_size") {
        let Size(bytes) = item.quantity()?;
        limits.outbox_bytes = bytes;
    }
    if let Some(item) = table.get("max_outbox_objects") {
        limits.outbox_objects = item.integer()?;
    }
    if let Some(item) = table.get("max_connections") {
        limits.connections = positive_count(&item)? as usize;
    }
    Ok(())
}

/// Reads the limits of a sandbox on this host, which only the operator may set.
pub fn read_sandbox_limits(table: &Table<'_>, limits: &mut Limits) -> Result<()> {
    if let Some(item) = table.get("max_work_size") {
        limits.set_work_size(positive_size(&item)?);
    }
    if let Some(item) = table.get("max_processes") {
        limits.processes = positive_count(&item)?.into();
    }
    if let Some(item) = table.get("max_memory") {
        limits.memory_bytes = positive_size(&item)?;
    }
    if let Some(item) = table.get("max_in_files") {
        limits.in_files = Some(item.integer()?);
    }
    Ok(())
}

pub fn positive_size(item: &Item<'_>) -> Result<u64> {
    match item.quantity()? {
        Size(0) => Err(zero_error(item)),
        Size(bytes) => Ok(bytes),
    }
}

pub fn positive_count(item: &Item<'_>) -> Result<u32> {
    match item.integer()? {
        0 => Err(zero_error(item)),
        count => Ok(count),
    }
}

fn zero_error(item: &Item<'_>) -> Error {
    item.error("cannot be zero", "to lift a limit, give a large value")
}
