//! One freeze that any number of served runs can read.

use std::sync::Arc;

use s3diode_config::{Config, InputSpec, Plan};
use s3diode_types::{Error, Location, Result, S3Url};

use crate::freeze::{Frozen, Snapshot};
use crate::receipt::Inputs;

/// Frozen inputs, with what is needed to tell whether a later run may use them.
#[derive(Debug)]
pub struct SharedInputs {
    snapshot: Arc<Snapshot>,
    inputs: Vec<InputSpec>,
    /// Each updated place, as its real location and its URL.
    updated: Vec<(Location, S3Url)>,
    /// The plan's notices, which say what was left out because it belongs to an output.
    notices: Vec<String>,
}

impl Frozen {
    /// What the run's receipt will say of its inputs.
    pub fn inputs(&self) -> &Inputs {
        &self.snapshot.summary
    }
}

impl SharedInputs {
    /// Keeps the inputs of a served run that will never open.
    pub fn of(frozen: Frozen) -> Self {
        Self {
            updated: updated_places(&frozen.plan),
            snapshot: frozen.snapshot,
            inputs: frozen.terms.config.inputs,
            notices: frozen.plan.notices,
        }
    }

    pub fn summary(&self) -> &Inputs {
        &self.snapshot.summary
    }

    pub(super) fn snapshot(&self) -> Arc<Snapshot> {
        self.snapshot.clone()
    }

    /// Gives a request these inputs. It may have none of its own.
    pub(super) fn add_to(&self, config: &mut Config) -> Result<()> {
        if !config.inputs.is_empty() {
            let error = Error::invalid("the request has both a freeze and inputs");
            return Err(error.help("leave one of them out"));
        }
        config.inputs = self.inputs.clone();
        Ok(())
    }

    /// Fails if a freeze of this plan would have held other objects.
    pub(super) fn check_fits(&self, plan: &Plan) -> Result<()> {
        if updated_places(plan) != self.updated {
            let error = Error::invalid("the request and the freeze have different updates");
            return Err(error.help(
                "give both the same updates, or give the inputs in the place of the freeze",
            ));
        }
        for notice in &plan.notices {
            if !self.notices.contains(notice) {
                let error = Error::invalid(
                    "an output is inside the freeze's inputs, so earlier runs' results could be in them",
                );
                return Err(error.help(
                    "write elsewhere, or give the same output when you make the freeze, which then leaves it out",
                ));
            }
        }
        Ok(())
    }
}

fn updated_places(plan: &Plan) -> Vec<(Location, S3Url)> {
    let mut places = Vec::new();
    for destination in &plan.destinations {
        if destination.update {
            places.push((destination.location.clone(), destination.url.clone()));
        }
    }
    places
}
