//! Shows progress on standard error: bars if that is a terminal, and notices in any case.

use std::fmt;
use std::io::IsTerminal;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressState, ProgressStyle};
use s3diode_engine::{Activity, Observer};

use crate::output;

const TICK: Duration = Duration::from_millis(100);

/// Follows the engine's activitys, with one bar at a time.
#[derive(Debug)]
pub struct Progress {
    shows_bars: bool,
    current: Mutex<Option<StageBar>>,
}

impl Progress {
    pub fn observer(quiet: bool) -> Arc<dyn Observer> {
        Arc::new(Self {
            shows_bars: shows_bars(quiet),
            current: Mutex::default(),
        })
    }

    fn current(&self) -> MutexGuard<'_, Option<StageBar>> {
        self.current.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Observer for Progress {
    fn begin(&self, activity: Activity, objects: u64, bytes: u64) {
        // A listing does not know its number of objects when it begins.
        let has_work = objects > 0 || activity == Activity::Listing;
        if self.shows_bars && has_work {
            let bar = StageBar::start(activity, objects, bytes);
            *self.current() = Some(bar);
        }
    }

    fn advance(&self, objects: u64, bytes: u64) {
        if !self.shows_bars {
            return;
        }
        if let Some(current) = &*self.current() {
            current.advance(objects, bytes);
        }
    }

    fn end(&self) {
        if let Some(current) = self.current().take() {
            current.bar.finish_and_clear();
        }
    }

    fn notice(&self, text: &str) {
        match &*self.current() {
            Some(current) => current.bar.suspend(|| output::notice(text)),
            None => output::notice(text),
        }
    }
}

/// The bar of one activity.
#[derive(Debug)]
struct StageBar {
    bar: ProgressBar,
    /// The number that the bar's template shows as `{done}`.
    objects_done: Arc<AtomicU64>,
    /// The bar fills with bytes if the activity moves any, and with objects otherwise.
    follows_bytes: bool,
}

impl StageBar {
    fn start(activity: Activity, objects: u64, bytes: u64) -> Self {
        let follows_bytes = bytes > 0;
        let objects_done = Arc::new(AtomicU64::new(0));
        let done = Arc::clone(&objects_done);
        let write_done = move |_: &ProgressState, out: &mut dyn fmt::Write| {
            let _ = write!(out, "{}", done.load(Ordering::Relaxed));
        };
        let template = activity_template(activity, objects, follows_bytes);
        let style = style(&template).with_key("done", write_done);
        let length = if follows_bytes { bytes } else { objects };
        Self {
            bar: ticking(style, length),
            objects_done,
            follows_bytes,
        }
    }

    fn advance(&self, objects: u64, bytes: u64) {
        self.objects_done.fetch_add(objects, Ordering::Relaxed);
        let step = if self.follows_bytes { bytes } else { objects };
        self.bar.inc(step);
    }
}

/// The layout of an activity's bar, in indicatif's template language.
fn activity_template(activity: Activity, objects: u64, follows_bytes: bool) -> String {
    let bar = format!("{{wide_bar}} {{done}}/{objects} objects");
    let volume = if follows_bytes {
        ", {bytes}/{total_bytes}, {bytes_per_sec}"
    } else {
        ""
    };
    match activity {
        Activity::Listing => "{spinner} listing {done} objects".to_owned(),
        Activity::Comparing => format!("comparing {bar}"),
        Activity::Fetching => format!("freezing {bar}{volume}"),
        Activity::Releasing => format!("releasing {bar}{volume}"),
    }
}

/// A bar for work that is no activity of the engine. The bar leaves the screen when it is dropped.
pub fn bar(quiet: bool, template: &str, total: u64) -> ProgressBar {
    if shows_bars(quiet) {
        ticking(style(template), total)
    } else {
        ProgressBar::hidden()
    }
}

fn shows_bars(quiet: bool) -> bool {
    !quiet && std::io::stderr().is_terminal()
}

/// A mistake in a template is not worth failing for, so it gives the default style.
fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar())
}

/// Starts a bar that is redrawn at each tick, even while the work does not advance.
fn ticking(style: ProgressStyle, total: u64) -> ProgressBar {
    let bar = ProgressBar::new(total)
        .with_style(style)
        .with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(TICK);
    bar
}
