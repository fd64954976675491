//! What the logs could not show.

use s3diode_types::text::count;

use super::seen::Seen;
use crate::Question;
use crate::coverage::Coverage;
use crate::log::{Log, Origin};
use crate::parties::{Parties, Place};
use crate::rules::Outcome;

const TURN_ON: &str = "S3 data events are off by default, and turning them on does not bring back \
    the past. Turn on reads \
    and writes for a trail with `aws cloudtrail put-event-selectors --trail-name TRAIL --event-selectors \
    '[{\"ReadWriteType\":\"All\",\"IncludeManagementEvents\":true,\"DataResources\":[{\"Type\":\"AWS::S3::Object\",\
    \"Values\":[\"arn:aws:s3\"]}]}]'`, which replaces its selectors, or turn on server access logs with `aws s3api \
    put-bucket-logging`. `aws cloudtrail lookup-events` never has data events.";

/// Those that no baseline can accept.
pub fn doubts(
    log: &Log,
    parties: &Parties,
    question: &Question,
    coverage: &Coverage,
    outcome: &Outcome,
    empty: &[String],
) -> Vec<String> {
    let mut doubts = Vec::from_iter(
        empty
            .iter()
            .map(|path| format!("{path} has no log files for this time. Check the path.")),
    );
    let unseen = match question.principals.is_empty() && coverage.sandbox_data_events == 0 {
        true if question.names_sandboxes() => "any role of the collection".to_owned(),
        true => "any assumed role".to_owned(),
        false => parties.unseen.join(" or "),
    };
    if !unseen.is_empty() {
        let mut doubt = format!("The logs have no S3 data events for {unseen}. ");
        if coverage.outside_window > 0 {
            doubt += &format!(
                "--since and --until leave out {}. ",
                count(coverage.outside_window, "S3 record")
            );
        }
        if coverage.data_events > coverage.sandbox_data_events {
            doubt += "They have some for others, so check --principal. ";
        }
        if coverage.access_log_records > 0 && unseen.to_ascii_lowercase().contains("vpce-") {
            doubt += "Access logs do not name VPC endpoints. ";
        }
        doubts.push(doubt + TURN_ON);
    }
    if question.collection.is_some() && !question.names_sandboxes() {
        doubts.push(
            "The collection has no sandbox with a role, so every assumed role was looked at. \
             Collect the right accounts \
             and regions, or name the sandboxes with --principal."
                .into(),
        );
    }
    if lacks_addresses(log, parties) {
        doubts.push(
            "Some of the sandboxes' records do not say where they came from, so credentials used \
             elsewhere would not \
             show. Export sourceIPAddress and vpcEndpointId too, or an access log's remote_ip."
                .into(),
        );
    }
    if lacks_endpoints(log, parties) {
        doubts.push(
            "Another account's keys were used from a private address, and no record names a VPC endpoint, so \
             they may have been used inside your VPC. Export vpcEndpointId too."
                .into(),
        );
    }
    if coverage.rows_without_outcome > 0 {
        doubts.push(
            "A table has no column that says which requests failed, so data in the names of missing objects \
             would not show. Export errorCode too, even if it is empty."
                .into(),
        );
    }
    if let Some((_, pages)) = coverage
        .queries
        .iter()
        .find(|(total, pages)| pages.fall_short_of(**total))
    {
        doubts.push(format!(
            "An export says that its query has more rows than the {} given. Give every page, or \
             query less at a time.",
            pages.rows
        ));
    }
    if coverage.unreadable > 0 {
        doubts.push(
            "Some of the input could not be read, and may hold what is missing. Fetch it \
            again, or leave it out."
                .into(),
        );
    }
    if outcome.is_incomplete {
        doubts.push(
            "So many principals read each other's writes that the search for loops stopped early. \
             Look at fewer at a \
             time, with --principal, --since and --until."
                .into(),
        );
    }
    doubts
}

/// CloudTrail always has the address. An access log leaves it out of a few kinds of record.
fn lacks_addresses(log: &Log, parties: &Parties) -> bool {
    let mut with_address = 0;
    let mut without_address = 0;
    for event in log
        .events
        .iter()
        .filter(|event| event.is_data && parties.by(event).is_sandbox)
    {
        if !log.words.get(log.actor(event).address).is_empty() {
            with_address += 1;
        } else if event.origin == Origin::CloudTrail {
            return true;
        } else {
            without_address += 1;
        }
    }
    with_address == 0_u64 && without_address > 0_u64
}

