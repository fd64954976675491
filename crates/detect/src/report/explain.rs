//! A finding in words: what happened, and what to do next.

use s3diode_types::text::count;
use s3diode_types::{Size, is_account_id};

use super::{Evidence, Finding, Severity};
use crate::log::Log;
use crate::parties::{ANONYMOUS, Parties, account_of, role_of};
use crate::rules::{HIDDEN, Hit, What};

const CLOSE: &str =
    "`s3diode audit` shows which policies leave the channel open, and `s3diode run` takes it away.";
const HARDEN: &str =
    "`s3diode harden` writes an endpoint policy that allows only your own buckets.";

impl Finding {
    pub(super) fn explain(&mut self, log: &Log, parties: &Parties, hit: &Hit) {
        match hit.what {
            What::Loop {
                bytes_in,
                bytes_out,
                is_declared,
                is_checkpoint,
            } => {
                self.bytes_in = Some(bytes_in);
                self.bytes_out = Some(bytes_out);
                self.rounds = Some(hit.trail.count / 4);
                self.peer = Some(self.evidence[0].principal.clone());
                if is_checkpoint {
                    self.explain_checkpoint();
                } else {
                    self.explain_loop(log, parties, hit, is_declared);
                }
            }
            What::Credentials {
                ref addresses,
                refused,
                bytes_read,
                bytes_written,
                is_same_session,
            } => {
                self.summary = format!(
                    "{} sent {} from {} outside: {} read and {} written.",
                    if is_same_session {
                        "This session runs in a VPC, but its credentials also"
                    } else {
                        "This role runs in a VPC, but another of its sessions"
                    },
                    count(hit.trail.count - 1, "request"),
                    if addresses.len() == 1 {
                        "1 address".to_owned()
                    } else {
                        format!("{} addresses", addresses.len())
                    },
                    Size(bytes_read),
                    Size(bytes_written)
                );
                if refused > 0 {
                    self.summary += &format!(" {refused} of the requests failed.");
                }
                self.bytes_in = Some(bytes_written);
                self.bytes_out = Some(bytes_read);
                self.advise_on_credentials();
            }
            What::OneWay { bytes } => self.explain_one_way(hit.trail.count / 2, bytes),
            What::Names {
                bytes,
                failed,
                foreign_bytes,
            } => {
                self.explain_names(hit.trail.count, bytes, failed, foreign_bytes);
            }
            What::Foreign {
                owner,
                writes,
                blocked,
                bytes_in,
                bytes_out,
            } => {
                let bucket = match self.buckets.first() {
                    Some(name) => format!("s3://{name}, which is not in your accounts"),
                    None => "a bucket that the logs do not name".to_owned(),
                };
                self.summary = format!(
                    "The sandbox sent {} and {} to {bucket}: {} in and {} out.",
                    count(writes, "write"),
                    count(hit.trail.count - writes, "read"),
                    Size(bytes_in),
                    Size(bytes_out)
                );
                if blocked > 0 {
                    self.summary += &format!(" A VPC endpoint stopped {blocked} of the writes.");
                }
                self.bytes_in = Some(bytes_in);
                self.bytes_out = Some(bytes_out);
                let owner = owner
                    .map(|owner| log.words.get(owner))
                    .filter(|owner| *owner != HIDDEN);
                self.advise_on_foreign_bucket(
                    owner,
                    writes,
                    parties.by(log.event(hit.sandbox)).is_guest,
                );
            }
            What::Poll { names, has_loop } => self.explain_poll(hit.trail.count, names, has_loop),
        }
    }

    fn revoke(&self) -> String {
        match role_of(&self.principal) {
            Some(role) => {
                format!("If this is not meant, stop the sandbox and revoke the sessions of {role}.")
            }
            None => {
                "If this is not meant, stop the sandbox and replace its credentials.".to_owned()
            }
        }
    }

