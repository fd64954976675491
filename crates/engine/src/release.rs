//! Releasing: check a sealed outbox locally, and only then upload it.

use std::sync::Arc;

use futures_util::{StreamExt, stream};
use s3diode_types::text::count;
use s3diode_types::{Context, Error, Result, RunId};
use s3diode_upstream::{CancellationToken, Contents, Existing, Remote, Upload, interrupted, occupied};

use crate::check::Checker;
use crate::observer::{During, Metered, Observer, Stage};
use crate::plan::Destination;
use crate::receipt::{Output, Reason, Receipt, State, Violation};
use crate::{Engine, Held, Run};

const REQUESTS_AT_ONCE: usize = 128;
/// Up to this many objects appear one after another, in the order of their names.
const ONE_BY_ONE_UP_TO: usize = 16;
/// Of those, so many may be sending their parts.
const EARLY_AT_ONCE: usize = 3;

/// What a reviewer can choose about a release. No choice gets past the rules.
#[derive(Clone, Debug, Default)]
pub struct Release {
    pub overwrite: bool,
    /// The indices in the receipt of the part to release, from [`Receipt::matching`].
    pub only: Option<Vec<usize>>,
}

/// Objects that may leave. Only [`Approved::new`] makes one, and every upload comes from one.
struct Approved {
    held: Held,
    /// In the order in which they leave.
    items: Vec<Item>,
}

struct Item {
    /// In the outbox and in the receipt.
    index: usize,
    output: Output,
    destination: usize,
    name: String,
}

impl Approved {
    fn new(run: &Run, only: Option<&[usize]>) -> Result<Self> {
        let Receipt { record, outputs } = &run.receipt;
        let checker = Checker::new(&record.destinations)?;
        let is_chosen = |index: &usize| only.is_none_or(|only| only.binary_search(index).is_ok());
        let violations = run.receipt.violations(&checker, only);
        if let Some(first) = violations.first() {
            let (refused, url, why) = (count(violations.len(), "object"), &first.url, &first.message);
            return Err(Error::new(format!(
                "the rules refuse {refused}, so nothing was sent; the first is {url}: {why}"
            ))
            .help("release a part that keeps to the rules with --only GLOB, or discard the run"));
        }
        let item = |index: usize| {
            let route = checker.route(&outputs[index].url)?;
            Some(Item {
                index,
                output: outputs[index].clone(),
                destination: route.destination,
                name: route.name.to_owned(),
            })
        };
        let mut items = Vec::from_iter((0..outputs.len()).filter(is_chosen).filter_map(item));
        items.sort_by_key(Item::phase);
        Ok(Self { held: Held::open(run.lock.dir(), outputs)?, items })
    }
}

impl Item {
    /// Readers take a commit marker to mean that all else is there, so it waits until that is so.
    fn phase(&self) -> u8 {
        let mut parts = self.output.url.key.rsplit('/');
        match parts.next() {
            Some("_SUCCESS") => 2,
            _ => parts.any(|part| part == "_delta_log").into(),
        }
    }
}

impl Receipt {
    /// What has left before counts against the rules too.
    fn violations(&self, checker: &Checker<'_>, only: Option<&[usize]>) -> Vec<Violation> {
        let is_chosen = |index: &usize| only.is_none_or(|only| only.binary_search(index).is_ok());
        let together =
            self.outputs.iter().enumerate().filter(|(index, output)| output.released || is_chosen(index));
        checker.violations(together.map(|(_, output)| output))
    }

    /// Whether the rules would let this part leave.
    pub fn is_allowed(&self, only: Option<&[usize]>) -> bool {
        Checker::new(&self.record.destinations)
            .is_ok_and(|checker| self.violations(&checker, only).is_empty())
    }

    /// The outputs whose name below their output, or whose URL, matches one of the globs.
    pub fn matching(&self, globs: &[String]) -> Result<Vec<usize>> {
        let (checker, mut found) = (Checker::new(&self.record.destinations)?, Vec::new());
        for pattern in globs {
            let (glob, before) = (s3diode_rules::glob(pattern)?.compile_matcher(), found.len());
            found.extend((0..self.outputs.len()).filter(|index| {
                let url = &self.outputs[*index].url;
                let name = if pattern.starts_with("s3://") {
                    Some(url.to_string())
                } else {
                    checker.route(url).map(|to| to.rule_name.into())
                };
                name.is_some_and(|name| glob.is_match(name))
            }));
            if found.len() == before {
                return Err(Error::new(format!("no output of run {} matches {pattern}", self.record.run))
                    .help("a glob is matched against the name below the output, and only ** crosses a /"));
            }
        }
        found.sort_unstable();
        Ok(found)
    }
}

