//! `/in` and `/out`, for code that does not speak S3.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};

use jiff::Timestamp;
use s3diode_gateway::Gateway;
use s3diode_sandbox::{Entry, IN, InputAccess, OUT, OutFolder, Stamp};
use s3diode_store::{Manifest, Tree};
use s3diode_types::text::count;
use s3diode_types::{Md5, S3Url, Size};

use crate::{Limits, Observer};

/// A file that changed so recently, in nanoseconds, can change again and keep its stamp.
const CLOCK_TICK: i128 = 50_000_000;

/// Gives what the code should be told if the inputs are not there. They are on the gateway all the same.
pub fn show_inputs(
    tree: &mut Tree,
    access: InputAccess,
    manifest: &Manifest,
    limits: &Limits,
    observer: &dyn Observer,
) -> Option<String> {
    tree.is_for_others = access == InputAccess::AsAnother;
    let why = match access {
        InputAccess::NotMounted => {
            return Some(format!(
                "there is no {IN}: root needs CAP_SYS_ADMIN for it, or run as another user"
            ));
        }
        _ if manifest.len() as u64 > limits.in_files => {
            format!("there are more than {}, which --max-in-files sets", limits.in_files)
        }
        _ => match tree.fill(manifest) {
            Err(cause) => format!("the cache cannot link them: {cause}"),
            Ok(left_out) => {
                let first = left_out.first()?;
                let hint = format!(
                    "{IN} lacks {} whose key is no file's name, such as s3://{first}",
                    count(left_out.len(), "input")
                );
                observer.notice(&hint);
                return Some(hint);
            }
        },
    };
    let hint = format!("the inputs are not in {IN}, only at their s3:// URLs: {why}");
    // Whatever stops this has stopped the links too.
    let _ = tree.give_up(&hint);
    Some(hint)
}

/// Keeps the outbox in step with `/out`.
#[derive(Debug)]
pub struct OutFiles {
    folder: OutFolder,
    /// There is at least one.
    outputs: Vec<S3Url>,
    limits: Limits,
    imported: BTreeMap<String, Imported>,
}

#[derive(Debug)]
struct Imported {
    url: S3Url,
    etag: String,
    stamp: Stamp,
    /// Otherwise the file has to be read to know whether it has changed.
    is_settled: bool,
}

/// Something in `/out` that is not in the outbox.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LeftOut {
    pub path: String,
    pub url: S3Url,
    pub why: String,
    /// Its contents are lost when the sandbox ends.
    pub has_data: bool,
}

impl OutFiles {
    pub fn new(folder: OutFolder, outputs: Vec<S3Url>, limits: Limits) -> Self {
        Self { folder, outputs, limits, imported: BTreeMap::new() }
    }

    /// `is_last` once every process is dead. It then trusts no stamp.
    pub fn collect(&mut self, gateway: &Gateway, is_last: bool) -> Vec<LeftOut> {
        let began = Timestamp::now().as_nanosecond();
        let entries = self.folder.list(self.limits.outbox_objects.saturating_mul(2).saturating_add(1000));
        // What is gone goes first, since a folder may have taken its name.
        let is_file = |name: &str| {
            let at = entries.binary_search_by(|(other, _)| other.as_str().cmp(name));
            at.is_ok_and(|at| matches!(entries[at].1, Entry::File(_)))
        };
        self.imported.retain(|name, old| is_file(name) || gateway.withdraw(&old.url, &old.etag).is_err());

        let (mut left_out, mut urls, mut room) = (Vec::new(), BTreeSet::new(), self.limits.work_bytes);
        for (name, entry) in &entries {
            let url = self.url_of(name);
            let why = match entry {
                Entry::Special => Some("it is not a regular file".to_owned()),
                Entry::Unreadable(why) => Some(why.clone()),
                Entry::File(_) if !urls.insert(url.clone()) => {
                    Some("another file has the same URL".to_owned())
                }
                // Holes and hard links take no room in the folder, and would take it in the outbox.
                Entry::File(stamp) if stamp.size > room => Some(format!(
                    "the files' lengths add up to over the {} of --max-work-size",
                    Size(self.limits.work_bytes)
                )),
                Entry::File(stamp) => {
                    room -= stamp.size;
                    let is_settled = !is_last && began - stamp.changed > CLOCK_TICK;
                    self.import(gateway, name, &url, *stamp, is_settled).err()
                }
            };
            let Some(why) = why else { continue };
            // An earlier form of the file must not pass for this one.
            self.imported.remove(name).inspect(|old| _ = gateway.withdraw(&old.url, &old.etag));
            let (path, has_data) = (format!("{OUT}/{name}"), !matches!(entry, Entry::Special));
            left_out.push(LeftOut { path, url, why, has_data });
        }
        left_out
    }

    fn import(
        &mut self,
        gateway: &Gateway,
        name: &str,
        url: &S3Url,
        stamp: Stamp,
        is_settled: bool,
    ) -> Result<(), String> {
        let open = || self.folder.open(name).map_err(|cause| cause.to_string());
        if let Some(old) = self.imported.get_mut(name) {
            // A file that was not written again leaves alone what has since been done to its object.
            let has_same_bytes =
                || open().is_ok_and(|file| etag_of(file.take(stamp.size)).is_ok_and(|etag| etag == old.etag));
            if old.stamp == stamp && ((old.is_settled && is_settled) || has_same_bytes()) {
                old.is_settled = is_settled;
                return Ok(());
            }
            // The old form would count against the quota beside the new one.
            let _ = gateway.withdraw(&old.url, &old.etag);
        }
        let etag = gateway.import(url, stamp.size, open()?)?;
        self.imported.insert(name.to_owned(), Imported { url: url.clone(), etag, stamp, is_settled });
        Ok(())
    }

    /// `BUCKET/KEY` if that is in another output, and otherwise a name in the first.
    pub fn url_of(&self, name: &str) -> S3Url {
        let spelled = S3Url::from_path(name).ok().filter(|url| url.path() == name);
        spelled.filter(|url| self.outputs.iter().skip(1).any(|output| output.contains(url))).unwrap_or_else(
            || {
                let S3Url { bucket, key } = &self.outputs[0];
                S3Url { bucket: bucket.clone(), key: [key.trim_end_matches(|one| one != '/'), name].concat() }
            },
        )
    }
}

fn etag_of(mut contents: impl Read) -> io::Result<String> {
    let mut md5 = Md5::default();
    io::copy(&mut contents, &mut md5).map(|_| hex::encode(md5.finish()))
}
