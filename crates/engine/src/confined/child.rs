//! A confined process as s3diode holds it.

use std::os::unix::process::ExitStatusExt;

use rustix::process::Signal;

/// Dropping this kills the process.
#[derive(Debug)]
pub struct Child(pub std::process::Child);

impl Child {
    /// Kills and reaps the process. Returns the signal that ended it, which is an earlier signal if the
    /// process was dying already.
    pub fn end(&mut self) -> Option<Signal> {
        // This fails only if the process has ended.
        let _ = self.0.kill();
        let status = self.0.wait().ok()?;
        Signal::from_named_raw(status.signal()?)
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.end();
    }
}
