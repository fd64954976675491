//! The gateway's side of its staged inputs.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use s3diode_store::Input;

use super::{StageAccess, StageFailure, StagedInputs, StagedObject, StagedReader};
use crate::Gateway;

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
    /// another thread, so that the caller can start further reads meanwhile.
    pub fn read_input_then(
        &self,
        input: &Input<'_>,
        offset: u64,
        max_bytes: u32,
        done: impl FnOnce(io::Result<Vec<u8>>) + Send + 'static,
    ) {
        let range = offset..offset.saturating_add(max_bytes.into());
        match (&self.staged, self.staged_reader(input, range)) {
            (Some(inputs), Some(reader)) => {
                inputs.runtime.spawn(async { done(reader.rest().await) });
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
        let runtime = &self.staged.as_ref()?.runtime;
        Some(tokio::task::block_in_place(|| {
            runtime.block_on(reader.rest())
        }))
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
