//! The gateway's side of its staged inputs.

use std::io;
use std::ops::Range;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use s3diode_store::Input;

use super::{StageAccess, StageFailure, StagedInputs, StagedObject, StagedReader};
use crate::Gateway;

/// How often a read that waits for the stage asks whether anyone still wants its bytes.
const ABANDONMENT_CHECK: Duration = Duration::from_millis(200);

impl Gateway {
    /// A gateway whose manifest has staged inputs needs this, or it finds their bytes nowhere.
    #[must_use]
    pub fn with_stage(self, access: StageAccess) -> Self {
        Self {
            staged: Some(Arc::new(StagedInputs::new(access))),
            ..self
        }
    }

    pub fn is_staged(&self, input: &Input<'_>) -> bool {
        self.manifest.staged_copy(input).is_some()
    }

    /// The first staged input whose bytes could not be had.
    pub fn stage_failure(&self) -> Option<StageFailure> {
        let (position, cause) = self.staged.as_ref()?.failure()?;
        Some(StageFailure {
            path: self.manifest.at(*position)?.path.to_owned(),
            cause: cause.clone(),
        })
    }

    /// Sends no more requests to the stage. Call it once the code has stopped.
    pub fn close_stage(&self) {
        if let Some(inputs) = &self.staged {
            inputs.close();
        }
    }

    /// Reads like [`Gateway::read_input`], and gives the result to `done`. A staged input is read on
    /// another thread, so that the caller can start further reads meanwhile. That read fails as soon
    /// as `is_abandoned` says so, which is no failure of the stage.
    pub fn read_input_then(
        &self,
        input: &Input<'_>,
        offset: u64,
        max_bytes: u32,
        is_abandoned: impl Fn() -> bool + Send + 'static,
        done: impl FnOnce(io::Result<Vec<u8>>) + Send + 'static,
    ) {
        let range = offset..offset.saturating_add(max_bytes.into());
        match (&self.staged, self.staged_reader(input, range)) {
            (Some(inputs), Some(reader)) => {
                let read = rest_unless(reader, is_abandoned);
                inputs.runtime.spawn(async { done(read.await) });
            }
            _ => done(self.read_input(input, offset, max_bytes)),
        }
    }

    /// Reads a range of a staged input, and blocks. Returns `None` for an input in the cache.
    pub(crate) fn read_staged(
        &self,
        input: &Input<'_>,
        range: Range<u64>,
    ) -> Option<io::Result<Vec<u8>>> {
        let reader = self.staged_reader(input, range)?;
        Some(self.staged.as_ref()?.block_on(reader.rest()))
    }

    /// Returns `None` for an input in the cache.
    pub(crate) fn staged_reader(
        &self,
        input: &Input<'_>,
        range: Range<u64>,
    ) -> Option<StagedReader> {
        let inputs = self.staged.as_ref()?;
        if !self.is_staged(input) {
            return None;
        }
        let object = StagedObject {
            position: self.manifest.position_of(input),
            size: input.size,
        };
        Some(StagedReader::new(inputs.clone(), object, range))
    }
}

async fn rest_unless(reader: StagedReader, is_abandoned: impl Fn() -> bool) -> io::Result<Vec<u8>> {
    let mut rest = pin!(reader.rest());
    loop {
        if let Ok(read) = tokio::time::timeout(ABANDONMENT_CHECK, &mut rest).await {
            return read;
        }
        if is_abandoned() {
            return Err(io::ErrorKind::Interrupted.into());
        }
    }
}
