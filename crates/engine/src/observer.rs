//! The progress and the notices that the engine reports to its caller while it works.

use std::io::{self, Read, Write};
use std::sync::Arc;

/// A part of the freeze or of the release that can take long enough to need a progress bar.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    /// The freeze lists the inputs. The totals are not known yet.
    Listing,
    /// The freeze downloads what the cache lacks.
    Fetching,
    /// The release looks at what the destinations already hold.
    Comparing,
    /// The release uploads and deletes.
    Releasing,
}

/// Receives the reports. Every method does nothing by default, so `()` is the silent observer.
pub trait Observer: Send + Sync + 'static {
    /// An activity begins, with this many objects and bytes to go.
    fn begin(&self, _activity: Activity, _objects: u64, _bytes: u64) {}
    /// This many more objects and bytes are done. A transfer that is retried counts its bytes again.
    fn advance(&self, _objects: u64, _bytes: u64) {}
    /// The activity has ended, whether or not it has succeeded.
    fn end(&self) {}
    /// A sentence for the operator. It may quote hostile names, so escape it before it is shown.
    fn notice(&self, _text: &str) {}
}

impl Observer for () {}

/// Reports the beginning of an activity, and reports its end when dropped, also after an error.
pub(crate) struct During<'a>(&'a dyn Observer);

impl<'a> During<'a> {
    pub fn new(observer: &'a dyn Observer, activity: Activity, objects: u64, bytes: u64) -> Self {
        observer.begin(activity, objects, bytes);
        Self(observer)
    }
}

impl Drop for During<'_> {
    fn drop(&mut self) {
        self.0.end();
    }
}

/// Reports the bytes that pass through a reader or a writer.
pub(crate) struct Metered<T> {
    pub inner: T,
    pub observer: Arc<dyn Observer>,
}

impl<T: Read> Read for Metered<T> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.inner.read(buffer)?;
        self.observer.advance(0, length as u64);
        Ok(length)
    }
}

impl<T: Write> Write for Metered<T> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let length = self.inner.write(bytes)?;
        self.observer.advance(0, length as u64);
        Ok(length)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}
