//! The `[conversations]` table, which only the operator's file can have.

use std::path::{Path, PathBuf};
use std::time::Duration;

use s3diode_types::{Result, Span};

use super::author::Author;
use super::keys;
use super::limits::{positive_count, positive_size};
use super::table::{Item, Table};
use crate::conversations::{ConversationSettings, MAX_LIFETIME, MAX_SHARE_FREEZE};

const SECOND: Duration = Duration::from_secs(1);

pub fn read(top: &Table<'_>, operator: &impl Author) -> Result<ConversationSettings> {
    let mut settings = ConversationSettings::default();
    let Some(item) = top.get("conversations") else {
        return Ok(settings);
    };
    let table = item.table(&keys::CONVERSATIONS)?;
    if let Some(item) = table.get("python") {
        settings.python = read_python(&item, top.has("image"), operator)?;
    }
    if let Some(item) = table.get("idle_timeout") {
        settings.idle_timeout = read_time(&item, SECOND, MAX_LIFETIME)?;
    }
    if let Some(item) = table.get("lifetime") {
        settings.lifetime = read_time(&item, SECOND, MAX_LIFETIME)?;
    }
    if let Some(item) = table.get("share_freeze") {
        settings.share_freeze = read_time(&item, Duration::ZERO, MAX_SHARE_FREEZE)?;
    }
    if let Some(item) = table.get("max_open") {
        settings.max_open = Some(positive_count(&item)? as usize);
    }
    if let Some(item) = table.get("reserve_memory") {
        settings.reserve_memory_bytes = positive_size(&item)?;
    }
    Ok(settings)
}

/// A name without a slash is looked up on `PATH`, and a path in an image is no path of the host.
fn read_python(item: &Item<'_>, has_image: bool, operator: &impl Author) -> Result<PathBuf> {
    let typed = item.string()?;
    if typed.is_empty() {
        return Err(item.error("is empty", "name a Python, or leave the key out"));
    }
    if has_image || !typed.contains('/') {
        return Ok(typed.into());
    }
    let path = operator.path(Path::new(typed));
    Ok(std::path::absolute(path)?)
}

fn read_time(item: &Item<'_>, least: Duration, most: Duration) -> Result<Duration> {
    let Span(time) = item.quantity()?;
    if time < least || time > most {
        let help = format!("give a time from {} to {}", Span(least), Span(most));
        return Err(item.error("is out of range", help));
    }
    Ok(time)
}
