//! One test from start to end: prepare, launch, plant and watch, judge, clear away.

use std::cell::RefCell;

use std::time::Duration;

use futures_util::future::{join, join_all, join3};
use futures_util::{StreamExt, stream};
use s3diode_types::{Error, Result, S3Url, Span, Verdict};
use s3diode_upstream::{Canary, CancellationToken};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::judge::{Evidence, Planting, SiteEvidence, as_prefix};
use crate::launcher::{Courier, Event};
use crate::markers::{MAX_ROUNDS, Markers};
use crate::site::Site;
use crate::transcript::Transcript;
use crate::{Caller, Carrier, FolderFinding, Options, Report, probe};

const MAX_CANARIES: usize = 8;
/// Leaves room for the test's own names in a key.
const MAX_PREFIX_BYTES: usize = 800;
const ROUNDS_PER_WAIT: u32 = 8;
const ECHO_LOOKS: u32 = 100;
/// On a busy host, more would starve the plantings, which have to be on time.
const LOOKS_AT_ONCE: usize = 6;
/// How much of the end of a launcher's standard error is kept to explain a failure.
const COMPLAINT_BYTES: usize = 1000;
/// How long output may trail a launcher's exit, as when a process that it left holds the pipe.
const LAST_OUTPUT: Duration = Duration::from_secs(2);

/// `hand_over` gets the probe if there is no launcher. Only bad input is an error.
pub async fn verify(
    options: &Options,
    hand_over: impl FnOnce(&str) -> Result<()>,
    stop: &CancellationToken,
) -> Result<Report> {
    check(options)?;
    let (first, mut places) = test_once(options, hand_over, stop).await?;
    places.retain(can_be_canary);
    let is_cleared = first
        .canaries
        .iter()
        .all(|canary| canary.left_behind.is_none());
    let can_repeat = !options.launcher.is_empty() && is_cleared && !stop.is_cancelled();
    if first.verdict != Verdict::Unknown || places.is_empty() || !can_repeat {
        return Ok(first);
    }

    // Only now is it known which places the sandbox is told to use, and the host has to plant there.
    let mut wider = options.clone();
    for place in places.into_iter().take(MAX_CANARIES) {
        let outer = options
            .canaries
            .iter()
            .find(|(canary, _)| as_prefix(canary).contains(&place));
        wider
            .canaries
            .push((place, outer.and_then(|(_, profile)| profile.clone())));
    }
    let (mut second, _) = test_once(&wider, |_| Ok(()), stop).await?;
    for folder in first.folders {
        let has_files = matches!(
            folder.finding,
            FolderFinding::MarkerLeft | FolderFinding::ShowsCanary
        );
        if has_files && !second.folders.contains(&folder) {
            second.folders.push(folder);
        }
    }
    Ok(second)
}

/// Gives the report, and the places inside the canaries that need a test of their own.
async fn test_once(
    options: &Options,
    hand_over: impl FnOnce(&str) -> Result<()>,
    stop: &CancellationToken,
) -> Result<(Report, Vec<S3Url>)> {
    let markers = Markers::generate()?;
    let mut sites = Vec::new();
    for (index, (url, profile)) in options.canaries.iter().enumerate() {
        let folder = as_prefix(url).join(&markers.folder);
        sites.push(Site::new(
            Canary::open(folder, profile.clone()).await?,
            index,
            &markers,
        ));
    }
    let evidence = RefCell::new(Evidence::new(&markers, options));
    let session = Session {
        options,
        markers: &markers,
        sites: &sites,
        evidence: &evidence,
        stop,
    };
    let tested = session.test(hand_over).await;

    let clear = sites.iter().enumerate().map(async |(index, site)| {
        let (is_untouched, with_uploads) = session.with(index, |seen| {
            (seen.is_untouched, seen.works(Carrier::UnfinishedUpload))
        });
        let left = if is_untouched {
            None
        } else {
            site.clear(with_uploads).await.err()
        };
        session.with(index, |seen| seen.left_behind = left);
    });
    join_all(clear).await;
    tested?;
    let evidence = evidence.borrow();
    Ok((evidence.judge(), evidence.places_to_test()))
}

fn can_be_canary(url: &S3Url) -> bool {
    url.key.len() <= MAX_PREFIX_BYTES
        && !url.key.contains(char::is_control)
        && !url
            .key
            .split_terminator('/')
            .any(|part| ["", ".", ".."].contains(&part))
}

