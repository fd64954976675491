//! Releasing: check a sealed outbox locally, and only then upload it.

use std::sync::Arc;

use futures_util::{StreamExt, stream};
use s3diode_gateway::unsafe_name;
use s3diode_store::{Sealed, SealedObject};
use s3diode_types::text::count;
use s3diode_types::{Context, Error, Location, MAX_KEY_BYTES, Result, RunId};
use s3diode_upstream::{CancellationToken, Contents, Existing, Remote, Upload, interrupted, occupied};

use crate::observer::{During, Metered, Observer, Stage};
use crate::plan::Destination;
use crate::receipt::{Reason, Receipt, Record, State, Violation};
use crate::{Engine, Run};

const REQUESTS_AT_ONCE: usize = 32;
/// Up to this many objects go one after another, so that they also arrive in the order of their names.
const ONE_BY_ONE_UP_TO: usize = 16;

/// An outbox that may leave. Only [`Approved::new`] makes one, and every upload comes from one.
struct Approved<'a> {
    sealed: &'a Sealed,
    /// In the order in which they leave.
    items: Vec<Item<'a>>,
}

struct Item<'a> {
    /// In the outbox and in the receipt.
    index: usize,
    object: &'a SealedObject,
    destination: usize,
    name: &'a str,
}

impl<'a> Approved<'a> {
    /// The gateway has refused most of this already, but a held outbox is a file that could have changed.
    fn new(sealed: &'a Sealed, record: &Record) -> Result<Self, Vec<Violation>> {
        let (mut items, mut violations) = (Vec::new(), Vec::new());
        for (index, object) in sealed.objects().iter().enumerate() {
            let found = record.destination_of(&object.url).ok_or("it is in none of the outputs");
            match found.and_then(|(at, name)| check_name(&record.destinations[at], name).map(|()| (at, name)))
            {
                Ok((destination, name)) => items.push(Item { index, object, destination, name }),
                Err(why) => violations.push(Violation { url: object.url.clone(), message: why.to_owned() }),
            }
        }
        items.sort_by_key(Item::phase);
        if violations.is_empty() { Ok(Self { sealed, items }) } else { Err(violations) }
    }
}

fn check_name(destination: &Destination, name: &str) -> Result<(), &'static str> {
    match &destination.location {
        Location::S3(url) if url.key.len() + name.len() > MAX_KEY_BYTES => {
            Err("its key at the destination would be over 1024 bytes")
        }
        _ if !destination.url.is_prefix() => Ok(()),
        _ => unsafe_name(name, destination.is_folder()).map_or(Ok(()), Err),
    }
}

impl Item<'_> {
    /// Readers take a commit marker to mean that all else is there, so it waits until that is so.
    fn phase(&self) -> u8 {
        let mut parts = self.object.url.key.rsplit('/');
        match parts.next() {
            Some("_SUCCESS") => 2,
            _ => parts.any(|part| part == "_delta_log").into(),
        }
    }
}

impl Engine {
    /// Uploads a held run. If that fails the run is held again, and it is safe to repeat.
    pub async fn release(
        &self,
        run: &mut Run,
        overwrite: bool,
        observer: &Arc<dyn Observer>,
        stop: &CancellationToken,
    ) -> Result<()> {
        let id = run.receipt.record.run.clone();
        match run.receipt.record.state {
            State::Released => return run.lock.remove_outbox(),
            State::Held => {}
            other => {
                return Err(Error::new(format!(
                    "run {id} is {}, and only a held run can be released",
                    other.as_str()
                ))
                .help("run the command again"));
            }
        }
        let uploaded = self.check_and_upload(run, overwrite, observer, stop).await;
        let record = &mut run.receipt.record;
        match &uploaded {
            Ok(()) => record.enter(State::Released, None, None),
            Err(error) => {
                let failed = if stop.is_cancelled() { Reason::Interrupted } else { Reason::ReleaseFailed };
                let reason = if record.violations.is_empty() { failed } else { Reason::Refused };
                record.enter(State::Held, Some(reason), Some(error.clone()));
            }
        }
        let saved = run.save();
        uploaded.and(saved)?;
        run.lock.remove_outbox()
    }

