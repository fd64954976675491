//! What is collected about one subject, and what follows from it.

use std::collections::BTreeSet;

use s3diode_types::Verdict;

use super::fixes::{self, Fixes, Step};
use crate::inventory::{ANY_ACCOUNT, Endpoint};
use crate::reason::Findings;
use crate::report::{Place, Severity, Subject};
use crate::routes::Ways;
use crate::subjects::Candidate;
use crate::{Capability, Owner, Who, stand_ins};

pub struct Case<'a> {
    pub candidate: &'a Candidate,
    pub account: &'a str,
    pub findings: Findings,
    pub routes: Vec<String>,
    pub notes: BTreeSet<String>,
    /// Whether the role's credentials work on S3 from the internet. `None` without a role.
    pub works_outside: Option<bool>,
    /// Any stranger can set up a channel, with a bucket or credentials of their own.
    pub is_open_to_anyone: bool,
    doubts: BTreeSet<String>,
    fixes: Fixes,
}

impl<'a> Case<'a> {
    pub fn new(candidate: &'a Candidate, account: &'a str) -> Self {
        let mut case = Self {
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
            case.doubts.insert(doubt.text.clone());
            case.fixes.add(Step::OtherWay, doubt.fix.clone());
        }
        case
    }

    pub fn doubt(&mut self, doubt: String, fix: String) {
        self.doubts.insert(doubt);
        self.fixes.add(Step::Evidence, fix);
    }

    /// `doubt` is from [`stand_ins::doubt`].
    pub fn doubt_names(&mut self, doubt: &str) {
        self.doubts.insert(doubt.to_owned());
        if doubt == stand_ins::NEEDS_ACCOUNT {
            // Until then, a policy that is limited to your account seems to be limited to someone else's.
            self.fixes.add(
                Step::Account,
                "say which account is yours, with --account".to_owned(),
            );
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
            let services =
                Vec::from_iter(ways.other_services.iter().map(String::as_str)).join(", ");
            self.notes.insert(format!(
                "it also reaches {services}, which may carry messages too"
            ));
        }
    }

    /// For what is possible through an endpoint, or where no route is known.
    pub fn add_fixes(&mut self, capabilities: &[Capability], endpoint: Option<&Endpoint>) {
        self.fixes.add_for(capabilities, endpoint, self.account);
    }

    /// Whether the role itself may do anything on S3 or its relatives, anywhere.
    pub fn has_rights(&self) -> bool {
        if self.works_outside == Some(true) {
            return true;
        }
        let (capabilities, other_grants, _) = self.findings.clone().into_report();
        capabilities.iter().any(|one| one.caller == Who::Role)
            || other_grants.iter().any(|one| one.caller == Who::Role)
    }

    /// `shared_doubts` are those that the inputs leave about every subject of the account. The id is left empty.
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
        let read_scope = findings.read_scope;
        let (capabilities, other_grants, read_write_prefixes) = findings.into_report();
        if self.routes.is_empty() {
            self.add_fixes(&capabilities, None);
        }
        if !other_grants.is_empty() {
            let families = Vec::from_iter(BTreeSet::from_iter(
                other_grants.iter().map(|grant| grant.family),
            ))
            .join(", ");
            self.doubts.insert(format!(
                "the audit does not follow the grants on {families}"
            ));
        }
        // No policy helps while a way is open, so those fixes would only distract.
        let is_open = self
            .candidate
            .ways
            .as_ref()
            .is_some_and(|ways| ways.open.is_some());
        if !is_open {
            self.fixes.add_for_grants(&other_grants);
        } else if self
            .candidate
            .ways
            .as_ref()
            .is_some_and(|ways| ways.endpoints.is_empty())
        {
            self.fixes
                .add(Step::Endpoint, fixes::new_endpoint(self.account));
        }

        let inbound = capabilities.iter().any(|one| one.inbound);
        let outbound = capabilities.iter().any(|one| one.outbound);
        let candidate = self.candidate;
        Subject {
            id: String::new(),
            name: candidate.name.clone(),
            kind: candidate.kind,
            account: (self.account != ANY_ACCOUNT).then(|| self.account.to_owned()),
            role: candidate.role.as_ref().map(|role| role.arn.clone()),
            defined_at: candidate.origin.as_ref().map(Place::of),
            verdict: Verdict::of(inbound, outbound, !self.doubts.is_empty()),
            severity: severity(&capabilities, self.is_open_to_anyone),
            fixes: self.fixes.in_order(is_open),
            read_scope,
            routes: self.routes,
            capabilities,
            other_grants,
            read_write_prefixes,
            credentials_work_outside_vpc: self.works_outside,
            doubts: Vec::from_iter(self.doubts),
            notes: Vec::from_iter(self.notes),
        }
    }
}

fn severity(capabilities: &[Capability], is_open_to_anyone: bool) -> Option<Severity> {
    let channels = Vec::from_iter(
        capabilities
            .iter()
            .filter(|one| one.inbound || one.outbound),
    );
    if channels.is_empty() {
        None
    } else if is_open_to_anyone {
        Some(Severity::High)
    } else if channels
        .iter()
        .any(|one| one.owner != Owner::Account || one.caller == Who::Foreign)
    {
        Some(Severity::Medium)
    } else {
        Some(Severity::Low)
    }
}
