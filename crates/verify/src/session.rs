//! One test from start to end: prepare, launch, plant and watch, clear away, judge.

use std::cell::RefCell;

use futures_util::future::{join, join_all, join3};
use futures_util::{StreamExt, stream};
use s3diode_types::{Result, S3Url};
use s3diode_upstream::{Canary, CancellationToken};
use serde_json::Value;
use tokio::time::{Duration, Instant, sleep, sleep_until};

use crate::carrier::{Caller, Carrier};
use crate::judge::{Evidence, Planting, SiteEvidence};
use crate::launcher::Courier;
use crate::listener::{Listener, interrupted};
use crate::markers::{MAX_ROUNDS, Markers};
use crate::options::{Options, as_prefix};
use crate::probe;
use crate::report::Report;
use crate::site::Site;

const ROUNDS_PER_WAIT: u32 = 8;
/// How often the host looks for a marker that the probe has written back, during one wait.
const ECHO_LOOKS: u32 = 100;
/// On a busy host, more looks at once would delay the plantings, which have to be on time.
const LOOKS_AT_ONCE: usize = 6;

/// The result of one test.
pub struct Tested {
    pub report: Report,
    /// The places inside the canaries that need a test of their own.
    pub places_to_test: Vec<S3Url>,
}

pub async fn run(
    options: &Options,
    hand_over: impl FnOnce(&str) -> Result<()>,
    stop: &CancellationToken,
) -> Result<Tested> {
    let markers = Markers::generate()?;
    let mut sites = Vec::new();
    for (index, (url, profile)) in options.canaries.iter().enumerate() {
        let folder = as_prefix(url).join(&markers.folder);
        #[expect(
            clippy::disallowed_methods,
            reason = "verify writes only its random markers, and only to the canaries that the user names"
        )]
        let canary = Canary::open(folder, profile.clone()).await?;
        sites.push(Site::new(canary, index, &markers));
    }
    let session = Session {
        options,
        markers: &markers,
        sites,
        evidence: RefCell::new(Evidence::new(&markers, options)),
        stop,
        probe_started: CancellationToken::new(),
        probe_ended: CancellationToken::new(),
    };
    // The canaries are cleared even if the test has failed.
    let outcome = session.test(hand_over).await;
    join_all(session.indexes().map(|index| session.clear(index))).await;
    outcome?;
    let evidence = session.evidence.into_inner();
    Ok(Tested {
        report: evidence.judge(),
        places_to_test: evidence.places_to_test(),
    })
}

/// In its methods, `index` selects a canary: in `sites`, in the evidence and in the options alike.
struct Session<'a> {
    options: &'a Options,
    markers: &'a Markers,
    sites: Vec<Site<'a>>,
    /// All of the session's futures run in one task, and none holds this borrowed while it waits.
    evidence: RefCell<Evidence<'a>>,
    stop: &'a CancellationToken,
    probe_started: CancellationToken,
    probe_ended: CancellationToken,
}

