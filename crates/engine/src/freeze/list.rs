//! Finding out which objects an input has, from a listing or from a lock.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::PathBuf;

use s3diode_store::ManifestBuilder;
use s3diode_types::text::count;
use s3diode_types::{Error, Location, MAX_KEY_BYTES, Result};
use s3diode_upstream::{CancellationToken, Listed, Remote, Visitor, interrupted};

use super::work::{Listing, Work};
use crate::observer::Observer;
use s3diode_config::LockedObject;
use s3diode_config::Source;

const MAX_NOTICES: u64 = 5;
/// The receipt names no more of an input's files of secrets.
const MAX_RECORDED_SECRETS: usize = 1000;
/// A manifest takes about 200 bytes of memory for each.
const MAX_OBJECTS: usize = 20_000_000;

impl<'a> Work<'a> {
    pub(super) async fn add(
        &mut self,
        source: &'a Source,
        remote: Remote,
        observer: &dyn Observer,
        stop: &CancellationToken,
    ) -> Result<()> {
        let start = self.builder.count();
        let mut listing = Listing {
            source,
            remote,
            root: source.url.path(),
            indices: start..start,
        };
        let mut path = listing.root.clone();
        let mut locked_secret = None;
        let take = |object: LockedObject<'_>| {
            if let Location::Folder(root) = &source.location
                && locked_secret.is_none()
                && source.filter.secret(root, &object.name).is_some()
            {
                locked_secret = Some(source.location.describe(&object.name));
            }
            path.replace_range(listing.root.len().., &object.name);
            let (index, cached) = object.list_as(&path, &mut self.builder)?;
            self.fill(index, cached)
        };
        match source.pinned {
            Some(_) => source.for_each_pinned(take)?,
            None => {
                let secrets = listing
                    .list(&mut self.builder, &mut self.revisions, observer, stop)
                    .await?;
                self.secrets
                    .extend(secrets.into_iter().take(MAX_RECORDED_SECRETS));
            }
        }
        // A lock pins each file by its name and its hash, so leaving one out would break it.
        if let Some(path) = locked_secret {
            observer.notice(&format!(
                "the lock gives the code {path}, and such files often hold secrets; freeze again to leave them out"
            ));
        }
        self.listings.push(Listing {
            indices: start..self.builder.count(),
            ..listing
        });
        Ok(())
    }
}

impl Listing<'_> {
    /// Gives the paths that it has left out because they may hold secrets.
    async fn list(
        &mut self,
        builder: &mut ManifestBuilder,
        revisions: &mut Vec<u64>,
        observer: &dyn Observer,
        stop: &CancellationToken,
    ) -> Result<Vec<String>> {
        let remote = self.remote.clone();
        let mut seen = Collector {
            listing: self,
            builder,
            revisions,
            observer,
            stop,
            files: 0,
            passed_over: 0,
            skipped: 0,
            secrets: RefCell::default(),
        };
        stop.run_until_cancelled(remote.list(&mut seen))
            .await
            .ok_or_else(interrupted)??;
        let Collector {
            files,
            passed_over,
            skipped,
            secrets,
            ..
        } = seen;
        let location = &self.source.location;
        let secrets = Vec::from_iter(
            secrets
                .into_inner()
                .iter()
                .map(|name| location.describe(&name.to_string_lossy())),
        );
        for path in secrets.iter().take(MAX_NOTICES as usize) {
            observer.notice(&format!(
                "{path} is left out, since such files often hold secrets; to freeze it, name it with --include"
            ));
        }
        if let more @ 1.. = secrets.len().saturating_sub(MAX_NOTICES as usize) {
            observer.notice(&format!(
                "{more} more in {location} are left out, since they may hold secrets"
            ));
        }
        if skipped > MAX_NOTICES {
            observer.notice(&format!(
                "{} more in {location} are left out",
                skipped - MAX_NOTICES
            ));
        }
        if files > 0 || self.source.is_update {
            return Ok(secrets);
        }
        Err(match location {
            _ if passed_over > 0 => {
                Error::not_found(format!("--include matches none of its {}", count(passed_over, "object"))).help(
                    "a glob is matched against the whole name below the input, and only ** crosses a /, as in '**/*.csv'",
                )
            }
            Location::S3(url) if url.key.contains('*') => {
                Error::invalid("a place is not a glob").help("name a prefix, and pick from it with --include")
            }
            Location::S3(url) if !url.is_prefix() => Error::not_found("there is no such object, or no such bucket")
                .help(format!("for everything below a prefix, end it with a slash: {url}/")),
            Location::S3(_) => Error::not_found("it holds no objects").help("check the prefix, letter case included"),
            Location::Folder(_) => Error::not_found("it holds no regular files").help("check the path"),
        })
    }
}

struct Collector<'a, 'b> {
    listing: &'a mut Listing<'b>,
    builder: &'a mut ManifestBuilder,
    revisions: &'a mut Vec<u64>,
    observer: &'a dyn Observer,
    stop: &'a CancellationToken,
    /// Objects that are not directory markers.
    files: u64,
    /// By `--include`.
    passed_over: u64,
    skipped: u64,
    /// What was left out of a folder for that reason alone.
    secrets: RefCell<BTreeSet<PathBuf>>,
}

impl Visitor for Collector<'_, '_> {
    fn leaves_out(&self, name: &str) -> bool {
        let Source {
            location, filter, ..
        } = self.listing.source;
        if filter.leaves_out(name) {
            return true;
        }
        let Location::Folder(root) = location else {
            return false;
        };
        let Some(secret) = filter.secret(root, name) else {
            return false;
        };
        if filter.includes(name) {
            self.secrets.borrow_mut().insert(secret.to_owned());
        }
        true
    }

    fn object(&mut self, object: Listed) -> Result<()> {
        let Listing {
            source,
            root,
            indices,
            ..
        } = &mut *self.listing;
        let path = [root, object.name.as_str()].concat();
        let is_marker = path.ends_with('/') && object.size == 0;
        if self.stop.is_cancelled() {
            return Err(interrupted());
        } else if !source.filter.includes(&object.name) || (is_marker && source.filter.has_globs())
        {
            self.passed_over += u64::from(!is_marker);
            return Ok(());
        } else if source.url.key.len() + object.name.len() > MAX_KEY_BYTES {
            return Err(Error::limit(format!(
                "the key of {} would be over {MAX_KEY_BYTES} bytes",
                object.name
            ))
            .help("shorten it, leave it out with --include, or give the input a shorter URL"));
        } else if indices.end == MAX_OBJECTS {
            return Err(
                Error::limit(format!("the inputs hold more than {MAX_OBJECTS} objects"))
                    .help("narrow them with a longer prefix or --include"),
            );
        }
        // A marker for the prefix itself would have no key under an alias such as `s3://name/`.
        if !(object.name.is_empty() && source.url.key.is_empty()) {
            let index = self
                .builder
                .list(&path, object.size, object.modified, &object.version)?;
            indices.end = index + 1;
            if object.revision != 0 {
                self.revisions.resize(index, 0);
                self.revisions.push(object.revision);
            }
            self.files += u64::from(!is_marker);
            self.observer.advance(1, 0);
        }
        Ok(())
    }

    fn skipped(&mut self, name: &str, why: &'static str) {
        let Source {
            location, filter, ..
        } = self.listing.source;
        if filter.includes(name) {
            self.skipped += 1;
            if self.skipped <= MAX_NOTICES {
                self.observer
                    .notice(&format!("{} is left out: {why}", location.describe(name)));
            }
        }
    }
}
