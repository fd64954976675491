//! Progress bars on a terminal, and notices anywhere.

use std::io::IsTerminal;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use s3diode_engine::{Observer, Stage};

use crate::output;

#[derive(Debug)]
pub struct Progress {
    is_shown: bool,
    bar: Mutex<Option<Bar>>,
}

#[derive(Debug)]
struct Bar {
    bar: ProgressBar,
    objects: Arc<AtomicU64>,
    /// The bar follows bytes where there are any, and objects otherwise.
    follows_bytes: bool,
}

/// A bar of its own, which goes when it is dropped.
pub fn bar(quiet: bool, template: &str, total: u64) -> ProgressBar {
    if is_shown(quiet) {
        ticking(style(template), total)
    } else {
        ProgressBar::hidden()
    }
}

fn is_shown(quiet: bool) -> bool {
    !quiet && std::io::stderr().is_terminal()
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar())
}

fn ticking(style: ProgressStyle, total: u64) -> ProgressBar {
    let bar = ProgressBar::new(total)
        .with_style(style)
        .with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(Duration::from_millis(100));
    bar
}

impl Progress {
    pub fn observer(quiet: bool) -> Arc<dyn Observer> {
        Arc::new(Self {
            is_shown: is_shown(quiet),
            bar: Mutex::default(),
        })
    }

    fn bar(&self) -> MutexGuard<'_, Option<Bar>> {
        self.bar.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Observer for Progress {
    fn begin(&self, stage: Stage, total: u64, bytes: u64) {
        if !self.is_shown || (total == 0 && stage != Stage::Listing) {
            return;
        }
        let template = match stage {
            Stage::Listing => "{spinner} listing {done} objects".to_owned(),
            Stage::Comparing => format!("comparing {{wide_bar}} {{done}}/{total} objects"),
            Stage::Fetching | Stage::Releasing => {
                let verb = if stage == Stage::Fetching {
                    "freezing"
                } else {
                    "releasing"
                };
                let volume = if bytes > 0 {
                    ", {bytes}/{total_bytes}, {bytes_per_sec}"
                } else {
                    ""
                };
                format!("{verb} {{wide_bar}} {{done}}/{total} objects{volume}")
            }
        };
        let objects = Arc::<AtomicU64>::default();
        let done = objects.clone();
        let style =
            style(&template).with_key("done", move |_: &_, out: &mut dyn std::fmt::Write| {
                let _ = write!(out, "{}", done.load(Ordering::Relaxed));
            });
        let bar = ticking(style, if bytes > 0 { bytes } else { total });
        *self.bar() = Some(Bar {
            bar,
            objects,
            follows_bytes: bytes > 0,
        });
    }

    fn advance(&self, new_objects: u64, bytes: u64) {
        if self.is_shown
            && let Some(Bar {
                bar,
                objects,
                follows_bytes,
            }) = &*self.bar()
        {
            objects.fetch_add(new_objects, Ordering::Relaxed);
            bar.inc(if *follows_bytes { bytes } else { new_objects });
        }
    }

    fn end(&self) {
        self.bar()
            .take()
            .inspect(|shown| shown.bar.finish_and_clear());
    }

    fn notice(&self, text: &str) {
        match &*self.bar() {
            Some(shown) => shown.bar.suspend(|| output::notice(text)),
            None => output::notice(text),
        }
    }
}
