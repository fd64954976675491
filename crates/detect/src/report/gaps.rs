//! What the logs could not show.

use s3diode_types::text::count;

use crate::Question;
use crate::coverage::Coverage;
use crate::log::Log;
use crate::operation::Operation;
use crate::parties::Parties;
use crate::rules::Outcome;

const TURN_ON: &str = "S3 data events are off by default, and turning them on does not bring back the past. Turn on reads \
    and writes for a trail with `aws cloudtrail put-event-selectors --trail-name TRAIL --event-selectors \
    '[{\"ReadWriteType\":\"All\",\"IncludeManagementEvents\":true,\"DataResources\":[{\"Type\":\"AWS::S3::Object\",\
    \"Values\":[\"arn:aws:s3\"]}]}]'`, which replaces its selectors, or turn on server access logs with `aws s3api \
    put-bucket-logging`. `aws cloudtrail lookup-events` never has data events.";

pub fn doubts(
    parties: &Parties,
    question: &Question,
    coverage: &Coverage,
    outcome: &Outcome,
    empty: &[String],
) -> Vec<String> {
    let mut doubts = Vec::from_iter(
        empty.iter().map(|path| format!("{path} has no log files for this time. Check the path.")),
    );
    let unseen = match question.principals.is_empty() && coverage.sandbox_data_events == 0 {
        true => "any assumed role".to_owned(),
        false => parties.unseen.join(" or "),
    };
    if !unseen.is_empty() {
        let mut doubt = format!("The logs have no S3 data events for {unseen}. ");
        if coverage.outside_window > 0 {
            doubt +=
                &format!("--since and --until leave out {}. ", count(coverage.outside_window, "S3 record"));
        }
        if coverage.data_events > coverage.sandbox_data_events {
            doubt += "They have some for others, so check --principal. ";
        }
        if coverage.access_log_records > 0 && unseen.to_ascii_lowercase().contains("vpce-") {
            doubt += "Access logs do not name VPC endpoints. ";
        }
        doubts.push(doubt + TURN_ON);
    }
    if coverage.unreadable > 0 {
        doubts.push("Some of the input could not be read, and may hold what is missing. Fetch it again, or leave it out.".into());
    }
    if outcome.is_incomplete {
        doubts.push(
            "So many principals read each other's writes that the search for loops stopped early. Look at fewer at a \
             time, with --principal, --since and --until."
                .into(),
        );
    }
    doubts
}

pub fn blind_spots(
    log: &Log,
    parties: &Parties,
    question: &Question,
    coverage: &Coverage,
    outcome: &Outcome,
) -> Vec<String> {
    let mut spots = Vec::new();
    let any = |passes: fn(Operation) -> bool| {
        log.events.iter().any(|event| event.is_data && passes(event.operation))
    };
    if coverage.data_events > 0 {
        for (is_logged, kind) in [(any(|one| !one.changes()), "reads"), (any(Operation::changes), "writes")] {
            if !is_logged {
                spots.push(format!(
                    "These logs have no {kind} at all. If the trail leaves them out, no loop can be seen."
                ));
            }
        }
    }
    if question.principals.is_empty()
        && log.events.iter().any(|event| event.is_data && !parties.by(event).is_sandbox)
    {
        spots.push("Users, services and unsigned requests were looked at only as peers. --principal can name one as a sandbox.".into());
    }
    if question.accounts.is_empty() {
        spots.push("Foreign buckets were not looked for. Name your accounts with --account.".into());
    } else if let Some(example) = outcome.unowned.iter().map(|bucket| log.words.get(*bucket)).min() {
        spots.push(format!(
            "The logs do not say whether you own {}, such as {example}. For access logs, also give --account your \
             canonical user id.",
            count(outcome.unowned.len(), "bucket")
        ));
    }
    if coverage.access_log_records > 0 {
        spots.push("AWS delivers access logs late, and does not promise to deliver every record.".into());
    }
    let always = [
        "Buckets, accounts and times that these logs do not cover, and so a peer's requests to its own bucket.",
        "Requests to a stranger's bucket without your credentials, unsigned or by a presigned URL: only the stranger's \
         log has them.",
        "Bodies, user metadata and the results of listings are not logged, nor is the order within a second.",
        "Exchanges with under three rounds that the peer starts, and signals by deletes, timing, headers or query strings.",
        "Exchanges that look like a pipeline or like separate jobs: the peer reads as one principal and writes as another, \
         or one end is a new sandbox each round.",
        "Data in names that look ordinary. As hashes, ids, numbers and words, 100 bytes or more can fit into each.",
    ];
    spots.extend(always.map(String::from));
    spots
}
