//! Whether the code was misled by objects at a destination that it could not see.
//!
//! An output looks empty to the code, and an updated place looks as it did at the freeze. If the real
//! destination could have made the code act differently, the run is held. `--add` waives every check
//! in this file, and nothing here sends a request.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Instant;

use s3diode_config::{Destination, secret_above};
use s3diode_store::Origin;
use s3diode_types::{Error, Location};

use super::changes::{Changes, Item};
use super::left_out::LeftOut;
use super::questions::{How, Missed, Questions, Unseen};
use super::stop::Stop;
use super::survey::Survey;
use super::target::Target;
use crate::receipt::{Progress, Reason, Receipt};
use crate::table_formats::{folder_of, is_of_a_data_set};

const WAYS_OUT: &str = "to change what is there, run the command again with --update in the place of --out; for a new \
                        place each time, put {run} in the output; to release beside what is there, use --add";

/// One destination, and what the code did there. Every path is a `bucket/key`, as the code sees it.
pub struct View<'a> {
    changes: &'a Changes,
    target: &'a Target,
    /// The path of the destination.
    root: String,
    /// All of the run's changes to the destination, chosen or not.
    items: Vec<&'a Item>,
    /// The paths that the code has written there.
    written: BTreeSet<&'a str>,
    /// Set if the code saw only one snapshot of a table there.
    left_out: Option<LeftOut<'a>>,
    /// When the time for judging the code's questions ends, in a paced release.
    deadline: Option<Instant>,
}

impl<'a> View<'a> {
    pub fn new(
        changes: &'a Changes,
        destination: usize,
        target: &'a Target,
        deadline: Option<Instant>,
    ) -> Self {
        Self {
            changes,
            target,
            root: target.to.url.path(),
            items: changes.at(destination).collect(),
            written: changes.written(destination),
            left_out: LeftOut::of(changes, target),
            deadline,
        }
    }

    /// Checks an output, which looked empty to the code whatever it held.
    pub fn check_output(&self, survey: &Survey, receipt: &Receipt) -> Result<(), Stop> {
        let all = self.not_from_this_run(survey, receipt);
        // With `--overwrite` or in a repeat, each name that the code wrote ends up with the code's
        // own object. A listing that has missed only those names has done no harm.
        let may_miss_own_names = self.target.to.overwrite || self.is_a_repeat(survey);
        let is_harmless = |path: &str| may_miss_own_names && self.written.contains(path);
        let in_listings = all
            .iter()
            .copied()
            .filter(|path| !is_harmless(path))
            .collect();
        let unseen = Unseen { all, in_listings };
        if let Some(missed) = self.questions().first_missed(&unseen) {
            return Err(self.missed_in_output(&missed));
        }
        self.check_blind_files(&unseen.all)
    }

    /// Checks an output that the host could not list because of `cause`. The output could hold
    /// anything, so any look at it may have misled the code.
    pub fn check_unlisted(&self, cause: &Error) -> Result<(), Stop> {
        if self.questions().is_empty() && self.blind_data_files().next().is_none() {
            return Ok(());
        }
        let location = &self.target.to.location;
        let message = format!(
            "the code's result may depend on what {location} holds, and the host cannot list that, so nothing was sent: {}",
            cause.message
        );
        let help = match &cause.help {
            Some(first) => format!("{first}; or {WAYS_OUT}"),
            None => WAYS_OUT.to_owned(),
        };
        Err(Stop {
            reason: Reason::FalseView,
            error: Error::conflict(message).help(help),
        })
    }

    /// Checks an updated place, of which the code saw only the frozen objects.
    pub fn check_update(&self, survey: &Survey, receipt: &Receipt) -> Result<(), Stop> {
        self.check_no_blind_file()?;
        self.check_emptied_folders(survey)?;

        // A listing counts only in the folders that the run changes, so that the writers of different
        // partitions do not conflict.
        let all = self.added_by_others(survey, receipt);
        let changed_folders = self.folders_with(|_| true);
        let is_in_changed_folder = |path: &&str| changed_folders.contains(folder_of(path));
        let in_listings = all.iter().copied().filter(is_in_changed_folder).collect();
        if let Some(missed) = self.questions().first_missed(&Unseen { all, in_listings }) {
            return Err(self.added_conflict(missed.path));
        }

        // The gateway does not see the code list a folder of files. Code that has written a part of
        // a data set as a file is therefore assumed to have listed that file's folder.
        let data_set_folders = self
            .folders_with(|item| item.origin != Origin::Request && is_of_a_data_set(&item.real));
        self.check_nothing_added(&data_set_folders, survey, receipt)?;
        self.check_beside_deletes(survey, receipt)?;
        self.check_outside_snapshot(survey, receipt)
    }

