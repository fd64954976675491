//! An area is a folder of the sandbox whose files become objects. This keeps the outbox in step with one.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufRead, BufReader};

use jiff::Timestamp;
use s3diode_gateway::Gateway;
use s3diode_sandbox::{Entry, Folder, Stamp};
use s3diode_store::Origin;
use s3diode_types::{S3Url, Size};

use super::{Activity, LeftOut};
use s3diode_config::Destination;
use s3diode_config::Limits;

/// A file that changed so recently, in nanoseconds, can change again and keep its stamp.
const CLOCK_TICK: i128 = 50_000_000;

#[derive(Debug)]
pub struct Area {
    pub folder: Folder,
    /// `/out`, or a path relative to the work folder.
    pub path: String,
    /// There is at least one.
    pub destinations: Vec<Destination>,
    /// The updated places whose objects it began with.
    pub shown: BTreeSet<S3Url>,
    pub known: BTreeMap<String, Known>,
    /// The files that the host put there and that are no objects.
    pub given: BTreeMap<String, Stamp>,
    /// The objects that the code has written, and that are missing or out of date here.
    pub unshown: BTreeSet<S3Url>,
    /// The files that stay out until they are written again, each with the reason.
    clashes: BTreeMap<String, Clash>,
}

/// A file as it was when it last had the same contents as its object.
#[derive(Debug)]
pub struct Known {
    pub url: S3Url,
    pub etag: String,
    /// `None` once the file is known to differ.
    pub stamp: Option<Stamp>,
    /// Otherwise the file has to be read to know whether it has changed.
    pub is_settled: bool,
    pub is_cut_short: bool,
    /// The host made the file from the object.
    pub is_copy: bool,
}

/// A file that was refused because it would undo another change to its object.
#[derive(Debug)]
pub struct Clash {
    stamp: Stamp,
    /// Of the object at that time.
    etag: Option<String>,
    why: &'static str,
}

/// What the areas share while they are collected.
pub struct Collection<'a> {
    pub gateway: &'a Gateway,
    pub activity: &'a Activity,
    pub cut_short: &'a BTreeSet<i128>,
    /// The URLs that files have just been imported to.
    pub claimed: BTreeSet<S3Url>,
}

pub struct Listing {
    /// In nanoseconds since the epoch.
    began: i128,
    entries: Vec<(String, Entry)>,
}

impl Area {
    pub fn new(folder: Folder, path: String, destinations: Vec<Destination>) -> Self {
        let mut given = BTreeMap::new();
        for (name, entry) in folder.list(u64::MAX, |_| false) {
            if let Entry::File(stamp) = entry {
                given.insert(name, stamp);
            }
        }
        Self {
            folder,
            path,
            destinations,
            shown: BTreeSet::new(),
            known: BTreeMap::new(),
            given,
            unshown: BTreeSet::new(),
            clashes: BTreeMap::new(),
        }
    }

    pub fn list(&self, limits: &Limits) -> Listing {
        let began = Timestamp::now().as_nanosecond();
        let most = limits
            .outbox_objects
            .saturating_add(self.known.len() as u64)
            .saturating_mul(2)
            .saturating_add(1000);
        Listing {
            began,
            entries: self.folder.list(most, |_| false),
        }
    }

    pub fn remove_missing(&mut self, gateway: &Gateway, listing: &Listing) -> Vec<LeftOut> {
        // A file that could not be listed is not gone.
        if listing
            .entries
            .iter()
            .any(|(_, entry)| matches!(entry, Entry::Unreadable(_)))
        {
            return Vec::new();
        }
        let is_listed = |name: &str| {
            listing
                .entries
                .binary_search_by(|(other, _)| other.as_str().cmp(name))
                .is_ok()
        };
        self.clashes.retain(|name, _| is_listed(name));
        let mut left_out = Vec::new();
        // The command line named these, and the code could take them for all that the output has.
        let removed = Vec::from_iter(self.given.extract_if(.., |name, _| !is_listed(name)));
        for (name, _) in removed {
            if let Err(why) = gateway.note_delete(&self.url_of(&name)) {
                left_out.push(self.left_out(
                    &name,
                    format!("its removal cannot be recorded: {why}"),
                    true,
                ));
            }
        }
        let mut missing =
            Vec::from_iter(self.known.keys().filter(|name| !is_listed(name)).cloned());
        for place in self.swept_away() {
            let before = missing.len();
            missing.retain(|name| !place.contains(&self.url_of(name)));
            if missing.len() < before {
                let why = "its whole folder was removed, which deletes nothing; delete its files, or use its URLs";
                left_out.push(self.left_out(&place.path(), why.to_owned(), true));
            }
        }
        for name in missing {
            let Some(Known { url, etag, .. }) = self.known.get(&name) else {
                continue;
            };
            // The code cannot have meant to delete a frozen object that it never saw.
            let removed = if self.shows(url) {
                gateway.remove(url, etag)
            } else {
                gateway.withdraw(url, etag)
            };
            match removed {
                Ok(()) => _ = self.known.remove(&name),
                Err(why) => left_out.push(self.left_out(
                    &name,
                    format!("its removal cannot be recorded: {why}"),
                    true,
                )),
            }
        }
        left_out
    }

