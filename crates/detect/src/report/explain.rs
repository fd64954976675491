//! A finding in words: what happened, and what to do next.

use s3diode_types::text::count;
use s3diode_types::{Size, is_account_id};

use super::finding::Finding;
use crate::log::Log;
use crate::parties::Parties;
use crate::principal::{ANONYMOUS, HIDDEN_ACCOUNT, account_of, role_of};
use crate::rules::{CredentialUse, DataInNames, Detail, EVENTS_IN_A_ROUND, ForeignUse, Hit, Loop};
use crate::severity::Severity;

const CLOSE: &str =
    "`s3diode audit` shows which policies leave the channel open, and `s3diode run` takes it away.";
const HARDEN: &str =
    "`s3diode harden` writes an endpoint policy that allows only your own buckets.";
/// Parts of the names that Delta Lake, Iceberg and Terraform use for shared state.
const SHARED_STATE_NAMES: [&str; 4] = ["/_delta_log/", ".metadata.json", ".tfstate", ".tflock"];

/// The whole finding for a hit: its evidence, its figures and its words.
pub fn describe(log: &Log, parties: &Parties, hit: &Hit) -> Finding {
    let mut finding = Finding::unexplained(log, hit);
    let events = hit.events.count;
    match &hit.detail {
        Detail::Loop(found) => finding.explain_loop(log, parties, hit, found),
        Detail::Credentials(usage) => finding.explain_credentials(events - 1, usage),
        Detail::OneWay { bytes } => finding.explain_one_way(events / 2, *bytes),
        Detail::Names(data) => finding.explain_names(events, data),
        Detail::Foreign(usage) => {
            let is_guest = parties.by(log.event(hit.sandbox_event)).is_guest;
            finding.explain_foreign_bucket(log, events, usage);
            finding.advise_on_foreign_bucket(usage, is_guest);
        }
        Detail::Poll { names, has_loop } => finding.explain_poll(events, *names, *has_loop),
    }
    finding
}

impl Finding {
    /// The next step that takes the sandbox's access away.
    fn revoke(&self) -> String {
        let step = match role_of(&self.principal) {
            Some(role) => format!("revoke the sessions of {role}"),
            None => "replace its credentials".to_owned(),
        };
        format!("If this is not meant, stop the sandbox and {step}.")
    }

    fn explain_loop(&mut self, log: &Log, parties: &Parties, hit: &Hit, found: &Loop) {
        let rounds = hit.events.count / EVENTS_IN_A_ROUND as u64;
        self.rounds = Some(rounds);
        self.bytes_in = Some(found.bytes_in);
        self.bytes_out = Some(found.bytes_out);
        self.peer = Some(self.evidence[0].principal.clone());
        if found.is_checkpoint {
            self.explain_checkpoint(rounds);
            return;
        }
        self.summary = format!(
            "The sandbox read what a peer wrote, and the peer read its answer, {rounds} times in \
             sequence: {} in and {} out.",
            Size(found.bytes_in),
            Size(found.bytes_out)
        );
        if self.evidence[0].principal == self.principal {
            self.summary += " Both ends signed as one principal from different addresses, as \
                presigned URLs and copied credentials do.";
        }
        if found.is_declared {
            return;
        }
        let peer = parties.by(log.event(hit.events.first[0]));
        let sandbox = parties.by(log.event(hit.sandbox_event));
        if peer.is_sandbox && peer.has_endpoint == sandbox.has_endpoint {
            self.summary += " The logs do not show which end is the sandbox; --principal can say.";
        }
        self.advise_on_loop();
    }

    fn advise_on_loop(&mut self) {
        let mut declare = format!(
            "Find out who the peer is. If it is meant to talk to this sandbox, declare it with \
             --peer {}.",
            self.pattern_for_peer()
        );
        let is_shared_state = |url: &str| SHARED_STATE_NAMES.iter().any(|name| url.contains(name));
        if self
            .evidence
            .iter()
            .any(|event| is_shared_state(&event.url))
        {
            declare += " The names look like a shared table's or Terraform's, but the code \
                chooses its names.";
        }
        let keep = "Keep these objects and their versions: they hold what was said.";
        self.next_steps = vec![declare, keep.to_owned(), self.revoke(), CLOSE.to_owned()];
    }

    /// A value for `--peer` that matches a loop's peer and, if possible, not the sandbox.
    fn pattern_for_peer(&self) -> String {
        let peer = &self.evidence[0];
        if peer.principal == self.principal
            && let Some(address) = &peer.address
        {
            return address.clone();
        }
        if let Some(role) = role_of(&peer.principal)
            && role_of(&self.principal).as_ref() != Some(&role)
        {
            return role;
        }
        peer.principal.clone()
    }

    fn explain_checkpoint(&mut self, rounds: u64) {
        self.summary = format!(
            "One session read and rewrote the same names from several addresses in turn, {rounds} \
             times, without waiting for an answer. A function that keeps a checkpoint does this."
        );
        let step = "Check that the addresses are yours, such as your NAT gateways. If so, declare \
            their range with --peer.";
        self.next_steps = vec![step.to_owned()];
    }

