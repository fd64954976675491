//! After a conflict, deleting what this attempt has added to the updated places, so that they are as before.

use futures_util::{StreamExt, stream};
use s3diode_types::{Context, Error, Result};
use s3diode_upstream::{Existing, FrozenObject};

use super::changes::{Changes, Item};
use super::survey::Survey;
use super::target::Target;
use super::transfer::Transfer;
use crate::receipt::{Progress, Receipt};
use crate::storage::marks::Marks;
use crate::table_formats::Phase;

const DELETES_AT_ONCE: usize = 16;

/// Deletes the items of `sent` from the updated places, the latest first. What an earlier attempt
/// has sent stays, since other runs may have built on it.
pub async fn withdraw(
    transfer: &Transfer<'_>,
    sent: &[&Item],
    marks: &mut Marks<'_>,
) -> Result<()> {
    if !is_reversible(&transfer.changes, marks.receipt) {
        return Ok(());
    }
    for (destination, target) in transfer.targets.iter().enumerate() {
        if !target.to.update {
            continue;
        }
        let latest_first = sent.iter().rev().copied();
        let added: Vec<&Item> = latest_first
            .filter(|item| item.destination == destination)
            .collect();
        if !added.is_empty() {
            withdraw_from(transfer, target, &added, marks).await?;
        }
    }
    Ok(())
}

/// Whether everything that may have left is a new object to which no reader has been led. That holds
/// for new data, and for a commit that counts only once a catalog names it.
fn is_reversible(changes: &Changes, receipt: &Receipt) -> bool {
    for item in changes.all() {
        if receipt.progress(item.index) == Progress::Waiting {
            continue;
        }
        let needs_catalog = item.commit().is_some_and(|commit| commit.needs_catalog);
        if item.phase != Phase::Data && !needs_catalog {
            return false;
        }
    }
    true
}

async fn withdraw_from(
    transfer: &Transfer<'_>,
    target: &Target,
    added: &[&Item],
    marks: &mut Marks<'_>,
) -> Result<()> {
    // The listing gives the ETags on which the deletes are conditional.
    let survey = target.survey(transfer.stop).await?;
    // After a crash from here on, each of the items may or may not be at the destination.
    for item in added {
        marks.set(item.index, Progress::Maybe)?;
    }
    marks.sync()?;

    let delete = async |item: &&Item| {
        delete_if_ours(transfer, item, &survey).await?;
        Ok::<_, Error>(item.index)
    };
    let mut deleting = stream::iter(added)
        .map(delete)
        .buffer_unordered(DELETES_AT_ONCE);
    while let Some(deleted) = transfer.unless_interrupted(deleting.next()).await? {
        let index = deleted?;
        marks.set(index, Progress::Waiting)?;
    }
    Ok(())
}

/// Deletes the object under the item's name, provided that it still has the item's contents.
async fn delete_if_ours(transfer: &Transfer<'_>, item: &Item, survey: &Survey) -> Result<()> {
    let Some(listed) = survey.get(&item.path) else {
        return Ok(());
    };
    let Some(contents) = item.contents() else {
        return Ok(());
    };
    if transfer.compare(item).await? != Existing::Same {
        return Ok(());
    }
    let ours = FrozenObject {
        etag: listed.version.clone(),
        contents,
    };
    let writer = &transfer.target_of(item).writer;
    let deleted = writer.delete(&item.name, &ours).await;
    // A failed condition means that another writer has replaced the object, which then has to stay.
    let _ = deleted.context(|| format!("cannot delete {}", item.real))?;
    Ok(())
}
