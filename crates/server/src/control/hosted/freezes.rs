//! The freeze that an interpreter's new conversations share.

use std::sync::Arc;
use std::time::{Duration, Instant};

use s3diode_config::Config;
use s3diode_engine::{Engine, HostedFreeze};
use s3diode_types::Result;
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use super::report::Report;
use super::threads::on_own_thread;

/// An interpreter makes one freeze at a time, and no interpreter waits for another's.
#[derive(Debug, Default)]
pub struct SharedFreeze {
    /// It stays locked during a freeze, so that the starts which arrive meanwhile wait for that freeze.
    latest: Arc<Mutex<Option<Attempt>>>,
}

#[derive(Debug)]
struct Attempt {
    began: Instant,
    ended: Instant,
    result: Result<Arc<HostedFreeze>>,
}

impl SharedFreeze {
    /// The latest freeze if it is recent enough, and otherwise a new one.
    pub async fn get(
        &self,
        engine: &Engine,
        config: &Config,
        report: &Report,
        stop: &CancellationToken,
    ) -> Result<Arc<HostedFreeze>> {
        let share_for = config.conversations.share_freeze;
        let asked = Instant::now();
        let mut latest = self.latest.lock().await;
        if let Some(attempt) = &*latest
            && attempt.answers(asked, share_for)
        {
            return attempt.result.clone();
        }

        let outdated = latest.take();
        let engine = engine.clone();
        let config = config.clone();
        let stop = stop.clone();
        let freeze = move || {
            // The cache may need the room of the objects that only the old freeze has.
            drop(outdated);
            Ok(Arc::new(HostedFreeze::take(&engine, &config, &stop)?))
        };
        let began = Instant::now();
        let result = on_own_thread(freeze).await;
        match &result {
            Ok(freeze) => report.froze(freeze.summary(), began.elapsed()),
            Err(_) => report.freeze_failed(),
        }
        let ended = Instant::now();
        *latest = Some(Attempt {
            began,
            ended,
            result: result.clone(),
        });
        self.forget_later(ended, share_for);
        result
    }

    /// Unpins the freeze that ended at `ended` once no new conversation can get it.
    fn forget_later(&self, ended: Instant, share_for: Duration) {
        let latest = self.latest.clone();
        tokio::spawn(async move {
            tokio::time::sleep(share_for).await;
            let mut latest = latest.lock().await;
            latest.take_if(|attempt| attempt.ended == ended);
        });
    }

    pub async fn forget(&self) {
        *self.latest.lock().await = None;
    }
}

impl Attempt {
    /// Whether a start that asked for a freeze at the time `asked` gets this result.
    fn answers(&self, asked: Instant, share_for: Duration) -> bool {
        let Ok(freeze) = &self.result else {
            // The starts that have waited for a failure would otherwise each repeat it in turn.
            return asked <= self.ended;
        };
        let is_recent = if share_for.is_zero() {
            asked <= self.began
        } else {
            asked < self.ended + share_for
        };
        is_recent && !freeze.is_overtaken()
    }
}