/// A private address reaches S3 only through an endpoint, which CloudTrail names. So an export has dropped the field.
fn lacks_endpoints(log: &Log, parties: &Parties) -> bool {
    if parties.all().iter().any(|party| party.has_endpoint) {
        return false;
    }
    log.events.iter().any(|event| {
        let party = parties.by(event);
        let is_inside = event.origin != Origin::AccessLog && party.place == Place::Vpc;
        is_inside
            && !party.is_declared
            && parties.is_foreign(log.words.get(log.actor(event).principal))
    })
}

/// A baseline may have accepted the gap of each bucket, but not that a whole direction is missing.
pub fn of_all_requests(seen: &Seen, coverage: &Coverage) -> Option<String> {
    let has_reads = seen.buckets.iter().any(|bucket| bucket.requests.reads > 0);
    let has_writes = seen.buckets.iter().any(|bucket| bucket.requests.writes > 0);
    if coverage.sandbox_data_events == 0 || has_reads && has_writes {
        return None;
    }
    let lacking = if has_reads { "writes" } else { "reads" };
    Some(format!(
        "These logs have no {lacking} of objects at all, so no channel would show. {TURN_ON}"
    ))
}

pub fn blind_spots(
    log: &Log,
    parties: &Parties,
    question: &Question,
    coverage: &Coverage,
    outcome: &Outcome,
) -> Vec<String> {
    let mut spots = Vec::new();
    if !question.names_sandboxes() && coverage.sandbox_data_events > 0 {
        spots.push(
            "Every assumed role was taken for a sandbox. If yours is not among those seen, these \
             logs say nothing of it; \
             --principal or --collection makes that a doubt."
                .into(),
        );
    }
    if !question.names_sandboxes()
        && log
            .events
            .iter()
            .any(|event| event.is_data && !parties.by(event).is_sandbox)
    {
        spots.push(
            "Users, services and unsigned requests were looked at only as peers. --principal \
            can name one as a sandbox."
                .into(),
        );
    }
    if question.collected_sandboxes().is_some() {
        spots.push(
            "Principals that the collection does not list, such as the roles of EKS pods and any role that a \
             sandbox assumed, were looked at only as peers. Run without --collection to judge every role."
                .into(),
        );
    }
    if question.accounts.is_empty() {
        spots
            .push("Foreign buckets were not looked for. Name your accounts with --account.".into());
    } else if let Some(example) = outcome
        .unowned
        .iter()
        .map(|bucket| log.words.get(*bucket))
        .min()
    {
        spots.push(format!(
            "The logs do not say whether you own {}, such as {example}. For access logs, also give \
             --account your \
             canonical user id. For an export, include the field resources.",
            count(outcome.unowned.len(), "bucket")
        ));
    }
    if coverage.data_events > 0 && !parties.all().iter().any(|party| party.has_endpoint) {
        spots.push(
            "No record names a VPC endpoint, so another account's keys used through yours would not \
             show. Access logs \
             never do. For an export, include the field vpcEndpointId."
                .into(),
        );
    }
    if coverage.times_without_zone > 0 {
        spots.push(format!(
            "The times of {} are in Kibana's form, which does not name its time zone. They were read as UTC.",
            count(coverage.times_without_zone, "record")
        ));
    }
    if coverage.access_log_records > 0 {
        spots.push(
            "AWS delivers access logs late, and does not promise to deliver every record.".into(),
        );
    }
    let always = [
        "Buckets, prefixes, callers and times that these logs do not cover, and so a peer's \
         requests to its own bucket.",
        "Requests to a stranger's bucket without your credentials, unless your VPC endpoint logs \
         its network activity \
         events.",
        "Bodies, user metadata and the results of listings are not logged, nor is the order within a second.",
        "Exchanges with under three rounds that the peer starts, and signals by deletes, timing, \
         headers or query strings.",
        "Exchanges that look like a pipeline or like separate jobs: the peer reads as one principal \
         and writes as another, \
         or one end is a new sandbox each round.",
        "Data in names that look ordinary. As hashes, ids, numbers and words, 100 bytes or more can \
         fit into each.",
    ];
    spots.extend(always.map(String::from));
    spots
}