impl Engine {
    /// Uploads a held run, or a part. It stays held until all of it has left, and it is safe to repeat.
    pub async fn release(
        &self,
        run: &mut Run,
        release: &Release,
        observer: &Arc<dyn Observer>,
        stop: &CancellationToken,
    ) -> Result<()> {
        let (id, reason) = (&run.receipt.record.run, run.receipt.record.reason);
        match run.receipt.record.state {
            State::Released => return run.lock.remove_outbox(),
            State::Held => {}
            other => {
                let cause = format!("run {id} is {}, and only a held run can be released", other.as_str());
                return Err(Error::new(cause).help("run the command again"));
            }
        }
        let approved = Approved::new(run, release.only.as_deref())?;
        let uploaded = self.upload(run, approved, release.overwrite, observer, stop).await;
        let is_complete = run.receipt.outputs.iter().all(|output| output.released);
        let record = &mut run.receipt.record;
        match &uploaded {
            Ok(()) if is_complete => record.enter(State::Released, None, None),
            Ok(()) => record.enter(State::Held, reason, None),
            Err(error) => {
                let reason = if stop.is_cancelled() { Reason::Interrupted } else { Reason::ReleaseFailed };
                record.enter(State::Held, Some(reason), Some(error.clone()));
                // Someone will now look at the run. The failure above is the one to report.
                let _ = run.examine();
            }
        }
        let saved = run.save();
        uploaded.and(saved)?;
        if is_complete { run.lock.remove_outbox() } else { Ok(()) }
    }

    async fn upload(
        &self,
        run: &mut Run,
        approved: Approved,
        overwrite: bool,
        observer: &Arc<dyn Observer>,
        stop: &CancellationToken,
    ) -> Result<()> {
        if approved.items.is_empty() {
            return Ok(());
        }
        let (record, mut targets) = (&mut run.receipt.record, Vec::new());
        for to in &mut record.destinations {
            match (&to.endpoint, self.endpoint_for(to).await) {
                (Some(then), None) => {
                    return Err(Error::new(format!(
                        "{} was on {then}, and would now be on AWS",
                        to.location
                    ))
                    .help(format!("set AWS_ENDPOINT_URL={then}")));
                }
                (then, Some(now)) if then.as_ref() != Some(&now) => {
                    observer.notice(&format!(
                        "{} was on {}, and now goes to {now}",
                        to.location,
                        then.as_deref().unwrap_or("AWS")
                    ));
                    to.endpoint = Some(now);
                }
                _ => {}
            }
            let remote = self.upstream.open(&to.location, &to.access).await;
            targets.push((remote, Destination { overwrite: overwrite || to.overwrite, ..to.clone() }));
        }
        record.enter(State::Releasing, None, None);
        let transfer =
            Transfer { run: record.run.clone(), approved, targets, observer, stop: stop.child_token() };
        run.save_record()?;
        let (mark, outputs) = (run.marker()?, &mut run.receipt.outputs);
        let mut arrived = |index: usize| {
            outputs[index].released = true;
            mark(index)
        };
        let pending = transfer.compare(&mut arrived).await?;
        transfer.upload(&pending, &mut arrived).await
    }

    pub(crate) async fn endpoint_for(&self, to: &Destination) -> Option<String> {
        if to.is_folder() { None } else { self.upstream.endpoint(&to.access).await }
    }
}

struct Transfer<'a> {
    run: RunId,
    approved: Approved,
    targets: Vec<(Remote, Destination)>,
    observer: &'a Arc<dyn Observer>,
    stop: CancellationToken,
}