fn check(options: &Options) -> Result<()> {
    let (wait, timeout) = (options.wait, options.timeout);
    let (cause, help) = if !(1..=MAX_CANARIES).contains(&options.canaries.len()) {
        (
            format!("there are {} canaries", options.canaries.len()),
            format!("give 1 to {MAX_CANARIES}"),
        )
    } else if let Some((url, _)) = options.canaries.iter().find(|(url, _)| !can_be_canary(url)) {
        let help = format!(
            "use at most {MAX_PREFIX_BYTES} bytes, with no control character and no empty, . or .. part"
        );
        (format!("{url} cannot be a canary"), help)
    } else if !(1..=600).contains(&wait.as_secs()) {
        (
            format!("--wait is {}", Span(wait)),
            "give from 1s to 10m".to_owned(),
        )
    } else if timeout < wait * 2 || timeout.as_secs() > 3600 {
        (
            format!("--timeout is {}", Span(timeout)),
            format!("give from twice --wait ({}) to 1h", Span(wait * 2)),
        )
    } else {
        return Ok(());
    };
    Err(Error::new(cause).help(help))
}

struct Session<'a> {
    options: &'a Options,
    markers: &'a Markers,
    sites: &'a [Site<'a>],
    evidence: &'a RefCell<Evidence<'a>>,
    stop: &'a CancellationToken,
}

/// How far the test has got.
#[derive(Default)]
struct Phase {
    started: CancellationToken,
    ended: CancellationToken,
}

