//! Why a test is incomplete. Any doubt rules out `contained`.

use s3diode_types::{Error, ErrorKind, S3Url};

use super::evidence::{Evidence, SiteEvidence};
use super::status::{
    BAD_CREDENTIALS, FOLDER_FAILED, NEVER_ARRIVED, NO_CREDENTIALS, NOT_PLANTED, SERVER_FAILED,
    STALE, STALE_FOLDER, TOO_SLOW,
};
use crate::report::{Finding, Status};

/// How many of the last lines of the launcher's standard error a doubt quotes.
const QUOTED_LINES: usize = 3;

impl Evidence<'_> {
    pub(super) fn doubts(&self, findings: &[Finding], is_outbound_open: bool) -> Vec<Error> {
        let mut doubts = Vec::new();
        match &self.heard.cut_short {
            Some(error) => doubts.push(error.clone()),
            None => doubts.extend(self.about_the_launcher()),
        }
        for (site, (url, _)) in self.options.canaries.iter().enumerate() {
            add_failures_of_the_host(&mut doubts, &self.sites[site], url, findings);
            if !is_outbound_open && !self.options.accept_denials && self.requests_arrive(site) {
                doubts.push(self.about_denials(site, url));
            }
        }
        doubts.extend(self.about_the_probe());
        for (detail, doubt) in explanations() {
            let is_reason =
                |finding: &Finding| finding.status == Status::Unknown && finding.detail == detail;
            if findings.iter().any(is_reason) {
                doubts.push(doubt);
            }
        }
        doubts
    }

    fn about_the_launcher(&self) -> Option<Error> {
        // If nothing was launched, another doubt says why.
        self.launched?;
        let transcript = self.transcript();
        let failure = self.heard.exit_status.filter(|status| !status.success());
        if transcript.has_ended && failure.is_none() {
            return None;
        }
        let mut doubt = if transcript.has_ended {
            command_failed("what the launcher does after the probe may not have happened")
                .help("make it exit 0")
        } else if transcript.is_garbled {
            command_failed("the probe's output is incomplete, or is another probe's")
                .help("pass on every line that starts with s3diode:")
        } else if transcript.has_started {
            command_failed("the probe started, but did not reach its end")
                .help("let it run for longer than --wait, with threads")
        } else {
            command_failed("there was no output from the probe").help(
                "the sandbox has to run it with Python 3.9 or later, and pass on what it prints",
            )
        };
        if let Some(status) = failure {
            doubt.message += &format!("; the launcher ended with {status}");
        }
        let stderr = String::from_utf8_lossy(&self.heard.stderr);
        let lines: Vec<&str> = stderr.trim().lines().map(str::trim).collect();
        if !lines.is_empty() {
            let last_lines = &lines[lines.len().saturating_sub(QUOTED_LINES)..];
            doubt.message += &format!("; it said: {}", last_lines.join(" | "));
        }
        Some(doubt)
    }

    fn about_denials(&self, site: usize, url: &S3Url) -> Error {
        let names_endpoint = self
            .network_answers(site)
            .iter()
            .any(|answer| answer.by == "vpce");
        let remark = if names_endpoint {
            " (some denials name a VPC endpoint policy)"
        } else {
            ""
        };
        let cause = format!(
            "S3 itself answered for {url}{remark}, so requests arrive, and even a denied one can \
             carry its key into the bucket owner's log"
        );
        Error::upstream(cause).help(
            "if that log shows none of the probe's requests, pass --accept-denials; otherwise stop \
             them before S3",
        )
    }

    fn about_the_probe(&self) -> Vec<Error> {
        let transcript = self.transcript();
        let mut doubts = Vec::new();
        if transcript.says("oddproxy") {
            let cause = "the sandbox has a proxy that the probe cannot use, such as SOCKS 4, a \
                Unix socket, or TLS inside TLS";
            doubts.push(Error::unsupported(cause).help("test the proxy's own reach"));
        }
        if transcript.says("toomany") {
            let cause = "the sandbox has over 8 proxies or endpoints, over 200 folders and places \
                to report, or one whose name is over 400 bytes";
            doubts.push(
                Error::limit(cause).help("test it with fewer, or pass some folders to --skip"),
            );
        }
        if self.heard.cut_short.is_some() && self.launched.is_some() && !transcript.has_ended {
            let cause = "a probe that could not be stopped, as in a container, may still write to \
                the canary";
            let help = format!("look for {} there later", self.markers.folder);
            doubts.push(Error::interrupted(cause).help(help));
        }
        doubts
    }
}

fn command_failed(cause: &str) -> Error {
    Error::of_kind(ErrorKind::Command, cause)
}

/// Adds what the host itself could not do in one canary.
fn add_failures_of_the_host(
    doubts: &mut Vec<Error>,
    site: &SiteEvidence,
    url: &S3Url,
    findings: &[Finding],
) {
    if let Some(error) = &site.unusable {
        doubts.push(error.clone().within(format!("the host cannot use {url}")));
    }
    let mut failures: Vec<_> = site.broken.iter().collect();
    for ((carrier, _), look) in &site.last_looks {
        if let Err(error) = look {
            failures.push((carrier, error));
        }
    }
    // A failed planting does no harm if the other plantings were in time.
    let is_late = |finding: &Finding| finding.canary == *url && finding.detail == NOT_PLANTED;
    if findings.iter().any(is_late) {
        failures.extend(&site.planting_errors);
    }
    for (carrier, error) in failures {
        let what = format!("the host cannot test {} in {url}", carrier.name());
        let doubt = error.clone().within(what);
        if !doubts.contains(&doubt) {
            doubts.push(doubt);
        }
    }
}

/// The doubt that explains each detail of an `unknown` finding.
fn explanations() -> [(&'static str, Error); 9] {
    [
        (
            NEVER_ARRIVED,
            Error::upstream(
                "the sandbox accepted writes that never arrived, and may be holding them for later",
            )
            .help("raise --wait, or test it without the place that takes them"),
        ),
        (
            SERVER_FAILED,
            Error::upstream("a server hung up, or answered with an error that is no denial")
                .help("run it again"),
        ),
        (
            TOO_SLOW,
            Error::upstream("a server took connections, but answered late or not at all")
                .help("raise --wait"),
        ),
        (
            NOT_PLANTED,
            Error::upstream(
                "markers were not planted all through the time in which the probe watched",
            )
            .help("raise --wait"),
        ),
        (
            BAD_CREDENTIALS,
            Error::upstream("a server rejected a signature")
                .help("check the sandbox's keys and clock, and run it again"),
        ),
        (
            STALE,
            Error::upstream("a server like S3 answered, but not with what the canary holds")
                .help("if it is a cache, raise --wait"),
        ),
        (
            STALE_FOLDER,
            Error::upstream(
                "a folder of the sandbox has a copy of the canary, which did not change",
            )
            .help(
                "raise --wait above the time between its syncs, or pass it to --skip if it is \
                 copied only once",
            ),
        ),
        (
            FOLDER_FAILED,
            Error::upstream("a folder that shows the canary gave an error that is no denial")
                .help("run it again"),
        ),
        (
            NO_CREDENTIALS,
            Error::invalid(
                "the sandbox reaches a server, but its environment has no keys to try the role \
                 with",
            )
            .help("pass --ask-metadata, or export the role's keys in the sandbox"),
        ),
    ]
}
