//! The kernel's default engine, without threads, and with a check on the URL of each Parquet file.

use std::collections::BTreeSet;
use std::pin::pin;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::task::{Context, Poll, Waker};

use delta_kernel::schema::SchemaRef;
use delta_kernel::{
    DeltaResult, DeltaResultIteratorStatic, Engine, EngineData, EvaluationHandler,
    FileDataReadResultIterator, FileMeta, JsonHandler, ParquetFooter, ParquetHandler, PredicateRef,
    StorageHandler,
};
use delta_kernel_default_engine::executor::TaskExecutor;
use delta_kernel_default_engine::{DefaultEngine, DefaultEngineBuilder};
use futures_util::future::BoxFuture;
use s3diode_types::Error;
use url::Url;

use super::paths::{KERNEL_ROOT, name_of_url, url_of_name};
use super::store::LogStore;
use crate::files::unreadable;
use crate::roots::Roots;

pub struct LogEngine {
    default: DefaultEngine<ThisThread>,
    parquet: Arc<CheckedParquet>,
}

impl LogEngine {
    pub fn new(store: Arc<LogStore>, roots: Roots) -> Self {
        let builder = DefaultEngineBuilder::new(store).with_task_executor(Arc::new(ThisThread));
        let default = builder.build();
        let parquet = Arc::new(CheckedParquet {
            default: default.parquet_handler(),
            roots,
            opened: Mutex::default(),
            refusal: OnceLock::new(),
        });
        Self { default, parquet }
    }

    /// The names of the Parquet files that the kernel has opened so far.
    pub fn parquet_files(&self) -> BTreeSet<String> {
        let opened = self.parquet.opened.lock();
        opened.unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// The error for a failure of the kernel while it read this version.
    pub fn explain(&self, version: u64, cause: &delta_kernel::Error) -> Error {
        if let Some(refusal) = self.parquet.refusal.get() {
            return refusal.clone();
        }
        let cause = cause.to_string().replace(KERNEL_ROOT, "");
        unreadable(format!("version {version} of its Delta log"), cause)
    }
}

impl Engine for LogEngine {
    fn evaluation_handler(&self) -> Arc<dyn EvaluationHandler> {
        self.default.evaluation_handler()
    }

    fn storage_handler(&self) -> Arc<dyn StorageHandler> {
        self.default.storage_handler()
    }

    fn json_handler(&self) -> Arc<dyn JsonHandler> {
        self.default.json_handler()
    }

    fn parquet_handler(&self) -> Arc<dyn ParquetHandler> {
        self.parquet.clone()
    }
}

/// A checkpoint can give any URL for a sidecar. The default handler would ignore the bucket of that URL,
/// and would fetch a presigned URL with an HTTP client. So it is given only URLs below [`KERNEL_ROOT`].
struct CheckedParquet {
    default: Arc<dyn ParquetHandler>,
    roots: Roots,
    opened: Mutex<BTreeSet<String>>,
    /// The first file that was outside the place.
    refusal: OnceLock<Error>,
}

impl CheckedParquet {
    fn check(&self, file: &FileMeta) -> DeltaResult<FileMeta> {
        let name = match name_of_url(&file.location, &self.roots) {
            Ok(name) => name,
            Err(error) => {
                return Err(delta_kernel::Error::generic(
                    self.refusal.get_or_init(|| error),
                ));
            }
        };
        let location = url_of_name(&name).map_err(delta_kernel::Error::generic)?;
        let mut opened = self.opened.lock().unwrap_or_else(PoisonError::into_inner);
        opened.insert(name);
        Ok(FileMeta { location, ..*file })
    }
}

impl ParquetHandler for CheckedParquet {
    fn read_parquet_files(
        &self,
        files: &[FileMeta],
        physical_schema: SchemaRef,
        predicate: Option<PredicateRef>,
    ) -> DeltaResult<FileDataReadResultIterator> {
        let mut checked = Vec::new();
        for file in files {
            checked.push(self.check(file)?);
        }
        self.default
            .read_parquet_files(&checked, physical_schema, predicate)
    }

    fn read_parquet_footer(&self, file: &FileMeta) -> DeltaResult<ParquetFooter> {
        self.default.read_parquet_footer(&self.check(file)?)
    }

    fn write_parquet_file(
        &self,
        _: Url,
        _: DeltaResultIteratorStatic<Box<dyn EngineData>>,
    ) -> DeltaResult<()> {
        Err(delta_kernel::Error::unsupported("a log is only read"))
    }
}

/// Runs each task on the calling thread, because a confined process cannot start another thread.
#[derive(Debug)]
struct ThisThread;

impl TaskExecutor for ThisThread {
    type Guard<'a> = ();

    /// [`LogStore`] blocks until it has an answer, so a task that is pending has only yielded.
    fn block_on<T>(&self, task: T) -> T::Output
    where
        T: Future + Send + 'static,
        T::Output: Send + 'static,
    {
        let mut task = pin!(task);
        let mut context = Context::from_waker(Waker::noop());
        loop {
            if let Poll::Ready(output) = task.as_mut().poll(&mut context) {
                return output;
            }
        }
    }

    fn spawn<F>(&self, task: F)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        self.block_on(task);
    }

    fn spawn_blocking<T, R>(&self, task: T) -> BoxFuture<'_, DeltaResult<R>>
    where
        T: FnOnce() -> R + Send + 'static,
        R: Send + 'static,
    {
        Box::pin(async move { Ok(task()) })
    }

    fn enter(&self) {}
}