    /// Fails if the code may have acted differently on a table's files outside the frozen snapshot, as
    /// a vacuum would. An append asks about none of those files.
    fn check_outside_snapshot(&self, survey: &Survey, receipt: &Receipt) -> Result<(), Stop> {
        let Some(left_out) = &self.left_out else {
            return Ok(());
        };
        let mut all = self.not_from_this_run(survey, receipt);
        all.retain(|path| left_out.has(path) && self.secret_that_hides(path).is_none());
        let mut in_listings = all.clone();
        in_listings.retain(|path| left_out.is_data(path));
        let unseen = Unseen { all, in_listings };
        if let Some(missed) = self.questions().first_missed(&unseen) {
            return Err(self.missed_outside_snapshot(missed.path, missed.how.phrase()));
        }

        // The gateway does not see the code list or delete files in a folder. So a vacuum is also
        // recognised by its commit, and by the data files that it did delete.
        let Some(path) = unseen.in_listings.first() else {
            return Ok(());
        };
        for item in &self.items {
            if item.is_vacuum {
                return Err(
                    self.missed_outside_snapshot(path, "committed a vacuum without seeing it")
                );
            }
            if item.is_delete() && left_out.is_data(&item.path) {
                return Err(self
                    .missed_outside_snapshot(path, "deleted other data files without seeing it"));
            }
        }
        Ok(())
    }

    fn missed_outside_snapshot(&self, path: &str, phrase: &str) -> Stop {
        let real = self.target.real(path);
        let cause =
            format!("{real} exists outside the table's frozen snapshot, and the code {phrase}");
        let help = "to let the code see every file, as a vacuum needs to, run the command again without --table \
                    (with a lock, freeze again; in a named conversation, start a new one); \
                    to release the run and keep the files that it did not see, use --add";
        false_view(&cause, help)
    }

    /// Fails if another writer has added to a folder in which the code deletes, since the code chose
    /// its deletes from what it saw there. This check does not use the code's questions, so the
    /// second pass may repeat it.
    pub fn check_beside_deletes(&self, survey: &Survey, receipt: &Receipt) -> Result<(), Stop> {
        let folders = self.folders_with(Item::is_delete);
        self.check_nothing_added(&folders, survey, receipt)
    }

    /// Fails if another writer has added an object directly to one of these folders.
    fn check_nothing_added(
        &self,
        folders: &BTreeSet<&str>,
        survey: &Survey,
        receipt: &Receipt,
    ) -> Result<(), Stop> {
        for path in self.added_by_others(survey, receipt) {
            if folders.contains(folder_of(path)) {
                return Err(self.added_conflict(path));
            }
        }
        Ok(())
    }

    /// In an updated place, a blind file means that the code may have taken the place for empty.
    fn check_no_blind_file(&self) -> Result<(), Stop> {
        let Some(item) = self.blind_files().next() else {
            return Ok(());
        };
        let cause = format!(
            "the code wrote {} as a file, in a folder that did not show the objects of its place",
            item.real
        );
        let help = "use s3:// URLs in the code, or update a narrower place, or raise --max-work-size; \
                    to release it anyway, use --add";
        Err(false_view(&cause, help))
    }

    /// Fails if a blind file would join the `existing` files of a data set in an output. Readers take
    /// those files together, and nobody can tell whether the code looked at the folder first.
    fn check_blind_files(&self, existing: &BTreeSet<&str>) -> Result<(), Stop> {
        let by_folder: BTreeMap<&str, &Item> = self
            .blind_data_files()
            .map(|item| (folder_of(&item.path), item))
            .collect();
        for path in existing {
            let Some(item) = by_folder.get(folder_of(path)) else {
                continue;
            };
            let other = self.target.real(path);
            if self.written.contains(path) || !is_of_a_data_set(&other) {
                continue;
            }
            let cause = format!(
                "the file {} would join {other} in one data set, which the code could not see",
                item.real
            );
            return Err(false_view(&cause, WAYS_OUT));
        }
        Ok(())
    }

    /// Fails if the code has emptied a folder that also has a file of secrets. The freeze left that
    /// file out, and on the real folder the code would have deleted it too.
    fn check_emptied_folders(&self, survey: &Survey) -> Result<(), Stop> {
        let deletes = self.items.iter().filter(|item| item.is_delete());
        let deleted: BTreeSet<&str> = deletes.map(|item| item.path.as_str()).collect();
        let mut checked_folders = BTreeSet::new();
        for path in survey.keys() {
            if self.was_frozen(path) {
                continue;
            }
            let Some(secret) = self.secret_that_hides(path) else {
                continue;
            };
            let secret = format!("{}{}", self.root, secret.display());
            let folder = folder_of(&secret);
            let is_unchecked = checked_folders.insert(folder.to_owned());
            if is_unchecked && self.is_emptied(folder, &deleted) {
                let cause = format!(
                    "the code emptied the folder of {}, which it was not shown, since such files often hold secrets",
                    self.target.real(&secret)
                );
                let help = "to let the code see that file, name it with --include; to release the run and keep it, use --add";
                return Err(false_view(&cause, help));
            }
        }
        Ok(())
    }

