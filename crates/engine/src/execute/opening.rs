//! From a frozen run to an open one: the record gets its places, and the run its outbox and gateway.

use std::sync::Arc;

use s3diode_config::{Destination, Limits};
use s3diode_gateway::Gateway;
use s3diode_store::{Manifest, Outbox, OutboxLimits};
use s3diode_types::Result;
use s3diode_upstream::CancellationToken;

use super::{Open, undo_opening};
use crate::freeze::{Frozen, Snapshot};
use crate::plan::{Kind, Pending, Step, Terms};
use crate::receipt::Record;
use crate::stage::access_for_run;
use crate::storage::Run;

/// The memory that a served run may use for names, metadata and open uploads.
const SERVED_MEMORY_BYTES: u64 = 8 << 20;
/// A served run may use this much more for each object that it may write.
const SERVED_MEMORY_BYTES_PER_OBJECT: u64 = 2 << 10;

impl Frozen {
    /// Gives the run its outbox and its gateway.
    pub fn open(self, stop: &CancellationToken) -> Step<Open> {
        self.open_with(Arc::new, stop)
    }

    /// The same for a caller that hands the gateway to a port, which `install` does.
    pub(crate) fn open_with(
        self,
        install: impl FnOnce(Gateway) -> Arc<Gateway>,
        stop: &CancellationToken,
    ) -> Step<Open> {
        let Self {
            mut pending,
            plan,
            terms,
            snapshot,
        } = self;
        // A hosted conversation shares its process as a served run does, and gets as much of its memory.
        let sized_as = if pending.record().is_hosted() {
            Kind::Served
        } else {
            terms.kind
        };
        let stage = match access_for_run(pending.engine(), &snapshot, sized_as, stop) {
            Ok(stage) => stage,
            Err(error) => return Err(pending.abandon(error.into(), stop)),
        };
        let scope = plan.scope();
        let is_resumed = matches!(pending, Pending::Resumed(_));
        if is_resumed {
            describe_resumed_run(pending.record_mut(), &terms.config.limits);
        } else {
            describe_new_run(pending.record_mut(), plan.destinations, &snapshot, &terms);
        }
        if let Err(error) = crate::budget::attach(&mut pending, &terms.config) {
            return Err(pending.abandon(error.into(), stop));
        }

        let mut run = match pending {
            Pending::New(run) | Pending::Resumed(run) => run,
            Pending::Unrecorded { engine, record } => match Run::create(&engine, record.clone()) {
                Ok(run) => run,
                Err(error) => {
                    let pending = Pending::Unrecorded { engine, record };
                    return Err(pending.abandon(error.into(), stop));
                }
            },
        };
        let limits = outbox_limits(&terms.config.limits, sized_as);
        let mut before = None;
        if is_resumed {
            match run.prepare_to_reopen(limits) {
                Ok(stored) => before = Some(stored),
                Err(error) => return Err(Pending::Resumed(run).abandon(error.into(), stop)),
            }
        }
        let outbox = if is_resumed {
            run.reopen_outbox(limits)
        } else {
            create_outbox(&run, &snapshot.manifest, limits)
        };
        let outbox = match outbox {
            Ok(outbox) => outbox,
            Err(error) => {
                let pending = undo_opening(run, before, &snapshot.manifest);
                return Err(pending.abandon(error.into(), stop));
            }
        };

        if !is_resumed {
            crate::input_list::save(run.dir(), &plan.sources, &snapshot.manifest);
        }

        let manifest = snapshot.manifest.clone();
        let cache = run.engine.cache.clone();
        let mut gateway = Gateway::new(scope, manifest, cache, snapshot.checked_at, outbox)
            .with_denials(run.record().denied_requests.clone());
        if let Some(access) = stage {
            gateway = gateway.with_stage(access);
        }
        Ok(Open {
            run,
            terms,
            gateway: install(gateway),
            snapshot,
            before,
            previewed: Default::default(),
        })
    }
}

fn describe_new_run(
    record: &mut Record,
    destinations: Vec<Destination>,
    snapshot: &Snapshot,
    terms: &Terms,
) {
    record.inputs = snapshot.summary.clone();
    record.destinations = destinations;
    if terms.kind == Kind::Served || record.is_hosted() {
        record.hold = terms.config.hold;
    }
    // The caller of the control API chooses when to release, so a served run has no capacity.
    if terms.kind != Kind::Served {
        note_capacity(record, &terms.config.limits, false);
    }
}

fn describe_resumed_run(record: &mut Record, limits: &Limits) {
    // A conversation of format version 1 kept no encodings. The new capacity counts them.
    for destination in &mut record.destinations {
        destination.content_encodings = !destination.is_folder();
    }
    // A run whose capacity counts whole seconds has to stay paced, whatever the limits are now.
    let always_waits = !record.counts_exact_times;
    note_capacity(record, limits, always_waits);
}

/// A conversation's capacity never falls, since it has to cover the earlier connections too.
fn note_capacity(record: &mut Record, limits: &Limits, always_waits: bool) {
    let capacity = limits.capacity(&record.destinations, always_waits);
    record.capacity_bits = record.capacity_bits.max(Some(capacity.bits));
    record.counts_exact_times = capacity.counts_exact_times;
}

fn outbox_limits(limits: &Limits, sized_as: Kind) -> OutboxLimits {
    let mut limits = limits.of_outbox();
    if sized_as == Kind::Served {
        // Many served runs share the memory of one process.
        let for_objects = limits
            .objects
            .saturating_mul(SERVED_MEMORY_BYTES_PER_OBJECT);
        let share = for_objects.saturating_add(SERVED_MEMORY_BYTES);
        limits.memory = limits.memory.min(share);
    }
    limits
}

fn create_outbox(run: &Run, manifest: &Manifest, limits: OutboxLimits) -> Result<Outbox> {
    let outbox = run.create_outbox(manifest, limits)?;
    // Once the stored record has the inputs' digest, a crash leaves a run that is sealed and held.
    run.save_record()?;
    run.sync_folder()?;
    run.keep_room()?;
    Ok(outbox)
}
