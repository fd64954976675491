//! What the engine tells its front while it works.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// The totals are not known.
    Listing,
    Fetching,
    /// Looking at what the destination already holds.
    Comparing,
    Releasing,
}

/// Every method does nothing by default, so `()` is the silent observer.
pub trait Observer: Send + Sync + 'static {
    fn begin(&self, _stage: Stage, _objects: u64, _bytes: u64) {}
    /// A transfer that is retried counts its bytes again.
    fn advance(&self, _objects: u64, _bytes: u64) {}
    fn end(&self) {}
    /// It may quote hostile text.
    fn notice(&self, _text: &str) {}
}

impl Observer for () {}

/// Ends a stage however it is left.
pub(crate) struct During<'a>(&'a dyn Observer);

impl<'a> During<'a> {
    pub fn new(observer: &'a dyn Observer, stage: Stage, objects: u64, bytes: u64) -> Self {
        observer.begin(stage, objects, bytes);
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
    pub observer: std::sync::Arc<dyn Observer>,
}

impl<T: std::io::Read> std::io::Read for Metered<T> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        self.inner
            .read(buffer)
            .inspect(|bytes| self.observer.advance(0, *bytes as u64))
    }
}

impl<T: std::io::Write> std::io::Write for Metered<T> {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.inner
            .write(bytes)
            .inspect(|bytes| self.observer.advance(0, *bytes as u64))
    }

    fn flush(&mut self) -> std::io::Result<()> {
        self.inner.flush()
    }
}