impl Transfer<'_> {
    /// Finds every conflict before anything is written, also on a server that ignores
    /// `If-None-Match`, and gives what has yet to be uploaded.
    async fn compare(&self, arrived: &mut impl FnMut(usize) -> Result<()>) -> Result<Vec<&Item>> {
        let items = &self.approved.items;
        let _during = During::new(&**self.observer, Stage::Comparing, items.len() as u64, 0);
        let free = self.stop.run_until_cancelled(self.free_destinations()).await.ok_or_else(interrupted)?;
        let look = async |item: &Item| match &self.targets[item.destination] {
            _ if free[item.destination] => Ok(Existing::Absent),
            // Comparing would cost a download, to save an upload at best.
            (_, to) if to.overwrite && !to.is_folder() => Ok(Existing::Unknown),
            (remote, _) => remote.compare(&item.name, item.output.bytes, item.output.sha256).await,
        };
        let at_once = if items.len() <= ONE_BY_ONE_UP_TO { 1 } else { REQUESTS_AT_ONCE };
        let mut answers = stream::iter(items).map(look).buffered(at_once).zip(stream::iter(items));
        let mut pending = Vec::new();
        while let Some((found, item)) =
            self.stop.run_until_cancelled(answers.next()).await.ok_or_else(interrupted)?
        {
            match found.context(|| self.cannot(item))? {
                Existing::Same => arrived(item.index)?,
                Existing::Different if !self.targets[item.destination].1.overwrite => {
                    return Err(occupied().within(self.cannot(item)));
                }
                Existing::Different | Existing::Absent | Existing::Unknown => pending.push(item),
            }
            self.observer.advance(1, 0);
        }
        Ok(pending)
    }

    /// One listing saves a request for each of many objects, where they go to a new prefix.
    async fn free_destinations(&self) -> Vec<bool> {
        let mut names = vec![Vec::new(); self.targets.len()];
        for item in &self.approved.items {
            names[item.destination].push(item.name.as_str());
        }
        let mut free = Vec::new();
        for ((remote, to), names) in self.targets.iter().zip(names) {
            free.push(names.len() > ONE_BY_ONE_UP_TO && !to.overwrite && remote.is_free_of(&names).await);
        }
        free
    }

    /// After a failure no upload starts, and those under way are cut. One may still arrive, which a repeat finds.
    async fn upload(&self, pending: &[&Item], arrived: &mut impl FnMut(usize) -> Result<()>) -> Result<()> {
        let bytes = pending.iter().map(|item| item.output.bytes).sum();
        let _during = During::new(&**self.observer, Stage::Releasing, pending.len() as u64, bytes);
        let (data, markers) = pending.split_at(pending.partition_point(|item| item.phase() == 0));
        let mut outcome = Ok(());
        for (items, is_in_order) in [(data, data.len() <= ONE_BY_ONE_UP_TO), (markers, true)] {
            let mut next_turn = CancellationToken::new();
            next_turn.cancel();
            let uploads = stream::iter(items).map(|item| {
                let turn = if is_in_order { std::mem::take(&mut next_turn) } else { next_turn.clone() };
                let next_turn = next_turn.clone();
                async move { (item.index, self.upload_one(item, turn).await, next_turn) }
            });
            let mut uploads =
                uploads.buffer_unordered(if is_in_order { EARLY_AT_ONCE } else { REQUESTS_AT_ONCE });
            while let Some((index, uploaded, next_turn)) = uploads.next().await {
                outcome = outcome.and(uploaded.and_then(|()| arrived(index)));
                match outcome {
                    Ok(()) => {
                        self.observer.advance(1, 0);
                        next_turn.cancel();
                    }
                    Err(_) => self.stop.cancel(),
                }
            }
        }
        outcome
    }

    async fn upload_one(&self, item: &Item, turn: CancellationToken) -> Result<()> {
        if self.stop.is_cancelled() {
            return Err(interrupted().within(self.cannot(item)));
        }
        let (remote, Destination { overwrite, .. }) = &self.targets[item.destination];
        let reader = Metered {
            inner: self.approved.held.read_unverified(item.index, &item.output)?,
            observer: self.observer.clone(),
        };
        // This checks the hash on the way, before the last bytes are sent.
        let contents = Contents::new(reader, item.output.bytes, item.output.sha256);
        let upload = Upload {
            run: self.run.clone(),
            name: item.name.to_owned(),
            contents,
            overwrite: *overwrite,
            turn,
        };
        remote.upload(upload, &self.stop).await.context(|| self.cannot(item))
    }

    fn cannot(&self, item: &Item) -> String {
        format!("cannot release {}", self.targets[item.destination].1.location.describe(&item.name))
    }
}
