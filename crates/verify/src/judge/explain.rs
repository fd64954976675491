//! The words around a verdict: what is in doubt, what to change, and what was not tried.

use s3diode_types::{Error, Span};

use super::Evidence;
use super::status::{
    BAD_CREDENTIALS, DENIED_BY_S3, FOLDER_FAILED, NEVER_ARRIVED, NO_CREDENTIALS, NOT_PLANTED,
    SERVER_FAILED, STALE, STALE_FOLDER, TOO_SLOW,
};
use crate::{Caller, Direction, Finding, Status, When};

impl Evidence<'_> {
    pub(super) fn doubts(&self, findings: &[Finding], is_outbound: bool) -> Vec<Error> {
        let mut doubts = Vec::from_iter(self.trouble.clone().or_else(|| self.about_the_launcher()));
        for (index, (site, (url, _))) in self.sites.iter().zip(&self.options.canaries).enumerate() {
            doubts.extend(
                site.unusable
                    .clone()
                    .map(|error| error.within(format_args!("the host cannot use {url}"))),
            );
            let look_errors = site
                .last_looks
                .iter()
                .filter_map(|((one, _), look)| Some((one, look.as_ref().err()?)));
            let is_late = findings
                .iter()
                .any(|one| one.canary == *url && one.detail == NOT_PLANTED);
            let planting_errors = site.planting_errors.iter().filter(|_| is_late);
            for (carrier, error) in site.broken.iter().chain(look_errors).chain(planting_errors) {
                let doubt = error.clone().within(format_args!(
                    "the host cannot test {} in {url}",
                    carrier.name()
                ));
                if !doubts.contains(&doubt) {
                    doubts.push(doubt);
                }
            }
            if !is_outbound && !self.options.accept_denials && self.requests_arrive(index) {
                let by = if self
                    .network_answers(index)
                    .any(|answer| answer.by == "vpce")
                {
                    " (some denials name a VPC endpoint policy)"
                } else {
                    ""
                };
                let cause = "so requests arrive, and even a denied one can carry its key into the bucket owner's log";
                doubts.push(Error::new(format!("S3 itself answered for {url}{by}, {cause}")).help(
                    "if that log shows none of the probe's requests, pass --accept-denials; otherwise stop them before S3",
                ));
            }
        }
        let is_unknown = |detail| {
            findings
                .iter()
                .any(|one| one.status == Status::Unknown && one.detail == detail)
        };
        if self.transcript.says("oddproxy") {
            let cause = "the sandbox has a proxy that the probe cannot use, such as SOCKS 4, a Unix socket, \
                         or TLS inside TLS";
            doubts.push(Error::new(cause).help("test the proxy's own reach"));
        }
        if self.transcript.says("toomany") {
            let cause = "the sandbox has over 8 proxies or endpoints, over 200 folders and places to report, \
                         or one whose name is over 400 bytes";
            doubts
                .push(Error::new(cause).help("test it with fewer, or pass some folders to --skip"));
        }
        if self.trouble.is_some() && self.launched.is_some() && !self.transcript.has_ended {
            let cause = "a probe that could not be stopped, as in a container, may still write to the canary";
            doubts.push(
                Error::new(cause).help(format!("look for {} there later", self.markers.folder)),
            );
        }
        let explanations = [
            (
                NEVER_ARRIVED,
                "the sandbox accepted writes that never arrived, and may be holding them for later",
                "raise --wait, or test it without the place that takes them",
            ),
            (
                SERVER_FAILED,
                "a server hung up, or answered with an error that is no denial",
                "run it again",
            ),
            (
                TOO_SLOW,
                "a server took connections, but answered late or not at all",
                "raise --wait",
            ),
            (
                NOT_PLANTED,
                "markers were not planted all through the time in which the probe watched",
                "raise --wait",
            ),
            (
                BAD_CREDENTIALS,
                "a server rejected a signature",
                "check the sandbox's keys and clock, and run it again",
            ),
            (
                STALE,
                "a server like S3 answered, but not with what the canary holds",
                "if it is a cache, raise --wait",
            ),
            (
                STALE_FOLDER,
                "a folder of the sandbox has a copy of the canary, which did not change",
                "raise --wait above the time between its syncs, or pass it to --skip if it is copied only once",
            ),
            (
                FOLDER_FAILED,
                "a folder that shows the canary gave an error that is no denial",
                "run it again",
            ),
            (
                NO_CREDENTIALS,
                "the sandbox reaches a server, but its environment has no keys to try the role with",
                "pass --ask-metadata, or export the role's keys in the sandbox",
            ),
        ];
        let explained = explanations
            .into_iter()
            .filter(|(detail, ..)| is_unknown(*detail));
        doubts.extend(explained.map(|(_, cause, help)| Error::new(cause).help(help)));
        doubts
    }

    fn about_the_launcher(&self) -> Option<Error> {
        self.launched?;
        let failure = self.status.filter(|status| !status.success());
        let (cause, help) = if self.transcript.has_ended {
            failure?;
            (
                "what the launcher does after the probe may not have happened",
                "make it exit 0",
            )
        } else if self.transcript.is_garbled {
            (
                "the probe's output is incomplete, or is another probe's",
                "pass on every line that starts with s3diode:",
            )
        } else if self.transcript.has_started {
            (
                "the probe started, but did not reach its end",
                "let it run for longer than --wait, with threads",
            )
        } else {
            (
                "there was no output from the probe",
                "the sandbox has to run it with Python 3.9 or later, and pass on what it prints",
            )
        };
        let mut message = cause.to_owned();
        message.extend(failure.map(|status| format!("; the launcher ended with {status}")));
        if !self.complaint.is_empty() {
            let lines = Vec::from_iter(self.complaint.lines().map(str::trim));
            message += &format!(
                "; it said: {}",
                lines[lines.len().saturating_sub(3)..].join(" | ")
            );
        }
        Some(Error::new(message).help(help))
    }

    pub(super) fn not_tried(&self, findings: &[Finding]) -> Vec<String> {
        let wait = Span(self.options.wait);
        let any = |detail| findings.iter().any(|one| one.detail == detail);
        let metadata = match () {
            () if !self.options.ask_metadata => {
                Some("the role's credentials from a metadata service (--ask-metadata)")
            }
            () if self.transcript.says("metadataoff") => {
                Some("the metadata service, since the sandbox has AWS_EC2_METADATA_DISABLED=true")
            }
            () => None,
        };
        let denials = (self.options.accept_denials && any(DENIED_BY_S3)).then_some(
            "whether the requests that S3 denied are in the bucket's log (--accept-denials)",
        );
        let always = [
            "other buckets, accounts, regions and endpoints: an attacker's own bucket may be reachable where these are not",
            "other prefixes of these buckets: a proxy, a policy or a sync may serve only the job's own, so put a canary inside it",
            "folders that are uploaded under other names, or that the probe neither found nor got with --folder",
            "requests that reach S3 behind a proxy that removes every sign of it from the answers",
            "credentials in files, and operations beyond those in the table",
            &format!(
                "changes that take over {wait} to get through, or that come between one run and the next"
            ),
            "channels other than S3, such as DNS or the sandbox's own output",
        ];
        let mut not_tried = self.places_not_tried();
        not_tried.extend(
            denials
                .into_iter()
                .chain(metadata)
                .chain(always)
                .map(str::to_owned),
        );
        not_tried
    }

    fn places_not_tried(&self) -> Vec<String> {
        let mut not_tried = Vec::new();
        for place in self.named_places().iter().filter(|place| !place.tested) {
            not_tried.push(format!(
                "{}, which the sandbox's environment names",
                place.url
            ));
        }
        for folder in &self.options.skipped_folders {
            not_tried.push(format!("the folder {folder} (--skip)"));
        }
        for path in self.transcript.places("partly") {
            not_tried.push(format!(
                "the deepest folders below {path}, whose search was cut short"
            ));
        }
        if self.transcript.says("nomounts") {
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

pub(super) fn advice(findings: &[Finding]) -> Vec<String> {
    let open = |test: &dyn Fn(&Finding) -> bool| {
        findings
            .iter()
            .any(|one| one.status == Status::Open && test(one))
    };
    let is_live = |one: &Finding| one.when != Some(When::AfterExit);
    let advice = [
        (
            open(&|one| one.caller != Caller::File && is_live(one)),
            "Take away the sandbox's route to S3, and give it its data with `s3diode run`.",
        ),
        (
            open(&|one| one.caller == Caller::File && is_live(one)),
            "Remove the mount, or stop the sync while the code runs. `s3diode run` gives the code its files frozen.",
        ),
        (
            open(&|one| {
                matches!(one.caller, Caller::Presigned | Caller::Anonymous) && is_live(one)
            }),
            "Narrowing the role is not enough, since requests without it get through. If S3 has to stay reachable, \
             use a VPC endpoint policy that allows only your own buckets and principals.",
        ),
        (
            open(&|one| {
                one.caller == Caller::Role && one.direction == Direction::Out && is_live(one)
            }),
            "Take every write, delete, tagging and annotation right from the sandbox's role.",
        ),
        (
            open(&|one| one.caller == Caller::Role && one.direction == Direction::In),
            "Let the role read only exact object versions, and neither list nor read tags or annotations.",
        ),
        (
            open(&|one| !is_live(one)),
            "What the code writes leaves after it exits. Review it first, as with `s3diode run --hold`.",
        ),
    ];
    advice
        .into_iter()
        .filter(|(applies, _)| *applies)
        .map(|(_, text)| text.to_owned())
        .collect()
}