    /// The updated places whose whole folder in `/out` is gone. Code that clears `/out` means its own results.
    fn swept_away(&self) -> Vec<S3Url> {
        let nested = self.destinations.iter().skip(1).map(|to| &to.url);
        nested
            .filter(|url| self.shown.contains(url) && !self.folder.has(url.bucket.as_str()))
            .cloned()
            .collect()
    }

    pub fn import_changed(
        &mut self,
        listing: &Listing,
        collection: &mut Collection<'_>,
        limits: &Limits,
    ) -> Vec<LeftOut> {
        let Collection {
            gateway, activity, ..
        } = *collection;
        let was_cut = activity.was_cut || self.folder.is_full();
        let mut room = limits.work_bytes;
        let mut left_out = Vec::new();
        for (name, entry) in &listing.entries {
            let why = match entry {
                Entry::Special => "it is not a regular file".to_owned(),
                Entry::Unreadable(why) => why.clone(),
                Entry::File(stamp) if self.given.get(name) == Some(stamp) => continue,
                // Holes and hard links take no room in the folder, and would take it in the outbox.
                Entry::File(stamp) if stamp.size > room => {
                    format!(
                        "the files' lengths add up to over the {} of --max-work-size",
                        Size(limits.work_bytes)
                    )
                }
                Entry::File(stamp) => {
                    room -= stamp.size;
                    let is_old = listing.began - stamp.changed > CLOCK_TICK;
                    let is_settled =
                        is_old && !activity.is_last && !activity.open.contains(&stamp.file);
                    let file = File {
                        name,
                        stamp: *stamp,
                        is_settled,
                        was_cut,
                    };
                    match self.take_in(&file, collection) {
                        Ok(()) => continue,
                        Err(why) => why,
                    }
                }
            };
            let hides_frozen = self.take_back(gateway, name);
            left_out.push(self.left_out(
                name,
                why,
                hides_frozen || !matches!(entry, Entry::Special),
            ));
        }
        left_out
    }

    fn take_in(&mut self, file: &File<'_>, collection: &mut Collection<'_>) -> Result<(), String> {
        let &File {
            name,
            stamp,
            is_settled,
            ..
        } = file;
        let Collection {
            gateway,
            activity,
            cut_short,
            ..
        } = *collection;
        let earlier_clash = self.clashes.get(name);
        if let Some(clash) = earlier_clash.filter(|clash| clash.stamp == stamp) {
            return Err(clash.why.to_owned());
        }
        let url = self.url_of(name);
        let etag = gateway.open(&url, 0..0).map(|object| object.etag);
        let known = self.known.get(name);
        let is_in_step = known.is_some_and(|known| Some(&known.etag) == etag.as_ref());
        // The code was told of this very object, and has written the file again.
        let is_put_right = earlier_clash.is_some_and(|clash| clash.etag == etag);
        let is_changed = match known {
            Some(known) if known.stamp != Some(stamp) => true,
            Some(known) if (known.is_settled && is_settled) || !is_in_step => false,
            Some(_) => !self.matches_object(gateway, name, &url),
            None => true,
        };
        let was_cut_short = known.is_some_and(|known| known.is_cut_short);
        // What the old writer still adds as it closes the file or dies, such as a trailer, is no new attempt.
        let has_only_grown =
            || activity.open.contains(&stamp.file) && self.extends_object(gateway, name, &url);
        let is_written_again =
            was_cut_short && is_changed && !activity.is_last && !has_only_grown();
        let is_cut_short = activity.orphaned.contains(&stamp.file)
            || (is_changed && (file.was_cut || cut_short.contains(&stamp.modified)))
            || (was_cut_short && !is_written_again);

        // A file that was not written again leaves alone what has since been done to its object.
        if !is_changed && (is_cut_short == was_cut_short || !is_in_step) {
            if let Some(known) = self.known.get_mut(name) {
                known.is_settled = is_settled;
            }
            return Ok(());
        }
        let is_claimed = !collection.claimed.insert(url.clone());
        let clash = if etag.is_none() {
            None
        } else if is_claimed {
            Some("another file has the same URL")
        } else if !is_in_step
            && !is_put_right
            && !self.unshown.contains(&url)
            && (self.shows(&url) || gateway.is_written(&url))
        {
            Some("it was also changed at its URL, and one change would undo the other")
        } else if self.unshown.contains(&url) {
            Some(
                "it would undo an earlier write that did not show in this folder; write it by its URL",
            )
        } else {
            None
        };
        if let Some(why) = clash.filter(|_| !self.matches_object(gateway, name, &url)) {
            self.known.remove(name);
            self.clashes
                .insert(name.to_owned(), Clash { stamp, etag, why });
            return Err(why.to_owned());
        }

        // The old form would count against the quota beside the new one.
        self.take_back(gateway, name);
        let contents = self.folder.open(name).map_err(|cause| cause.to_string())?;
        let origin = Origin::File {
            path: self.path_of(name),
            saw_frozen: self.shows(&url),
            is_cut_short,
        };
        let etag = gateway.import(&url, stamp.size, contents, origin)?;
        let known = Known {
            url,
            etag,
            stamp: Some(stamp),
            is_settled,
            is_cut_short,
            is_copy: false,
        };
        self.known.insert(name.to_owned(), known);
        Ok(())
    }

