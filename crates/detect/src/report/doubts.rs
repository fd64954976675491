//! Why finding nothing would prove nothing (doubts), and what no search could show (blind spots).

use s3diode_types::text::count;

use super::seen::Seen;
use crate::coverage::Coverage;
use crate::log::{Log, Origin};
use crate::parties::{Network, Parties};
use crate::question::Question;
use crate::rules::Results;

const TURN_ON: &str = "S3 data events are off by default, and turning them on does not bring back \
    the past. Turn on reads and writes for a trail with `aws cloudtrail put-event-selectors \
    --trail-name TRAIL --event-selectors '[{\"ReadWriteType\":\"All\",\
    \"IncludeManagementEvents\":true,\"DataResources\":[{\"Type\":\"AWS::S3::Object\",\
    \"Values\":[\"arn:aws:s3\"]}]}]'`, which replaces its selectors, or turn on server access logs \
    with `aws s3api put-bucket-logging`. `aws cloudtrail lookup-events` never has data events.";

/// The blind spots of every search.
const ALWAYS_UNSEEN: [&str; 6] = [
    "Buckets, prefixes, callers and times that these logs do not cover, and so a peer's requests \
     to its own bucket.",
    "Requests to an outside account's bucket without your credentials, unless your VPC endpoint \
     logs its network activity events.",
    "Bodies, user metadata and the results of listings are not logged, nor is the order within a \
     second.",
    "Exchanges with under three rounds that the peer starts, and signals by deletes, timing, \
     headers or query strings.",
    "Exchanges that look like a pipeline or like separate jobs: the peer reads as one principal \
     and writes as another, or one end is a new sandbox each round.",
    "Data in names that look ordinary. As hashes, ids, numbers and words, 100 bytes or more can \
     fit into each.",
];

/// A finished search, to be reviewed for what it could not see.
pub struct Review<'a> {
    pub log: &'a Log,
    pub parties: &'a Parties,
    pub question: &'a Question,
    pub coverage: &'a Coverage,
    pub results: &'a Results,
}

