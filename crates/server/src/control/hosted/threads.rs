//! The threads of conversations. They share no pool, so no conversation can make another wait for one.

use std::thread;

use s3diode_types::{Context, Error, Result};
use tokio::runtime::{Builder, EnterGuard, Handle, Runtime};
use tokio::sync::oneshot;

/// The most threads that one gateway has for work that waits for the disk.
const MAX_BLOCKING_THREADS: usize = 32;

/// Runs `work` on a new thread. A command can last for hours, and would keep a thread of the runtime's
/// bounded pool for all that time. The work runs to its end even if this future is dropped.
pub async fn on_own_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let runtime = Handle::current();
    let (sender, receiver) = oneshot::channel();
    let run = move || {
        let _entered = runtime.enter();
        // The caller may have hung up.
        let _ = sender.send(work());
    };
    thread::Builder::new()
        .name("conversation".into())
        .spawn(run)
        .context(|| "cannot start a thread")?;
    receiver.await.map_err(Error::bug)?
}

/// The runtime of one conversation's gateway. The code decides how much work its gateway has, and that
/// work must not queue in front of the control port's or of another gateway's.
#[derive(Debug)]
pub struct GatewayThreads(Option<Runtime>);

impl GatewayThreads {
    pub fn start() -> Result<Self> {
        let runtime = Builder::new_multi_thread()
            .thread_name("gateway")
            .worker_threads(1)
            .max_blocking_threads(MAX_BLOCKING_THREADS)
            .enable_all()
            .build()
            .context(|| "cannot start the gateway's threads")?;
        Ok(Self(Some(runtime)))
    }

    /// While the guard lives, the tasks that the calling thread starts run on these threads.
    pub fn enter(&self) -> Option<EnterGuard<'_>> {
        self.0.as_ref().map(Runtime::enter)
    }
}

impl Drop for GatewayThreads {
    /// Dropping a runtime in the usual way blocks, which an asynchronous task may not do.
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}