    async fn check_and_upload(
        &self,
        run: &mut Run,
        overwrite: bool,
        observer: &Arc<dyn Observer>,
        stop: &CancellationToken,
    ) -> Result<()> {
        let Receipt { record, outputs } = &mut run.receipt;
        if outputs.is_empty() {
            return Ok(());
        }
        let is_as_listed = |sealed: &Sealed| {
            let listed = outputs.iter().map(|output| (&output.url, output.sha256));
            sealed.objects().iter().map(|object| (&object.url, object.sha256)).eq(listed)
        };
        let sealed = Sealed::open(&run.lock.dir().outbox())?.filter(is_as_listed).ok_or_else(|| {
            Error::new("the held outbox is not the one in the run's receipt")
                .help("discard this run and run the command again")
        })?;
        let approved = Approved::new(&sealed, record).map_err(|violations| {
            let refused = count(violations.len(), "object");
            record.violations = violations;
            Error::new(format!("the release is refused because of {refused}, and nothing was sent"))
                .help("change the code and run it again")
        })?;
        match (&record.endpoint, self.endpoint_for(&record.destinations).await) {
            (Some(then), None) => {
                return Err(Error::new(format!("the run was meant for {then}, and would now go to AWS"))
                    .help(format!("set AWS_ENDPOINT_URL={then}")));
            }
            (then, Some(now)) if then.as_ref() != Some(&now) => {
                observer.notice(&format!(
                    "the run was meant for {}, and goes to {now}",
                    then.as_deref().unwrap_or("AWS")
                ));
                record.endpoint = Some(now);
            }
            _ => {}
        }

        let mut targets = Vec::new();
        for destination in &record.destinations {
            let remote = self.upstream.open(&destination.location).await;
            targets.push((
                remote,
                Destination { overwrite: overwrite || destination.overwrite, ..destination.clone() },
            ));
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

    /// The server that stands in for AWS, if there is one and any of these outputs is a bucket.
    pub(crate) async fn endpoint_for(&self, destinations: &[Destination]) -> Option<String> {
        if destinations.iter().all(Destination::is_folder) { None } else { self.upstream.endpoint().await }
    }
}

struct Transfer<'a> {
    run: RunId,
    approved: Approved<'a>,
    targets: Vec<(Remote, Destination)>,
    observer: &'a Arc<dyn Observer>,
    stop: CancellationToken,
}

impl Transfer<'_> {
    /// Finds every conflict before anything is written, also on a server that ignores
    /// `If-None-Match`, and gives what has yet to be uploaded.
    async fn compare(&self, arrived: &mut impl FnMut(usize) -> Result<()>) -> Result<Vec<&Item<'_>>> {
        let items = &self.approved.items;
        let _during = During::new(&**self.observer, Stage::Comparing, items.len() as u64, 0);
        let look = async |item: &Item<'_>| match &self.targets[item.destination] {
            // Comparing would cost a download, to save an upload at best.
            (_, to) if to.overwrite && !to.is_folder() => Ok(Existing::Unknown),
            (remote, _) => remote.compare(item.name, item.object.size, item.object.sha256).await,
        };
        let mut answers =
            stream::iter(items).map(look).buffered(at_once(items.len())).zip(stream::iter(items));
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

    /// After a failure no upload starts, and those under way are awaited so that the receipt is true.
    async fn upload(
        &self,
        pending: &[&Item<'_>],
        arrived: &mut impl FnMut(usize) -> Result<()>,
    ) -> Result<()> {
        let bytes = pending.iter().map(|item| item.object.size).sum();
        let _during = During::new(&**self.observer, Stage::Releasing, pending.len() as u64, bytes);
        let (data, markers) = pending.split_at(pending.partition_point(|item| item.phase() == 0));
        let mut outcome = Ok(());
        for (items, width) in [(data, at_once(data.len())), (markers, 1)] {
            let uploads = stream::iter(items).map(async |item| (item.index, self.upload_one(item).await));
            let mut uploads = uploads.buffer_unordered(width);
            while let Some((index, uploaded)) = uploads.next().await {
                outcome = outcome.and(uploaded.and_then(|()| arrived(index)));
                match outcome {
                    Ok(()) => self.observer.advance(1, 0),
                    Err(_) => self.stop.cancel(),
                }
            }
        }
        outcome
    }

    async fn upload_one(&self, item: &Item<'_>) -> Result<()> {
        if self.stop.is_cancelled() {
            return Err(interrupted().within(self.cannot(item)));
        }
        let (remote, Destination { overwrite, .. }) = &self.targets[item.destination];
        let reader =
            Metered { inner: self.approved.sealed.read(item.object), observer: self.observer.clone() };
        let contents = Contents::new(reader, item.object.size, item.object.sha256);
        let upload =
            Upload { run: self.run.clone(), name: item.name.to_owned(), contents, overwrite: *overwrite };
        remote.upload(upload, &self.stop).await.context(|| self.cannot(item))
    }

    fn cannot(&self, item: &Item<'_>) -> String {
        format!("cannot release {}", self.targets[item.destination].1.location.describe(item.name))
    }
}

fn at_once(objects: usize) -> usize {
    if objects <= ONE_BY_ONE_UP_TO { 1 } else { REQUESTS_AT_ONCE }
}
