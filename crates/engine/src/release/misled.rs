//! Whether a destination would have answered the code otherwise than the gateway did. Nothing here sends a request.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::path::Path;
use std::time::Instant;

use s3diode_gateway::{common_prefix, past};
use s3diode_store::{Listing, Origin, Question};
use s3diode_types::{Error, Location};

use super::changes::{Changes, Item};
use super::stop::Stop;
use super::survey::Survey;
use super::target::Target;
use crate::receipt::{Progress, Reason, Receipt};
use crate::table_formats::{is_of_a_data_set, split};
use s3diode_config::{Destination, secret_above};

const WAYS_OUT: &str = "to change what is there, run the command again with --update in the place of --out; for a new \
                        place each time, put {run} in the output; to release beside what is there, use --add";

/// So many questions take no time to speak of, and a busy machine must not make them too many.
const ALWAYS_JUDGED: usize = 1000;

/// For a name in an updated place that was not frozen: the file or folder of secrets for which it was left out.
pub fn was_left_out<'n>(to: &Destination, name: &'n str) -> Option<&'n Path> {
    let Location::Folder(folder) = &to.location else {
        return None;
    };
    secret_above(folder, name)
}

/// One destination, and what the code did there.
pub struct View<'a> {
    changes: &'a Changes,
    target: &'a Target,
    /// The destination's `bucket/key`, as the code sees it.
    root: String,
    items: Vec<&'a Item>,
    written: BTreeSet<&'a str>,
    deadline: Option<Instant>,
}

/// The objects at a destination that the code could not see.
struct Unseen<'a> {
    all: BTreeSet<&'a str>,
    /// Those that make a listing false.
    listed: BTreeSet<&'a str>,
}

impl<'a> View<'a> {
    pub fn new(
        changes: &'a Changes,
        destination: usize,
        target: &'a Target,
        deadline: Option<Instant>,
    ) -> Self {
        let items = changes
            .all()
            .iter()
            .filter(|item| item.destination == destination)
            .collect();
        Self {
            changes,
            target,
            root: target.to.url.path(),
            items,
            written: changes.written(destination),
            deadline,
        }
    }

