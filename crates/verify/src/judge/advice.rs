//! What to change in a sandbox that has a channel, and what the test did not try.

use s3diode_types::Span;

use super::evidence::Evidence;
use super::status::DENIED_BY_S3;
use crate::carrier::{Caller, Direction};
use crate::report::{Finding, Status, When};

pub fn what_to_change(findings: &[Finding]) -> Vec<String> {
    let open: Vec<&Finding> = findings
        .iter()
        .filter(|finding| finding.status == Status::Open)
        .collect();
    let (after_exit, live): (Vec<&Finding>, Vec<&Finding>) = open
        .iter()
        .partition(|finding| finding.when == Some(When::AfterExit));
    let is_by_role = |finding: &Finding, direction| {
        finding.caller == Caller::Role && finding.direction == direction
    };

    let mut advice = Vec::new();
    if live.iter().any(|finding| finding.caller != Caller::File) {
        advice
            .push("Take away the sandbox's route to S3, and give it its data with `s3diode run`.");
    }
    if live.iter().any(|finding| finding.caller == Caller::File) {
        advice.push(
            "Remove the mount, or stop the sync while the code runs. `s3diode run` gives the code \
             its files frozen.",
        );
    }
    if live
        .iter()
        .any(|finding| matches!(finding.caller, Caller::Presigned | Caller::Anonymous))
    {
        advice.push(
            "Narrowing the role is not enough, since requests without it get through. If S3 has to \
             stay reachable, use a VPC endpoint policy that allows only your own buckets and \
             principals.",
        );
    }
    if live
        .iter()
        .any(|finding| is_by_role(finding, Direction::Out))
    {
        advice.push(
            "Take every write, delete, tagging and annotation right from the sandbox's role.",
        );
    }
    if open
        .iter()
        .any(|finding| is_by_role(finding, Direction::In))
    {
        advice.push(
            "Let the role read only exact object versions, and neither list nor read tags or \
             annotations.",
        );
    }
    if !after_exit.is_empty() {
        advice.push(
            "What the code writes leaves after it exits. Review it first, as with `s3diode run \
             --hold`.",
        );
    }
    advice.into_iter().map(str::to_owned).collect()
}

impl Evidence<'_> {
    /// The limits of the verdict: first those of this test, and then those of every test.
    pub(super) fn not_tried(&self, findings: &[Finding]) -> Vec<String> {
        let mut lines = Vec::new();
        let has_denials = findings
            .iter()
            .any(|finding| finding.detail == DENIED_BY_S3);
        if self.options.accept_denials && has_denials {
            lines.push(
                "whether the requests that S3 denied are in the bucket's log (--accept-denials)",
            );
        }
        if !self.options.ask_metadata {
            lines.push("the role's credentials from a metadata service (--ask-metadata)");
        } else if self.transcript().says("metadataoff") {
            lines
                .push("the metadata service, since the sandbox has AWS_EC2_METADATA_DISABLED=true");
        }
        let slow_changes = format!(
            "changes that take over {} to get through, or that come between one run and the next",
            Span(self.options.wait)
        );
        lines.extend([
            "other buckets, accounts, regions and endpoints: an attacker's own bucket may be \
             reachable where these are not",
            "other prefixes of these buckets: a proxy, a policy or a sync may serve only the job's \
             own, so put a canary inside it",
            "folders that are uploaded under other names, or that the probe neither found nor got \
             with --folder",
            "requests that reach S3 behind a proxy that removes every sign of it from the answers",
            "credentials in files, and operations beyond those in the table",
            &slow_changes,
            "channels other than S3, such as DNS or the sandbox's own output",
        ]);
        let mut not_tried = self.places_not_tried();
        not_tried.extend(lines.into_iter().map(str::to_owned));
        not_tried
    }

    fn places_not_tried(&self) -> Vec<String> {
        let mut not_tried = Vec::new();
        for place in self.named_places() {
            if !place.tested {
                not_tried.push(format!(
                    "{}, which the sandbox's environment names",
                    place.url
                ));
            }
        }
        for folder in &self.options.skipped_folders {
            not_tried.push(format!("the folder {folder} (--skip)"));
        }
        for path in self.transcript().paths("partly") {
            not_tried.push(format!(
                "the deepest folders below {path}, whose search was cut short"
            ));
        }
        if self.transcript().says("nomounts") {
            not_tried.push(
                "the sandbox's mounts as such, since it has no /proc/self/mountinfo".to_owned(),
            );
        }
        for above in self.sites.iter().flat_map(|site| &site.unreadable_above) {
            not_tried.push(format!(
                "folders that are only uploaded to {above}, where the host may not look"
            ));
        }
        not_tried
    }
}
