//! The steps of a release in their order: inspect, send the new data, inspect again, send the rest.

use super::changes::Item;
use super::inspect::inspect;
use super::judge::Pass;
use super::schedule::send_all;
use super::stop::Stop;
use super::transfer::Transfer;
use super::withdraw::withdraw;
use super::{above, pace};
use crate::receipt::Reason;
use crate::storage::marks::Marks;
use crate::table_formats::Phase;

impl Transfer<'_> {
    /// Sends the chosen changes. In a paced release, the first request waits for a whole second.
    pub async fn carry_out(mut self, marks: &mut Marks<'_>) -> Result<(), Stop> {
        if self.is_paced {
            pace::wait_for_a_whole_second(self.stop).await?;
        }
        let outcome = apply_or_withdraw(&self, marks).await;
        // Dropping the targets closes their connections, and S3 sees when that happens. So they go
        // before the changes are freed, which takes a time that the code could choose.
        self.targets.clear();
        if self.is_paced {
            pace::wait_for_connections_to_close().await;
        }
        outcome
    }
}

/// Applies the changes. After a conflict with another writer, it takes back what it safely can.
async fn apply_or_withdraw(transfer: &Transfer<'_>, marks: &mut Marks<'_>) -> Result<(), Stop> {
    let mut sent = Vec::new();
    let Err(ended) = apply(transfer, marks, &mut sent).await else {
        return Ok(());
    };
    if ended.reason == Reason::Conflict
        && let Err(error) = withdraw(transfer, &sent, marks).await
    {
        transfer.observer.notice(&format!(
            "some objects that this run added are still there: {error}"
        ));
    }
    Err(ended)
}

/// Each item that this attempt is known to have brought to its destination is added to `sent`.
async fn apply<'t>(
    transfer: &'t Transfer<'_>,
    marks: &mut Marks<'_>,
    sent: &mut Vec<&'t Item>,
) -> Result<(), Stop> {
    let to_send = inspect(transfer, marks, Pass::First).await?;
    let has_changes = transfer.changes.chosen().next().is_some();
    if has_changes && to_send.is_empty() {
        let notice = "the destination has all of these results already, so nothing is sent";
        transfer.observer.notice(notice);
    }
    // The requests of this check show S3 that the run starts a table. It therefore follows the
    // inspection, which is the last step in which the code's questions can stop the release.
    above::check(transfer, &to_send).await?;

    let end_of_new_data = to_send.partition_point(|item| item.phase == Phase::Data);
    let (new_data, rest) = to_send.split_at(end_of_new_data);
    send_all(transfer, new_data, marks, sent).await?;

    // Another writer may have come while the new data was on its way. New data can still be
    // withdrawn, but the replacements, commits and deletes that follow cannot.
    let is_in_an_update = |item: &&Item| transfer.target_of(item).to.update;
    if !new_data.is_empty() && rest.iter().any(is_in_an_update) {
        inspect(transfer, marks, Pass::Second).await?;
    }
    send_all(transfer, rest, marks, sent).await
}