    /// What the code asked about this destination. Past the deadline, it could have been anything.
    fn asked(&self) -> impl Iterator<Item = &'a Question> {
        let is_late =
            |index| index >= ALWAYS_JUDGED && self.deadline.is_some_and(|end| Instant::now() > end);
        let all = self.changes.asked().enumerate();
        let in_time = all.map(move |(index, question)| {
            if is_late(index) {
                &Question::Everything
            } else {
                question
            }
        });
        in_time.filter(|question| self.concerns(question))
    }

    pub fn check_output(&self, survey: &Survey, receipt: &Receipt) -> Result<(), Stop> {
        let all = self.not_from_this_run(survey, receipt);
        // The release makes each of these the code's own object, or finds that it is already.
        let is_excused = self.target.to.overwrite || self.is_a_repeat(survey);
        let listed = all
            .iter()
            .copied()
            .filter(|path| !(is_excused && self.written.contains(path)))
            .collect();
        let unseen = Unseen { all, listed };
        if let Some((verb, path)) = self.contradiction(&unseen) {
            let real = self.target.real(path);
            let mut stop = false_view(format!(
                "{real} exists, and the code {verb}, since an output looks empty to it"
            ));
            let has_commit = self.items.iter().any(|item| item.commit().is_some());
            if verb == LISTED && self.written.contains(path) && !has_commit {
                stop.error = stop.error.help(format!(
                    "{WAYS_OUT}; to replace the names that it wrote and lose their contents, use --overwrite"
                ));
            }
            return Err(stop);
        }
        self.check_blind_files(unseen.all.iter().copied())
    }

    /// Only the folders that the run changes count, so that writers of different partitions do not collide.
    pub fn check_update(&self, survey: &Survey, receipt: &Receipt) -> Result<(), Stop> {
        if let Some(item) = self.blind_files().next() {
            let cause = format!(
                "the code wrote {} as a file, in a folder that did not show the objects of its place",
                item.real
            );
            let help = "use s3:// URLs in the code, or update a narrower place, or raise --max-work-size; \
                        to release it anyway, use --add";
            return Err(Stop {
                reason: Reason::FalseView,
                error: false_view(cause).error.help(help),
            });
        }
        self.check_emptied_folders(survey)?;
        let all = self.added_by_others(survey, receipt);
        let touched = BTreeSet::from_iter(self.items.iter().map(|item| split(&item.path).0));
        let listed = all
            .iter()
            .copied()
            .filter(|path| touched.contains(split(path).0))
            .collect();
        if let Some((_, path)) = self.contradiction(&Unseen { all, listed }) {
            return Err(Stop::conflict(&self.target.real(path), "added"));
        }
        // A look at a folder of files cannot be seen, so this counts as one.
        self.check_beside(survey, receipt, |item| {
            item.origin != Origin::Request && is_of_a_data_set(&item.real)
        })?;
        self.check_beside_deletes(survey, receipt)
    }

    /// Code that deletes in a folder has chosen from what it saw there. This goes by the approved names alone.
    pub fn check_beside_deletes(&self, survey: &Survey, receipt: &Receipt) -> Result<(), Stop> {
        self.check_beside(survey, receipt, |item| item.output.is_none())
    }

    /// No other writer may have added an object to the folder of an item that `counts`.
    fn check_beside(
        &self,
        survey: &Survey,
        receipt: &Receipt,
        counts: impl Fn(&Item) -> bool,
    ) -> Result<(), Stop> {
        let folders = BTreeSet::from_iter(
            self.items
                .iter()
                .filter(|item| counts(item))
                .map(|item| split(&item.path).0),
        );
        match self
            .added_by_others(survey, receipt)
            .iter()
            .find(|path| folders.contains(split(path).0))
        {
            Some(path) => Err(Stop::conflict(&self.target.real(path), "added")),
            None => Ok(()),
        }
    }

    fn added_by_others<'s>(&self, survey: &'s Survey, receipt: &Receipt) -> BTreeSet<&'s str> {
        let mut paths = self.not_from_this_run(survey, receipt);
        paths.retain(|path| !self.changes.baseline.objects.contains_key(*path));
        paths.retain(|path| was_left_out(&self.target.to, self.name_of(path)).is_none());
        paths
    }

    /// Code that deletes all that it sees in a folder would have deleted what the freeze left out too.
    fn check_emptied_folders(&self, survey: &Survey) -> Result<(), Stop> {
        let frozen = &self.changes.baseline.objects;
        let deletes = self.items.iter().filter(|item| item.output.is_none());
        let deleted = BTreeSet::from_iter(deletes.map(|item| item.path.as_str()));
        let mut checked = BTreeSet::new();
        for path in survey.keys().filter(|path| !frozen.contains_key(*path)) {
            let Some(secret) = was_left_out(&self.target.to, self.name_of(path)) else {
                continue;
            };
            let secret = format!("{}{}", self.root, secret.display());
            let folder = split(&secret).0.to_owned();
            if !checked.insert(folder.clone()) {
                continue;
            }
            let seen = frozen
                .range(folder.clone()..)
                .map(|(path, _)| path.as_str());
            let mut seen = seen.take_while(|path| path.starts_with(&folder)).peekable();
            if seen.peek().is_some() && seen.all(|path| deleted.contains(path)) {
                let cause = format!(
                    "the code emptied the folder of {}, which it was not shown, since such files often hold secrets",
                    self.target.real(&secret)
                );
                let help = "to let the code see that file, name it with --include; to release the run and keep it, use --add";
                return Err(Stop {
                    reason: Reason::FalseView,
                    error: false_view(cause).error.help(help),
                });
            }
        }
        Ok(())
    }

    fn name_of<'p>(&self, path: &'p str) -> &'p str {
        path.strip_prefix(&self.root).unwrap_or(path)
    }

    /// The destination could hold anything, so any look at it may have been misled.
    pub fn check_unlisted(&self, cause: &Error) -> Result<(), Stop> {
        let has_asked = self.asked().next().is_some();
        if !has_asked && !self.blind_files().any(|item| is_of_a_data_set(&item.real)) {
            return Ok(());
        }
        let location = &self.target.to.location;
        let message = format!(
            "the code's result may depend on what {location} holds, and the host cannot list that, so nothing was sent: {}",
            cause.message
        );
        let help = cause.help.as_ref().map_or(WAYS_OUT.to_owned(), |first| {
            format!("{first}; or {WAYS_OUT}")
        });
        Err(Stop {
            reason: Reason::FalseView,
            error: Error::conflict(message).help(help),
        })
    }

    /// Without directory markers, which hold no data.
    fn not_from_this_run<'s>(&self, survey: &'s Survey, receipt: &Receipt) -> BTreeSet<&'s str> {
        let mut paths = BTreeSet::from_iter(
            survey
                .keys()
                .map(String::as_str)
                .filter(|path| !path.ends_with('/')),
        );
        for item in &self.items {
            if receipt.progress(item.index) != Progress::Waiting {
                paths.remove(item.path.as_str());
            }
        }
        paths
    }

    /// By names and sizes. The bytes are compared before anything is sent.
    fn is_a_repeat(&self, survey: &Survey) -> bool {
        let is_there = |item: &&Item| {
            survey.get(&item.path).map(|found| found.size)
                == item.output.as_ref().map(|one| one.bytes)
        };
        self.items.iter().all(is_there)
    }

    /// What the code did, and the object that would have changed the answer.
    fn contradiction<'s>(&self, unseen: &Unseen<'s>) -> Option<(&'static str, &'s str)> {
        if unseen.all.is_empty() {
            return None;
        }
        for question in self.asked() {
            let found = match question {
                Question::Lookup(path) => unseen.all.get(path.as_str()).map(|path| (LOOKED, *path)),
                // The code has put its own object there since.
                Question::Delete(path) if self.written.contains(path.as_str()) => None,
                Question::Delete(path) => {
                    unseen.all.get(path.as_str()).map(|path| (DELETED, *path))
                }
                Question::List(listing) => unseen.missing_from(listing),
                Question::Folder(prefix, _) => unseen
                    .first_listed(prefix)
                    .filter(|path| path.starts_with(prefix))
                    .map(|path| (LISTED, path)),
                Question::Everything => unseen.all.first().map(|path| (TOO_MANY, *path)),
            };
            if found.is_some() {
                return found;
            }
        }
        None
    }

    /// A listing of a folder above, which shows the destination as one entry at most, is not a look into it.
    /// Clients send those on their way to an ordinary write.
    fn concerns(&self, question: &Question) -> bool {
        let holds = |path: &str| {
            path == self.root || (self.root.ends_with('/') && path.starts_with(&self.root))
        };
        let (parent, _) = split(self.root.trim_end_matches('/'));
        let shows = |prefix: &str, delimiter: &str| {
            let names_it = prefix.len() > parent.len();
            holds(prefix)
                || (self.root.starts_with(prefix)
                    && (names_it || common_prefix(&self.root, prefix, delimiter).is_none()))
        };
        match question {
            Question::Lookup(path) | Question::Delete(path) => holds(path),
            Question::List(listing) => shows(&listing.prefix, &listing.delimiter),
            Question::Folder(prefix, _) => shows(prefix, "/"),
            Question::Everything => true,
        }
    }

    /// Files from a folder that did not show the destination's objects.
    fn blind_files(&self) -> impl Iterator<Item = &'a Item> {
        self.items.iter().copied().filter(|item| {
            matches!(
                item.origin,
                Origin::Unknown
                    | Origin::File {
                        saw_frozen: false,
                        ..
                    }
            )
        })
    }

    /// A data set's file that would join others in its folder counts as a look at that folder.
    fn check_blind_files<'s>(&self, existing: impl Iterator<Item = &'s str>) -> Result<(), Stop> {
        let data_files = self
            .blind_files()
            .filter(|item| is_of_a_data_set(&item.real));
        let by_folder = BTreeMap::from_iter(data_files.map(|item| (split(&item.path).0, item)));
        for path in existing {
            let Some(item) = by_folder.get(split(path).0) else {
                continue;
            };
            let other = self.target.real(path);
            if self.written.contains(path) || !is_of_a_data_set(&other) {
                continue;
            }
            return Err(false_view(format!(
                "the file {} would join {other} in one data set, which the code could not see",
                item.real
            )));
        }
        Ok(())
    }
}