impl Session<'_> {
    async fn test(&self, hand_over: impl FnOnce(&str) -> Result<()>) -> Result<()> {
        let plans = join_all((0..self.sites.len()).map(|index| self.prepare(index))).await;
        let Some(plans) = plans.into_iter().collect::<Option<Vec<_>>>() else {
            return Ok(());
        };
        if self.stop.is_cancelled() {
            self.evidence.borrow_mut().trouble = Some(Error::new("the test was interrupted"));
            return Ok(());
        }
        let source = probe::source(plans, self.markers, self.options)?;
        let launched = Instant::now();
        let courier = match self.options.launcher.split_first() {
            Some((program, arguments)) => Courier::launch(program, arguments, source)?,
            None => hand_over(&source).map(|()| Courier::person())?,
        };
        self.evidence.borrow_mut().launched = Some(launched);

        // No request is dropped halfway, or it could land after the clearing.
        let phase = Phase::default();
        let each = (0..self.sites.len()).map(|index| {
            let planters = join_all(
                Carrier::INBOUND.map(|carrier| self.plant(index, carrier, launched, &phase)),
            );
            join3(
                planters,
                self.watch(index, &phase),
                self.time_round_trip(index, &phase),
            )
        });
        join(self.attend(courier, launched, &phase), join_all(each)).await;
        Ok(())
    }

    async fn prepare(&self, index: usize) -> Option<serde_json::Value> {
        let site = &self.sites[index];
        let prepare = async {
            // The listing comes first, since nothing could be cleared away without one.
            site.canary.names("").await?;
            self.with(index, |seen| seen.is_untouched = false);
            let prepared = site.prepare().await?;
            self.with(index, |seen| {
                seen.broken = prepared.broken;
                seen.lacks_annotations = prepared.lacks_annotations;
            });
            let works = |carrier| self.with(index, |seen| seen.works(carrier));
            probe::plan(&site.canary, works, self.markers, self.options.timeout).await
        };
        prepare
            .await
            .map_err(|error| self.with(index, |seen| seen.unusable = Some(error)))
            .ok()
    }

    /// Reads the probe's output until the launcher has exited, or a person has pasted all of it.
    async fn attend(&self, mut courier: Courier, launched: Instant, phase: &Phase) {
        let is_person = self.options.launcher.is_empty();
        let mut transcript = Transcript::new(&self.markers.nonce);
        let (mut deadline, mut has_exited, mut is_closed) =
            (launched + self.options.timeout, false, false);
        let (mut complaint, mut trouble, mut start_seen, mut end_seen) =
            (Vec::new(), None, None, None);
        while if is_person {
            !(is_closed || transcript.has_ended)
        } else {
            !(is_closed && has_exited)
        } {
            tokio::select! {
                biased;
                () = self.stop.cancelled() => trouble = Some(Error::new("the test was interrupted")),
                () = sleep_until(deadline) => if has_exited { break } else {
                    let error = Error::new(format!("the test did not end within {}", Span(self.options.timeout)));
                    trouble = Some(error.help("raise --timeout"));
                },
                event = courier.events.recv() => match event {
                    Some(Event::Output(bytes)) => transcript.feed(&bytes),
                    Some(Event::Complaint(bytes)) => {
                        complaint.extend(bytes);
                        complaint.drain(..complaint.len().saturating_sub(COMPLAINT_BYTES));
                    }
                    Some(Event::Exited) => (has_exited, deadline) = (true, Instant::now() + LAST_OUTPUT),
                    Some(Event::OutputClosed) | None => is_closed = true,
                },
            }
            if transcript.has_started {
                start_seen.get_or_insert_with(Instant::now);
                phase.started.cancel();
            }
            end_seen = end_seen.or(transcript.has_ended.then(Instant::now));
            if trouble.is_some() {
                break;
            }
        }
        while let Ok(Some(Event::Complaint(bytes))) =
            timeout(Duration::from_millis(20), courier.events.recv()).await
            && complaint.len() < 2 * COMPLAINT_BYTES
            && has_exited
        {
            complaint.extend(bytes);
        }
        let status = courier.end(has_exited).await;
        phase.ended.cancel();
        let evidence = &mut *self.evidence.borrow_mut();
        (evidence.transcript, evidence.trouble, evidence.status) = (transcript, trouble, status);
        (evidence.start_seen, evidence.end_seen) = (start_seen, end_seen);
        evidence.complaint = String::from_utf8_lossy(&complaint).trim().to_owned();
    }

    /// Changes a carrier again and again, from the probe's start until its end.
    ///
    /// Some launchers pass on no output until they exit. So this begins halfway through the earliest
    /// time that the probe could be watching, if no start has been seen by then.
    async fn plant(&self, index: usize, carrier: Carrier, launched: Instant, phase: &Phase) {
        if carrier == Carrier::Existence || !self.with(index, |seen| seen.works(carrier)) {
            return;
        }
        let start = phase
            .started
            .run_until_cancelled(sleep_until(launched + self.options.wait / 2));
        phase.ended.run_until_cancelled(start).await;
        for round in (1..=MAX_ROUNDS).take_while(|_| !phase.ended.is_cancelled()) {
            let began = Instant::now();
            self.with(index, |seen| {
                _ = seen.rounds_began.entry(round).or_insert(began)
            });
            let planted = self.sites[index].plant(carrier, round).await;
            self.with(index, |seen| match planted {
                Ok(()) => seen.plantings.entry(carrier).or_default().push(Planting {
                    began,
                    done: Instant::now(),
                }),
                Err(error) => _ = seen.planting_errors.insert(carrier, error),
            });
            phase
                .ended
                .run_until_cancelled(sleep_until(began + self.tick()))
                .await;
        }
    }

    /// Looks in the bucket for the probe's writes, and for a while after its end.
    async fn watch(&self, index: usize, phase: &Phase) {
        while phase
            .ended
            .run_until_cancelled(sleep(self.tick() * 2))
            .await
            .is_some()
        {
            self.look(index).await;
        }
        if !self.stop.is_cancelled() {
            self.look(index).await;
            let patience = self.evidence.borrow().patience(index);
            self.stop.run_until_cancelled(sleep(patience)).await;
        }
        self.look(index).await;
    }

    async fn look(&self, index: usize) {
        let pairs = Carrier::OUTBOUND
            .into_iter()
            .flat_map(|carrier| carrier.callers().map(move |caller| (carrier, caller)));
        let unseen = pairs.filter(|pair| {
            self.with(index, |seen| {
                seen.works(pair.0) && !seen.arrivals.contains_key(pair)
            })
        });
        let looks = unseen.map(async |(carrier, caller)| {
            let was_used = self.sites[index].was_used(carrier, caller.name()).await;
            self.with(index, |seen| {
                seen.arrivals
                    .extend((was_used == Ok(true)).then(|| ((carrier, caller), Instant::now())));
                seen.last_looks
                    .insert((carrier, caller), was_used.map(drop));
            });
        });
        let looks = stream::iter(looks)
            .buffer_unordered(LOOKS_AT_ONCE)
            .collect::<()>();
        join(looks, self.look_above(index)).await;
    }

    async fn look_above(&self, index: usize) {
        for (prefix, is_there) in self.sites[index].uploads_above().await {
            self.with(index, |seen| match is_there {
                Ok(true) => {
                    _ = seen
                        .arrivals
                        .entry((Carrier::Contents, Caller::File))
                        .or_insert(Instant::now())
                }
                Ok(false) => _ = seen.unreadable_above.remove(&prefix),
                Err(_) => _ = seen.unreadable_above.insert(prefix),
            });
        }
    }

    async fn time_round_trip(&self, index: usize, phase: &Phase) {
        let pause = self.options.wait / ECHO_LOOKS;
        let wait = async || {
            phase
                .ended
                .run_until_cancelled(sleep(pause))
                .await
                .is_some()
        };
        while self.with(index, |seen| seen.arrivals.is_empty()) && wait().await {}
        for _ in 0..ECHO_LOOKS {
            if !wait().await {
                return;
            }
            let echo = self.sites[index].echo().await;
            self.with(index, |seen| {
                let taken = echo.and_then(|round| Some(seen.rounds_began.get(&round)?.elapsed()));
                seen.round_trip = seen.round_trip.into_iter().chain(taken).min();
            });
        }
    }

    fn tick(&self) -> Duration {
        self.options.wait / ROUNDS_PER_WAIT
    }

    fn with<T>(&self, index: usize, act: impl FnOnce(&mut SiteEvidence) -> T) -> T {
        act(&mut self.evidence.borrow_mut().sites[index])
    }
}
