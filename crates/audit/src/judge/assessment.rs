//! Collects the findings, doubts and fixes of one subject, and draws its verdict from them.

use std::collections::BTreeSet;

use s3diode_types::Verdict;

use super::fixes::{self, Fixes, Step};
use crate::inventory::{ANY_ACCOUNT, Endpoint};
use crate::reason::Findings;
use crate::report::{Severity, Subject};
use crate::routes::Ways;
use crate::stand_ins::Lack;
use crate::subjects::Candidate;
use crate::wording::comma_separated;
use crate::{Capability, Owner, SourcePosition, Who};

/// What is known so far about one subject.
pub struct Assessment<'a> {
    pub candidate: &'a Candidate,
    pub account: &'a str,
    pub findings: Findings,
    pub routes: Vec<String>,
    pub notes: BTreeSet<String>,
    /// Whether the role's credentials work on S3 from the internet. `None` without a role.
    pub works_outside: Option<bool>,
    /// Any outside account can set up a channel, with a bucket or credentials of its own.
    pub is_open_to_anyone: bool,
    doubts: BTreeSet<String>,
    fixes: Fixes,
}

impl<'a> Assessment<'a> {
    pub fn new(candidate: &'a Candidate, account: &'a str) -> Self {
        let mut assessment = Self {
            candidate,
            account,
            findings: Findings::default(),
            routes: Vec::new(),
            notes: BTreeSet::new(),
            works_outside: None,
            is_open_to_anyone: false,
            doubts: BTreeSet::new(),
            fixes: Fixes::default(),
        };
        for doubt in &candidate.doubts {
            assessment.doubts.insert(doubt.text.clone());
            assessment.fixes.add(Step::OtherWay, doubt.fix.clone());
        }
        assessment
    }

    pub fn doubt(&mut self, doubt: String, fix: String) {
        self.doubts.insert(doubt);
        self.fixes.add(Step::Evidence, fix);
    }

    /// Records that the verdict may rest on a made-up name.
    pub fn doubt_names(&mut self, lack: Lack) {
        self.doubts.insert(lack.doubt().to_owned());
        if lack == Lack::Account {
            // Until the account is known, a policy that is limited to it seems to be limited to
            // another account. So this fix comes early.
            let fix = "say which account is yours, with --account";
            self.fixes.add(Step::Account, fix.to_owned());
        } else {
            let fix = "give the real names with --role, --parameter and --account, or audit the deployed account";
            self.fixes.add(Step::Evidence, fix.to_owned());
        }
    }

    pub fn add_ways(&mut self, ways: &Ways) {
        self.doubts.extend(ways.doubts.iter().cloned());
        for fix in &ways.fixes {
            self.fixes.add(Step::Network, fix.clone());
        }
        for fix in &ways.fixes_for_doubts {
            self.fixes.add(Step::OtherWay, fix.clone());
        }
        if !ways.other_services.is_empty() {
            let services = comma_separated(&ways.other_services);
            self.notes.insert(format!(
                "it also reaches {services}, which may carry messages too"
            ));
        }
    }

    /// Adds the fixes for what is possible through an endpoint, or where no route is known.
    pub fn add_fixes(&mut self, capabilities: &[Capability], endpoint: Option<&Endpoint>) {
        self.fixes.add_for(capabilities, endpoint, self.account);
    }

    /// Whether the role itself may do anything on S3 or its relatives, anywhere.
    pub fn has_rights(&self) -> bool {
        if self.works_outside == Some(true) {
            return true;
        }
        self.findings.has_any_of(Who::Role)
    }

    /// Makes the report's subject, with an empty id. `shared_doubts` concern every subject of the
    /// account.
    pub fn conclude(mut self, shared_doubts: &BTreeSet<String>) -> Subject {
        let mut findings = std::mem::take(&mut self.findings);
        for doubt in std::mem::take(&mut findings.doubts) {
            self.doubt(
                doubt,
                "simplify the policies, so that the audit can try every kind of request".to_owned(),
            );
        }
        for doubt in shared_doubts {
            self.doubt(
                doubt.clone(),
                "settle the doubts about the inputs, which this report lists".to_owned(),
            );
        }
        let capabilities = findings.capabilities();
        let other_grants = findings.other_grants();
        if self.routes.is_empty() {
            self.add_fixes(&capabilities, None);
        }
        if !other_grants.is_empty() {
            let families: BTreeSet<_> = other_grants.iter().map(|grant| grant.family).collect();
            let families = comma_separated(families);
            self.doubts.insert(format!(
                "the audit does not follow the grants on {families}"
            ));
        }
        // No policy helps while a way is open, so those fixes would only distract.
        let ways = self.candidate.ways.as_ref();
        let is_open = ways.is_some_and(|ways| ways.open.is_some());
        if !is_open {
            self.fixes.add_for_grants(&other_grants);
        } else if ways.is_some_and(|ways| ways.endpoints.is_empty()) {
            self.fixes
                .add(Step::Endpoint, fixes::new_endpoint(self.account));
        }

        let inbound = capabilities.iter().any(|capability| capability.inbound);
        let outbound = capabilities.iter().any(|capability| capability.outbound);
        let candidate = self.candidate;
        Subject {
            id: String::new(),
            name: candidate.name.clone(),
            kind: candidate.kind,
            account: match self.account {
                ANY_ACCOUNT => None,
                account => Some(account.to_owned()),
            },
            role: candidate.role.as_ref().map(|role| role.arn.clone()),
            defined_at: candidate.origin.as_ref().map(SourcePosition::of),
            verdict: Verdict::of(inbound, outbound, !self.doubts.is_empty()),
            severity: severity(&capabilities, self.is_open_to_anyone),
            fixes: self.fixes.in_order(is_open),
            read_scope: findings.read_scope,
            routes: self.routes,
            capabilities,
            other_grants,
            read_write_prefixes: findings.read_write_prefixes(),
            credentials_work_outside_vpc: self.works_outside,
            doubts: Vec::from_iter(self.doubts),
            notes: Vec::from_iter(self.notes),
        }
    }
}

fn severity(capabilities: &[Capability], is_open_to_anyone: bool) -> Option<Severity> {
    let channels: Vec<_> = capabilities
        .iter()
        .filter(|capability| capability.is_channel())
        .collect();
    let involves_other_account = channels
        .iter()
        .any(|channel| channel.owner != Owner::Account || channel.caller == Who::Foreign);
    if channels.is_empty() {
        None
    } else if is_open_to_anyone {
        Some(Severity::High)
    } else if involves_other_account {
        Some(Severity::Medium)
    } else {
        Some(Severity::Low)
    }
}