const LOOKED: &str = "looked for it in vain";
const DELETED: &str = "deleted it to no effect";
const LISTED: &str = "did not get it in a listing";
const TOO_MANY: &str = "may have missed it among more requests than can be checked";

impl<'a> Unseen<'a> {
    fn first_listed(&self, from: &str) -> Option<&'a str> {
        self.listed
            .range::<str, _>((Bound::Included(from), Bound::Unbounded))
            .next()
            .copied()
    }

    /// The first object that would have added an entry to this page.
    fn missing_from(&self, listing: &Listing) -> Option<(&'static str, &'a str)> {
        // This is how some clients look for one object.
        if let Some(path) = self
            .all
            .get(listing.prefix.as_str())
            .filter(|path| **path > listing.after.as_str())
        {
            return Some((LOOKED, path));
        }
        let mut from = listing.prefix.clone().max(listing.after.clone());
        loop {
            let path = self
                .first_listed(&from)
                .filter(|path| path.starts_with(&listing.prefix))?;
            let folder = common_prefix(path, &listing.prefix, &listing.delimiter);
            let entry = folder.unwrap_or(path);
            if listing.until.as_deref().is_some_and(|until| entry > until) {
                return None;
            }
            let was_shown = listing
                .folders
                .binary_search_by(|shown| shown.as_str().cmp(entry))
                .is_ok();
            if entry > listing.after.as_str() && !was_shown {
                return Some((LISTED, path));
            }
            from = folder.map_or_else(|| format!("{path}\0"), past);
        }
    }
}

fn false_view(cause: String) -> Stop {
    Stop {
        reason: Reason::FalseView,
        error: Error::conflict(format!("nothing was sent: {cause}")).help(WAYS_OUT),
    }
}