    fn explain_loop(&mut self, log: &Log, parties: &Parties, hit: &Hit, is_declared: bool) {
        let Evidence {
            principal: peer,
            address,
            ..
        } = &self.evidence[0];
        self.summary = format!(
            "The sandbox read what a peer wrote, and the peer read its answer, {} times in \
             sequence: {} in and {} out.",
            self.rounds.unwrap_or(0),
            Size(self.bytes_in.unwrap_or(0)),
            Size(self.bytes_out.unwrap_or(0))
        );
        let is_own = *peer == self.principal;
        if is_own {
            self.summary += " Both ends signed as one principal from different addresses, as \
                presigned URLs and copied credentials do.";
        }
        if is_declared {
            return;
        }
        let peer_party = parties.by(log.event(hit.trail.first[0]));
        if peer_party.is_sandbox
            && peer_party.has_endpoint == parties.by(log.event(hit.sandbox)).has_endpoint
        {
            self.summary += " The logs do not show which end is the sandbox; --principal can say.";
        }
        let is_same_role = role_of(peer) == role_of(&self.principal);
        let pattern = address
            .clone()
            .filter(|_| is_own)
            .or_else(|| role_of(peer).filter(|_| !is_same_role));
        let mut declare = format!(
            "Find out who the peer is. If it is meant to talk to this sandbox, declare it with --peer {}.",
            pattern.as_ref().unwrap_or(peer)
        );
        let marks = ["/_delta_log/", ".metadata.json", ".tfstate", ".tflock"];
        if self
            .evidence
            .iter()
            .any(|event| marks.iter().any(|mark| event.url.contains(mark)))
        {
            declare += " The names look like a shared table's or Terraform's, but the code chooses its names.";
        }
        let keep = "Keep these objects and their versions: they hold what was said.";
        self.next_steps = vec![declare, keep.to_owned(), self.revoke(), CLOSE.to_owned()];
    }

    fn explain_checkpoint(&mut self) {
        self.summary = format!(
            "One session read and rewrote the same names from several addresses in turn, {} times, \
             without waiting for \
             an answer. A function that keeps a checkpoint does this.",
            self.rounds.unwrap_or(0)
        );
        let step = "Check that the addresses are yours, such as your NAT gateways. If so, declare \
            their range with --peer.";
        self.next_steps = vec![step.to_owned()];
    }

    fn advise_on_credentials(&mut self) {
        let Some(outside) = self.evidence.get(1) else {
            return;
        };
        self.peer = Some(outside.principal.clone());
        let address = outside.address.as_deref().unwrap_or_default();
        self.next_steps = vec![
            format!(
                "Find out whose address {address} is. Copied credentials and presigned URLs look \
                 like this, and so does \
                 your own NAT gateway, which you can declare with --peer {address}."
            ),
            self.revoke(),
            "Deny the role's requests unless aws:SourceVpce is your endpoint, so that its \
             credentials work nowhere else."
                .to_owned(),
        ];
    }

    fn explain_one_way(&mut self, writes: u64, bytes: u64) {
        let Some(read) = self.evidence.get(1) else {
            return;
        };
        let is_unsigned = read.principal == ANONYMOUS;
        self.summary = format!(
            "{} read {} of the sandbox: {} out.",
            if is_unsigned {
                "Unsigned requests"
            } else {
                "Another account"
            },
            count(writes, "write"),
            Size(bytes)
        );
        let find_out = if is_unsigned {
            "Find out why the objects are public. If they are meant to be, declare that with --peer \
             anonymous."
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

    fn explain_names(&mut self, names: u64, bytes: u64, failed: u64, foreign_bytes: u64) {
        self.summary = format!(
            "The sandbox put an estimated {} into {}, beyond what UUIDs, hashes, dates and partitions explain.",
            Size(bytes),
            count(names, "name")
        );
        if self.severity == Severity::Low {
            self.summary +=
                " Each name has a few random ids, as those of ordinary programs do too.";
        }
        if failed > 0 {
            self.summary +=
                &format!(" {failed} of the requests failed, but their names reached the log.");
        }
        if foreign_bytes > 0 {
            self.summary += &format!(" {} went to foreign buckets.", Size(foreign_bytes));
        }
        self.bytes_out = Some(bytes);
        let look = "Decode the names to see what they hold, and find out who can list the buckets \
            or read their logs.";
        self.next_steps = vec![look.to_owned(), self.revoke(), CLOSE.to_owned()];
    }

    fn advise_on_foreign_bucket(&mut self, owner: Option<&str>, writes: u64, is_guest: bool) {
        self.peer = owner.map(|owner| {
            if is_account_id(owner) {
                format!("arn:aws:iam::{owner}:root")
            } else {
                owner.to_owned()
            }
        });
        self.next_steps = vec![
            "Find out who owns the bucket. If you do, add its account with --account.".to_owned(),
        ];
        if is_guest {
            self.summary +=
                " The requests came through your VPC endpoint, but not with keys of your accounts.";
            self.next_steps.push(
                "Find the code that had this address at the time: the keys were not its own."
                    .to_owned(),
            );
        }
        if writes == 0 {
            let public = "Public data sets are read this way, but their owner decides what the sandbox receives.";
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
