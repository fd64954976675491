//! What the host of `s3diode freeze` and `s3diode run` needs.

use s3diode_types::S3Url;

use super::document::Statement;
use super::grants::{Holder, READS, WRITES, with_any_run};
use super::{Input, Output, Sandbox, Update};

impl Sandbox<'_> {
    pub fn host(&self) -> Vec<Statement> {
        let mut statements = Vec::new();
        for Input { url, owner, .. } in self.inputs {
            if let Some(list) = self.listing(url, Holder::Role) {
                statements.push(self.owned(list, owner.as_deref()));
            }
            let read = Statement::allow("Freeze").with("Action", READS);
            let read = read.with("Resource", [self.read_pattern(url)]);
            statements.push(self.owned(read, owner.as_deref()));
        }
        for Output {
            url,
            owner,
            kms_key,
        } in self.outputs
        {
            statements.push(self.owned(
                self.destination_listing("ListOutputs", url),
                owner.as_deref(),
            ));
            let mut actions = Vec::from(WRITES);
            // A release that is repeated compares with what is already there.
            actions.push("s3:GetObject");
            let release = Statement::allow("Release").with("Action", actions);
            let release = release.with("Resource", [self.write_pattern(url)]);
            statements.push(self.owned(release, owner.as_deref()));
            if let Some(key) = kms_key {
                statements.push(self.key_grant(key));
            }
        }
        for Update {
            url,
            owner,
            kms_key,
            is_locked,
        } in self.updates
        {
            statements.push(self.owned(
                self.destination_listing("ListUpdates", url),
                owner.as_deref(),
            ));
            let mut actions = Vec::from(WRITES);
            // Beside the freeze, S3 asks for it on a write or a delete with `If-Match`.
            actions.push("s3:GetObject");
            // Even if the rules forbid deletes: after a conflict, a release takes back the objects
            // that it added.
            actions.push("s3:DeleteObject");
            if *is_locked {
                actions.push("s3:GetObjectVersion");
            }
            let update = Statement::allow("Update").with("Action", actions);
            let update = update.with("Resource", [self.write_pattern(url)]);
            statements.push(self.owned(update, owner.as_deref()));
            if let Some(key) = kms_key {
                statements.push(self.key_grant(key));
            }
        }
        statements.extend(self.host_on_stage());
        statements.extend(self.host_sessions());
        statements
    }

    /// A single key is not listed, but S3 says that it is missing only to a caller who may list it.
    fn destination_listing(&self, purpose: &str, url: &S3Url) -> Statement {
        let list = Statement::allow(purpose).with("Action", ["s3:ListBucket"]);
        let list = list.with("Resource", [self.bucket_arn(url.bucket.as_str())]);
        if url.key.is_empty() {
            return list;
        }
        let mut pattern = with_any_run(&url.key);
        if url.is_prefix() {
            pattern.push('*');
        }
        list.when("StringLike", "s3:prefix", [pattern])
    }
}