    /// Whether the code saw objects below this folder, and has deleted all of them.
    fn is_emptied(&self, folder: &str, deleted: &BTreeSet<&str>) -> bool {
        let mut had_objects = false;
        for (path, _) in self.changes.originals.objects.range(folder.to_owned()..) {
            if !path.starts_with(folder) {
                break;
            }
            if !deleted.contains(path.as_str()) {
                return false;
            }
            had_objects = true;
        }
        had_objects
    }

    /// Whether an output already has all of the run's names with the same sizes. `existing.rs`
    /// compares the bytes before anything is sent.
    fn is_a_repeat(&self, survey: &Survey) -> bool {
        self.items.iter().all(|item| {
            let listed_size = survey.get(&item.path).map(|listed| listed.size);
            listed_size == item.size()
        })
    }

    /// The listed objects, without those that an earlier attempt of this release may have sent.
    /// Directory markers hold no data, and are left out too.
    fn not_from_this_run<'s>(&self, survey: &'s Survey, receipt: &Receipt) -> BTreeSet<&'s str> {
        let listed = survey.keys().map(String::as_str);
        let mut paths: BTreeSet<&str> = listed.filter(|path| !path.ends_with('/')).collect();
        for item in &self.items {
            if receipt.progress(item.index) != Progress::Waiting {
                paths.remove(item.path.as_str());
            }
        }
        paths
    }

    /// The objects that other writers have added to an updated place since the freeze. A file of
    /// secrets does not count, since it may have been there all along, nor does a table's dead file.
    fn added_by_others<'s>(&self, survey: &'s Survey, receipt: &Receipt) -> BTreeSet<&'s str> {
        let mut paths = self.not_from_this_run(survey, receipt);
        paths.retain(|path| !self.was_frozen(path));
        paths.retain(|path| self.secret_that_hides(path).is_none());
        if let Some(left_out) = &self.left_out {
            paths.retain(|path| !left_out.has(path));
        }
        paths
    }

    /// The folders that directly hold an item for which `counts` is true.
    fn folders_with(&self, counts: impl Fn(&Item) -> bool) -> BTreeSet<&'a str> {
        let items = self.items.iter().copied().filter(|item| counts(item));
        items.map(|item| folder_of(&item.path)).collect()
    }

    /// A *blind file* is an object that the code wrote as a file, in a folder of the sandbox that did
    /// not show the destination's objects.
    fn blind_files(&self) -> impl Iterator<Item = &'a Item> {
        let items = self.items.iter().copied();
        items.filter(|item| match item.origin {
            Origin::Request => false,
            Origin::File { saw_frozen, .. } => !saw_frozen,
            // An outbox of an old format does not record the origin, so the worse case is assumed.
            Origin::Unknown => true,
        })
    }

    fn blind_data_files(&self) -> impl Iterator<Item = &'a Item> {
        self.blind_files()
            .filter(|item| is_of_a_data_set(&item.real))
    }

    fn questions(&self) -> Questions<'_> {
        Questions {
            changes: self.changes,
            root: &self.root,
            written: &self.written,
            deadline: self.deadline,
        }
    }

    fn was_frozen(&self, path: &str) -> bool {
        self.changes.originals.objects.contains_key(path)
    }

    fn secret_that_hides<'p>(&self, path: &'p str) -> Option<&'p Path> {
        let name = path.strip_prefix(&self.root).unwrap_or(path);
        secret_that_hides(&self.target.to, name)
    }

    fn added_conflict(&self, path: &str) -> Stop {
        Stop::conflict(&self.target.real(path), "added")
    }

    fn missed_in_output(&self, missed: &Missed<'_>) -> Stop {
        let real = self.target.real(missed.path);
        let phrase = missed.how.phrase();
        let cause =
            format!("{real} exists, and the code {phrase}, since an output looks empty to it");
        // `--overwrite` excuses a listing that has missed the code's own name, but never replaces a commit.
        let has_commit = self.items.iter().any(|item| item.commit().is_some());
        if missed.how == How::Listing && self.written.contains(missed.path) && !has_commit {
            let help = format!(
                "{WAYS_OUT}; to replace the names that it wrote and lose their contents, use --overwrite"
            );
            return false_view(&cause, &help);
        }
        false_view(&cause, WAYS_OUT)
    }
}

/// The file or folder of secrets, such as `.env`, because of which the freeze of a local folder leaves
/// out this name. Ask only about a name that was not frozen, since `--include` can let a secret in.
pub fn secret_that_hides<'n>(to: &Destination, name: &'n str) -> Option<&'n Path> {
    let Location::Folder(folder) = &to.location else {
        return None;
    };
    secret_above(folder, name)
}

fn false_view(cause: &str, help: &str) -> Stop {
    Stop {
        reason: Reason::FalseView,
        error: Error::conflict(format!("nothing was sent: {cause}")).help(help),
    }
}