impl Review<'_> {
    /// The doubts that no baseline can accept.
    pub fn doubts(&self, seen: &Seen, empty_paths: &[String]) -> Vec<String> {
        let mut doubts = Vec::new();
        for path in empty_paths {
            doubts.push(format!(
                "{path} has no log files for this time. Check the path."
            ));
        }
        doubts.extend(self.about_unseen_sandboxes());
        if self.question.collection.is_some() && !self.question.names_sandboxes() {
            doubts.push(
                "The collection has no sandbox with a role, so every assumed role was looked at. \
                 Collect the right accounts and regions, or name the sandboxes with --principal."
                    .into(),
            );
        }
        if self.lacks_addresses() {
            doubts.push(
                "Some of the sandboxes' records do not say where they came from, so credentials \
                 used elsewhere would not show. Export sourceIPAddress and vpcEndpointId too, or \
                 an access log's remote_ip."
                    .into(),
            );
        }
        if self.lacks_endpoints() {
            doubts.push(
                "Another account's keys were used from a private address, and no record names a \
                 VPC endpoint, so they may have been used inside your VPC. Export vpcEndpointId \
                 too."
                    .into(),
            );
        }
        if self.coverage.rows_without_outcome > 0 {
            doubts.push(
                "A table has no column that says which requests failed, so data in the names of \
                 missing objects would not show. Export errorCode too, even if it is empty."
                    .into(),
            );
        }
        doubts.extend(self.about_missing_pages());
        if self.coverage.unreadable > 0 {
            doubts.push(
                "Some of the input could not be read, and may hold what is missing. Fetch it \
                 again, or leave it out."
                    .into(),
            );
        }
        if self.results.is_incomplete {
            doubts.push(
                "So many principals read each other's writes that the search for loops stopped \
                 early. Look at fewer at a time, with --principal, --since and --until."
                    .into(),
            );
        }
        doubts.extend(self.about_a_missing_direction(seen));
        doubts
    }

    fn about_unseen_sandboxes(&self) -> Option<String> {
        let coverage = self.coverage;
        let unseen = if !self.question.principals.is_empty() || coverage.sandbox_data_events > 0 {
            self.parties.unseen_patterns.join(" or ")
        } else if self.question.names_sandboxes() {
            "any role of the collection".to_owned()
        } else {
            "any assumed role".to_owned()
        };
        if unseen.is_empty() {
            return None;
        }
        let mut doubt = format!("The logs have no S3 data events for {unseen}. ");
        if coverage.outside_window > 0 {
            let records = count(coverage.outside_window, "S3 record");
            doubt += &format!("--since and --until leave out {records}. ");
        }
        if coverage.data_events > coverage.sandbox_data_events {
            doubt += "They have some for others, so check --principal. ";
        }
        if coverage.access_log_records > 0 && unseen.to_ascii_lowercase().contains("vpce-") {
            doubt += "Access logs do not name VPC endpoints. ";
        }
        Some(doubt + TURN_ON)
    }

    fn about_missing_pages(&self) -> Option<String> {
        for (total, pages) in &self.coverage.queries {
            if pages.fall_short_of(*total) {
                return Some(format!(
                    "An export says that its query has more rows than the {} given. Give every \
                     page, or query less at a time.",
                    pages.rows
                ));
            }
        }
        None
    }

    /// A baseline may accept the gap of each bucket, but not that the logs have no reads at all, or
    /// no writes.
    fn about_a_missing_direction(&self, seen: &Seen) -> Option<String> {
        let has_reads = seen.buckets.iter().any(|bucket| bucket.requests.reads > 0);
        let has_writes = seen.buckets.iter().any(|bucket| bucket.requests.writes > 0);
        if self.coverage.sandbox_data_events == 0 || (has_reads && has_writes) {
            return None;
        }
        let lacking = if has_reads { "writes" } else { "reads" };
        Some(format!(
            "These logs have no {lacking} of objects at all, so no channel would show. {TURN_ON}"
        ))
    }

    /// Whether an export has dropped the sandboxes' addresses. CloudTrail always has the address,
    /// but an access log leaves it out of a few kinds of record.
    fn lacks_addresses(&self) -> bool {
        let mut any_has_address = false;
        let mut any_lacks_address = false;
        for event in self.log.data_events() {
            if !self.parties.by(event).is_sandbox {
                continue;
            }
            if !self.log.text(self.log.actor(event).address).is_empty() {
                any_has_address = true;
            } else if event.origin == Origin::CloudTrail {
                return true;
            } else {
                any_lacks_address = true;
            }
        }
        any_lacks_address && !any_has_address
    }

    /// Whether an export has dropped the endpoint of an outside account's request. A private
    /// address reaches S3 only through an endpoint, and CloudTrail always names that endpoint.
    fn lacks_endpoints(&self) -> bool {
        if self.parties.any_has_endpoint() {
            return false;
        }
        self.log.events.iter().any(|event| {
            let party = self.parties.by(event);
            let is_inside = event.origin != Origin::AccessLog && party.network == Network::Vpc;
            is_inside && !party.is_declared && self.parties.is_foreign(self.log.principal(event))
        })
    }

    /// What the search could not see. Unlike a doubt, a blind spot does not change the result.
    pub fn blind_spots(&self) -> Vec<String> {
        let coverage = self.coverage;
        let mut spots = self.blind_spots_of_principals();
        spots.extend(self.blind_spot_of_owners());
        if coverage.data_events > 0 && !self.parties.any_has_endpoint() {
            spots.push(
                "No record names a VPC endpoint, so another account's keys used through yours \
                 would not show. Access logs never do. For an export, include the field \
                 vpcEndpointId."
                    .into(),
            );
        }
        if coverage.times_without_zone > 0 {
            spots.push(format!(
                "The times of {} are in Kibana's form, which does not name its time zone. They \
                 were read as UTC.",
                count(coverage.times_without_zone, "record")
            ));
        }
        if coverage.access_log_records > 0 {
            spots.push(
                "AWS delivers access logs late, and does not promise to deliver every record."
                    .into(),
            );
        }
        spots.extend(ALWAYS_UNSEEN.map(String::from));
        spots
    }

    fn blind_spots_of_principals(&self) -> Vec<String> {
        let mut spots = Vec::new();
        if !self.question.names_sandboxes() {
            if self.coverage.sandbox_data_events > 0 {
                spots.push(
                    "Every assumed role was taken for a sandbox. If yours is not among those \
                     seen, these logs say nothing of it; --principal or --collection makes that a \
                     doubt."
                        .into(),
                );
            }
            let has_others = self
                .log
                .data_events()
                .any(|event| !self.parties.by(event).is_sandbox);
            if has_others {
                spots.push(
                    "Users, services and unsigned requests were looked at only as peers. \
                     --principal can name one as a sandbox."
                        .into(),
                );
            }
        }
        if self.question.collected_sandboxes().is_some() {
            spots.push(
                "Principals that the collection does not list, such as the roles of EKS pods and \
                 any role that a sandbox assumed, were looked at only as peers. Run without \
                 --collection to judge every role."
                    .into(),
            );
        }
        spots
    }

    fn blind_spot_of_owners(&self) -> Option<String> {
        if self.question.accounts.is_empty() {
            return Some(
                "Foreign buckets were not looked for. Name your accounts with --account.".into(),
            );
        }
        let buckets = &self.results.buckets_of_unknown_owner;
        let example = buckets.iter().map(|bucket| self.log.text(*bucket)).min()?;
        Some(format!(
            "The logs do not say whether you own {}, such as {example}. For access logs, also give \
             --account your canonical user id. For an export, include the field resources.",
            count(buckets.len(), "bucket")
        ))
    }
}