    fn matches_object(&self, gateway: &Gateway, name: &str, url: &S3Url) -> bool {
        self.compare(gateway, name, url)
            .is_ok_and(|found| found == Some(Ordering::Equal))
    }

    fn extends_object(&self, gateway: &Gateway, name: &str, url: &S3Url) -> bool {
        self.compare(gateway, name, url)
            .is_ok_and(|found| found == Some(Ordering::Greater))
    }

    /// Takes an earlier form of the file out of the outbox. It says whether a frozen object shows in its place.
    fn take_back(&mut self, gateway: &Gateway, name: &str) -> bool {
        let Some(known) = self.known.remove(name) else {
            return false;
        };
        // If this fails, the outbox takes no new form either.
        let _ = gateway.withdraw(&known.url, &known.etag);
        let frozen = gateway
            .manifest()
            .get(&known.url.path())
            .filter(|_| self.shows(&known.url));
        let Some(frozen) = frozen else { return false };
        // Removing the file still has to delete that object.
        self.known.insert(
            name.to_owned(),
            Known {
                etag: frozen.etag.to_owned(),
                stamp: None,
                ..known
            },
        );
        true
    }

    /// How the file's length compares with the object's, if the one starts with the other.
    fn compare(&self, gateway: &Gateway, name: &str, url: &S3Url) -> io::Result<Option<Ordering>> {
        let object = gateway
            .open(url, 0..u64::MAX)
            .ok_or(io::ErrorKind::NotFound)?;
        let mut file = BufReader::with_capacity(128 << 10, self.folder.open(name)?);
        let mut object = BufReader::with_capacity(128 << 10, object);
        loop {
            let ours = file.fill_buf()?;
            let theirs = object.fill_buf()?;
            let length = ours.len().min(theirs.len());
            if length == 0 {
                return Ok(Some(ours.len().cmp(&theirs.len())));
            }
            if ours[..length] != theirs[..length] {
                return Ok(None);
            }
            file.consume(length);
            object.consume(length);
        }
    }

    /// The paths whose changes are not in the outbox.
    pub fn unsaved(&self, limits: &Limits) -> Vec<String> {
        let mut paths = Vec::new();
        for (name, entry) in self.list(limits).entries {
            let Entry::File(stamp) = entry else { continue };
            let saved = self.known.get(&name).and_then(|known| known.stamp);
            if saved != Some(stamp) && self.given.get(&name) != Some(&stamp) {
                paths.push(self.path_of(&name));
            }
        }
        paths
    }

    pub fn cut_short(&self) -> impl Iterator<Item = (&String, &Known)> {
        self.known.iter().filter(|(_, known)| known.is_cut_short)
    }

    fn shows(&self, url: &S3Url) -> bool {
        self.shown.iter().any(|place| place.contains(url))
    }

    fn left_out(&self, name: &str, why: String, has_data: bool) -> LeftOut {
        LeftOut {
            path: self.path_of(name),
            url: self.url_of(name),
            why,
            has_data,
        }
    }

    pub fn path_of(&self, name: &str) -> String {
        format!("{}/{name}", self.path)
    }

    pub fn name_of<'a>(&self, path: &'a str) -> Option<&'a str> {
        path.strip_prefix(&self.path)?.strip_prefix('/')
    }

    /// `BUCKET/KEY` if that is in another destination, and otherwise a name in the first.
    pub fn url_of(&self, name: &str) -> S3Url {
        let spelled = S3Url::from_path(name).ok().filter(|url| url.path() == name);
        let in_another = spelled.filter(|url| {
            self.destinations
                .iter()
                .skip(1)
                .any(|to| to.url.contains(url))
        });
        in_another.unwrap_or_else(|| self.first_folder().join(name))
    }

    /// The inverse of [`Area::url_of`]. Not every key can be the name of a file.
    pub fn name_for(&self, url: &S3Url) -> Option<String> {
        let name = match self.destinations[0].url.contains(url) {
            true => self.first_folder().relative(url)?.to_owned(),
            false => url.path(),
        };
        let is_plain = name.split('/').all(|part| !["", ".", ".."].contains(&part));
        (is_plain && self.url_of(&name) == *url).then_some(name)
    }

    fn first_folder(&self) -> S3Url {
        let S3Url { bucket, key } = &self.destinations[0].url;
        S3Url {
            bucket: bucket.clone(),
            key: key.trim_end_matches(|one| one != '/').to_owned(),
        }
    }
}

/// A regular file of a listing.
struct File<'a> {
    name: &'a str,
    stamp: Stamp,
    is_settled: bool,
    /// If it has changed, it may be cut short.
    was_cut: bool,
}