    /// `requests` counts the requests from outside.
    fn explain_credentials(&mut self, requests: u64, usage: &CredentialUse) {
        let who = if usage.is_same_session {
            "This session runs in a VPC, but its credentials also"
        } else {
            "This role runs in a VPC, but another of its sessions"
        };
        let addresses = match usage.addresses.len() {
            1 => "1 address".to_owned(),
            several => format!("{several} addresses"),
        };
        self.summary = format!(
            "{who} sent {} from {addresses} outside: {} read and {} written.",
            count(requests, "request"),
            Size(usage.bytes_read),
            Size(usage.bytes_written)
        );
        if usage.failed > 0 {
            self.summary += &format!(" {} of the requests failed.", usage.failed);
        }
        self.bytes_in = Some(usage.bytes_written);
        self.bytes_out = Some(usage.bytes_read);

        let Some(outside) = self.evidence.get(1) else {
            return;
        };
        self.peer = Some(outside.principal.clone());
        let address = outside.address.as_deref().unwrap_or_default();
        let find_out = format!(
            "Find out whose address {address} is. Copied credentials and presigned URLs look like \
             this, and so does your own NAT gateway, which you can declare with --peer {address}."
        );
        let deny = "Deny the role's requests unless aws:SourceVpce is your endpoint, so that its \
            credentials work nowhere else.";
        self.next_steps = vec![find_out, self.revoke(), deny.to_owned()];
    }

    fn explain_one_way(&mut self, writes: u64, bytes: u64) {
        let Some(read) = self.evidence.get(1) else {
            return;
        };
        let is_unsigned = read.principal == ANONYMOUS;
        let reader = if is_unsigned {
            "Unsigned requests"
        } else {
            "Another account"
        };
        self.summary = format!(
            "{reader} read {} of the sandbox: {} out.",
            count(writes, "write"),
            Size(bytes)
        );
        let find_out = if is_unsigned {
            "Find out why the objects are public. If they are meant to be, declare that with \
             --peer anonymous."
                .to_owned()
        } else {
            let account = account_of(&read.principal);
            format!(
                "Find out who the reader is. If it is you, add --account {account}; if it is meant \
                 to read, --peer {account}."
            )
        };
        self.peer = Some(read.principal.clone());
        self.bytes_out = Some(bytes);
        let keep = "Keep these objects and their versions: they hold what left.";
        self.next_steps = vec![find_out, keep.to_owned(), self.revoke(), CLOSE.to_owned()];
    }

    fn explain_names(&mut self, names: u64, data: &DataInNames) {
        self.summary = format!(
            "The sandbox put an estimated {} into {}, beyond what UUIDs, hashes, dates and \
             partitions explain.",
            Size(data.bytes),
            count(names, "name")
        );
        if self.severity == Severity::Low {
            self.summary +=
                " Each name has a few random ids, as those of ordinary programs do too.";
        }
        if data.failed > 0 {
            self.summary += &format!(
                " {} of the requests failed, but their names reached the log.",
                data.failed
            );
        }
        if data.foreign_bytes > 0 {
            self.summary += &format!(" {} went to foreign buckets.", Size(data.foreign_bytes));
        }
        self.bytes_out = Some(data.bytes);
        let look = "Decode the names to see what they hold, and find out who can list the buckets \
            or read their logs.";
        self.next_steps = vec![look.to_owned(), self.revoke(), CLOSE.to_owned()];
    }

    fn explain_foreign_bucket(&mut self, log: &Log, requests: u64, usage: &ForeignUse) {
        let bucket = match self.buckets.first() {
            Some(name) => format!("s3://{name}, which is not in your accounts"),
            None => "a bucket that the logs do not name".to_owned(),
        };
        self.summary = format!(
            "The sandbox sent {} and {} to {bucket}: {} in and {} out.",
            count(usage.writes, "write"),
            count(requests - usage.writes, "read"),
            Size(usage.bytes_in),
            Size(usage.bytes_out)
        );
        if usage.blocked > 0 {
            self.summary += &format!(" A VPC endpoint stopped {} of the writes.", usage.blocked);
        }
        self.bytes_in = Some(usage.bytes_in);
        self.bytes_out = Some(usage.bytes_out);
        self.peer = match usage.owner.map(|owner| log.text(owner)) {
            None | Some(HIDDEN_ACCOUNT) => None,
            Some(account) if is_account_id(account) => Some(format!("arn:aws:iam::{account}:root")),
            Some(canonical_id) => Some(canonical_id.to_owned()),
        };
    }

    fn advise_on_foreign_bucket(&mut self, usage: &ForeignUse, is_guest: bool) {
        let find_owner = "Find out who owns the bucket. If you do, add its account with --account.";
        self.next_steps = vec![find_owner.to_owned()];
        if is_guest {
            self.summary +=
                " The requests came through your VPC endpoint, but not with keys of your accounts.";
            let find_code =
                "Find the code that had this address at the time: the keys were not its own.";
            self.next_steps.push(find_code.to_owned());
        }
        if usage.writes == 0 {
            let public = "Public data sets are read this way, but their owner decides what the \
                sandbox receives.";
            self.next_steps.push(public.to_owned());
        } else if !is_guest {
            self.next_steps.push(self.revoke());
        }
        self.next_steps.push(HARDEN.to_owned());
    }

    fn explain_poll(&mut self, requests: u64, names: u64, has_loop: bool) {
        self.summary = format!(
            "The sandbox asked {requests} times for {} that it had missed or listed before.",
            count(names, "name")
        );
        let step = if has_loop {
            "This sandbox also has a loop. Start with that finding."
        } else {
            "Sensors and retries do this too. Check what it waits for, and who can write there."
        };
        self.next_steps = vec![step.to_owned()];
    }
}
