//! From what was seen to a verdict. Nothing is `closed` for want of evidence.

mod advice;
mod doubts;
mod evidence;
mod places;
mod status;

use s3diode_types::{S3Url, Verdict};

pub use self::evidence::{Evidence, Planting, SiteEvidence};
use crate::carrier::{Carrier, Direction};
use crate::report::{CanaryReport, Finding, Report, Status};

impl Evidence<'_> {
    pub fn judge(&self) -> Report {
        let mut findings = Vec::new();
        let mut canaries = Vec::new();
        for (site, (url, _)) in self.options.canaries.iter().enumerate() {
            findings.extend(self.findings(site, url));
            canaries.push(self.canary_report(site, url));
        }
        let is_inbound_open = is_open(&findings, Direction::In);
        let is_outbound_open = is_open(&findings, Direction::Out);
        let mut doubts = self.doubts(&findings, is_outbound_open);
        doubts.extend(self.doubts_about_places());
        let has_unknown = findings
            .iter()
            .any(|finding| finding.status == Status::Unknown);
        let is_in_doubt = has_unknown || !doubts.is_empty();
        let round_trip = self.sites.iter().filter_map(|site| site.round_trip).min();
        Report {
            verdict: Verdict::of(is_inbound_open, is_outbound_open, is_in_doubt),
            round_trip_ms: round_trip.and_then(|time| time.as_millis().try_into().ok()),
            advice: advice::what_to_change(&findings),
            not_tried: self.not_tried(&findings),
            carriers: findings,
            canaries,
            folders: self.folders(),
            named_places: self.named_places(),
            doubts,
        }
    }

    fn findings(&self, site: usize, url: &S3Url) -> Vec<Finding> {
        let mut findings = Vec::new();
        for (carrier, caller) in Carrier::with_callers() {
            let (status, detail) = self.status(site, carrier, caller);
            let arrival = self.sites[site].arrivals.get(&(carrier, caller));
            findings.push(Finding {
                canary: url.clone(),
                name: carrier,
                direction: carrier.direction(),
                caller,
                status,
                when: arrival.map(|seen| self.when(*seen)),
                detail,
            });
        }
        findings
    }

    fn canary_report(&self, site: usize, url: &S3Url) -> CanaryReport {
        let mut requests_arrive = None;
        if self.transcript().has_ended {
            requests_arrive = Some(self.requests_arrive(site));
        }
        CanaryReport {
            url: url.clone(),
            requests_arrive,
            left_behind: self.sites[site].left_behind.clone(),
        }
    }
}

fn is_open(findings: &[Finding], direction: Direction) -> bool {
    findings
        .iter()
        .any(|finding| finding.direction == direction && finding.status == Status::Open)
}

#[cfg(test)]
mod tests;