impl Session<'_> {
    async fn test(&self, hand_over: impl FnOnce(&str) -> Result<()>) -> Result<()> {
        let plans = join_all(self.indexes().map(|index| self.prepare(index))).await;
        let Some(plans) = plans.into_iter().collect::<Option<Vec<_>>>() else {
            // The evidence says which canary cannot be used, and why.
            return Ok(());
        };
        if self.stop.is_cancelled() {
            self.evidence.borrow_mut().heard.cut_short = Some(interrupted());
            return Ok(());
        }
        let source = probe::source(plans, self.markers, self.options);
        let launched = Instant::now();
        let courier = match self.options.launcher.split_first() {
            Some((program, arguments)) => Courier::launch(program, arguments, source)?,
            None => {
                hand_over(&source)?;
                Courier::person()
            }
        };
        self.evidence.borrow_mut().launched = Some(launched);

        // Every future runs to its end. A request that was dropped halfway could land after the
        // canary has been cleared.
        let sites = join_all(
            self.indexes()
                .map(|index| self.plant_and_watch(index, launched)),
        );
        join(self.listen(courier, launched), sites).await;
        Ok(())
    }

    /// Returns the canary's part of the probe's plan, or `None` if the canary cannot be used.
    async fn prepare(&self, index: usize) -> Option<Value> {
        match self.try_to_prepare(index).await {
            Ok(plan) => Some(plan),
            Err(error) => {
                self.with(index, |seen| seen.unusable = Some(error));
                None
            }
        }
    }

    async fn try_to_prepare(&self, index: usize) -> Result<Value> {
        let site = &self.sites[index];
        // A listing comes first, since a host that may not list could not clear anything away.
        site.canary.names("").await?;
        self.with(index, |seen| seen.needs_clearing = true);
        let prepared = site.prepare().await?;
        self.with(index, |seen| {
            seen.broken = prepared.broken;
            seen.lacks_annotations = prepared.lacks_annotations;
        });
        let works = |carrier| self.works(index, carrier);
        probe::plan(&site.canary, works, self.markers, self.options.timeout).await
    }

    async fn listen(&self, courier: Courier, launched: Instant) {
        let listener = Listener::new(courier, &self.markers.nonce, launched, self.options.timeout);
        let heard = listener.listen(&self.probe_started, self.stop).await;
        self.evidence.borrow_mut().heard = heard;
        self.probe_ended.cancel();
    }

    async fn plant_and_watch(&self, index: usize, launched: Instant) {
        let planters = Carrier::INBOUND.map(|carrier| self.plant(index, carrier, launched));
        join3(
            join_all(planters),
            self.watch(index),
            self.time_round_trip(index),
        )
        .await;
    }

    /// Changes a carrier again and again, from the probe's start until its end.
    ///
    /// Some launchers pass on no output until they exit. So this begins halfway through the
    /// earliest time that the probe could be watching, if no start has been seen by then.
    async fn plant(&self, index: usize, carrier: Carrier, launched: Instant) {
        // Planting a new object also changes which objects exist.
        if carrier == Carrier::Existence || !self.works(index, carrier) {
            return;
        }
        tokio::select! {
            () = self.probe_started.cancelled() => {}
            () = self.probe_ended.cancelled() => {}
            () = sleep_until(launched + self.options.wait / 2) => {}
        }
        for round in 1..=MAX_ROUNDS {
            if self.probe_ended.is_cancelled() {
                return;
            }
            let began = Instant::now();
            self.with(index, |seen| {
                seen.rounds_began.entry(round).or_insert(began);
            });
            let planted = self.sites[index].plant(carrier, round).await;
            let done = Instant::now();
            self.with(index, |seen| match planted {
                Ok(()) => {
                    let plantings = seen.plantings.entry(carrier).or_default();
                    plantings.push(Planting { began, done });
                }
                Err(error) => {
                    seen.planting_errors.insert(carrier, error);
                }
            });
            let next_round = sleep_until(began + self.round_time());
            self.probe_ended.run_until_cancelled(next_round).await;
        }
    }

    /// Looks in the bucket for the probe's writes while it runs, and for a while after its end.
    async fn watch(&self, index: usize) {
        while self.is_running_after(self.round_time() * 2).await {
            self.look(index).await;
        }
        if !self.stop.is_cancelled() {
            self.look(index).await;
            let patience = self.evidence.borrow().patience(index);
            self.stop.run_until_cancelled(sleep(patience)).await;
        }
        self.look(index).await;
    }

    /// Looks once for every write that has not arrived yet.
    async fn look(&self, index: usize) {
        let looks = stream::iter(Carrier::with_callers())
            .for_each_concurrent(LOOKS_AT_ONCE, |(carrier, caller)| {
                self.look_for(index, carrier, caller)
            });
        join(looks, self.look_above(index)).await;
    }

    async fn look_for(&self, index: usize, carrier: Carrier, caller: Caller) {
        let has_arrived = self.with(index, |seen| seen.has_arrived(carrier, caller));
        if carrier.is_inbound() || has_arrived || !self.works(index, carrier) {
            return;
        }
        let was_used = self.sites[index].was_used(carrier, caller.name()).await;
        self.with(index, |seen| {
            if was_used == Ok(true) {
                seen.arrivals.insert((carrier, caller), Instant::now());
            }
            seen.last_looks
                .insert((carrier, caller), was_used.map(drop));
        });
    }

    /// Looks for a folder of the sandbox that was uploaded to a prefix above the canary.
    async fn look_above(&self, index: usize) {
        for (prefix, is_there) in self.sites[index].uploads_above().await {
            self.with(index, |seen| match is_there {
                Ok(true) => {
                    let arrival = seen.arrivals.entry((Carrier::Contents, Caller::File));
                    arrival.or_insert(Instant::now());
                }
                Ok(false) => {
                    seen.unreadable_above.remove(&prefix);
                }
                Err(_) => {
                    seen.unreadable_above.insert(prefix);
                }
            });
        }
    }

    /// Once any write has arrived, measures how soon the probe writes back a planted marker.
    async fn time_round_trip(&self, index: usize) {
        let pause = self.options.wait / ECHO_LOOKS;
        while self.with(index, |seen| seen.arrivals.is_empty()) {
            if !self.is_running_after(pause).await {
                return;
            }
        }
        for _ in 0..ECHO_LOOKS {
            if !self.is_running_after(pause).await {
                return;
            }
            if let Some(round) = self.sites[index].echo().await {
                self.with(index, |seen| seen.note_echo(round));
            }
        }
    }

    async fn clear(&self, index: usize) {
        if !self.with(index, |seen| seen.needs_clearing) {
            return;
        }
        let with_uploads = self.works(index, Carrier::UnfinishedUpload);
        let cleared = self.sites[index].clear(with_uploads).await;
        self.with(index, |seen| seen.left_behind = cleared.err());
    }

    /// Waits for this long and returns true, or returns false as soon as the probe has ended.
    async fn is_running_after(&self, pause: Duration) -> bool {
        let slept = self.probe_ended.run_until_cancelled(sleep(pause)).await;
        slept.is_some()
    }

    fn round_time(&self) -> Duration {
        self.options.wait / ROUNDS_PER_WAIT
    }

    fn indexes(&self) -> impl Iterator<Item = usize> {
        0..self.sites.len()
    }

    fn works(&self, index: usize, carrier: Carrier) -> bool {
        self.with(index, |seen| seen.works(carrier))
    }

    /// Borrows one canary's evidence. The closure cannot wait, so the borrow ends in time.
    fn with<T>(&self, index: usize, act: impl FnOnce(&mut SiteEvidence) -> T) -> T {
        act(&mut self.evidence.borrow_mut().sites[index])
    }
}
