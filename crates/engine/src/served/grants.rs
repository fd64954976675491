//! What one tenant's runs may read and write, within what the server allows.
//!
//! The same grants are checked twice: against a request when a run is created, and against the stored
//! run when it is released. No error here names a place that is not the tenant's own.

use s3diode_config::tenants::TenantSpec;
use s3diode_config::{Config, Destination, Limits, OutputSpec};
use s3diode_rules::Rule;
use s3diode_types::{Access, Context, Error, Location, Result, RunId, S3Url};

use super::allowed::Allowed;
use super::required;
use crate::receipt::Record;

const ASK_THE_OPERATOR: &str = "leave it out, or ask the operator to allow it in the tenants file";

/// One tenant's places, required rules and options.
#[derive(Debug)]
pub struct Grants {
    /// Where the tenant's inputs really are.
    pub(super) inputs: Allowed,
    /// Where all of the tenant's outputs really are.
    pub(super) outputs: Allowed,
    output_grants: Vec<OutputGrant>,
    pub(super) limits: Limits,
    hold: bool,
    overwrite: bool,
    add: bool,
    kms_keys: Vec<String>,
}

/// One output of a tenant. No two overlap, so a place has exactly one list of required rules.
#[derive(Debug)]
struct OutputGrant {
    url: S3Url,
    /// Where the prefix at `url`, and whatever else the server shows below `url`, really is.
    place: Allowed,
    update: bool,
    rules: Vec<Rule>,
}

impl Grants {
    /// Fails unless each of the tenant's places is within the server's `inputs` or `outputs`.
    pub(super) fn new(spec: &TenantSpec, inputs: &Allowed, outputs: &Allowed) -> Result<Self> {
        let mut grants = Self {
            inputs: Allowed::of_tenant("the tenant's inputs"),
            outputs: Allowed::of_tenant("the tenant's outputs"),
            output_grants: Vec::new(),
            limits: spec.limits,
            hold: spec.hold,
            overwrite: spec.overwrite,
            add: spec.add,
            kms_keys: spec.kms_keys.clone(),
        };
        for input in &spec.inputs {
            let place = inputs.part_at(&input.value);
            let place = place.map_err(|error| input.locate(error))?;
            grants.inputs.extend(&place);
        }
        for output in &spec.outputs {
            let place = outputs.part_at(&output.to.value);
            let place = place.map_err(|error| output.to.locate(error))?;
            if grants.outputs.overlaps(&place) {
                let error = Error::invalid("it overlaps an earlier output of the tenant")
                    .help("keep them apart, or a request could avoid the inner output's rules");
                return Err(output.to.locate(error));
            }
            grants.outputs.extend(&place);
            grants.output_grants.push(OutputGrant {
                url: output.to.value.clone(),
                place,
                update: output.update,
                rules: output.rules.clone(),
            });
        }
        Ok(grants)
    }

    /// Whether every run of the tenant needs a review.
    pub fn holds(&self) -> bool {
        self.hold
    }

    /// Fails if `overwrite` or `add` is set, and the tenant may not set it.
    pub fn check_options(&self, overwrite: bool, add: bool) -> Result<()> {
        if overwrite && !self.overwrite {
            return Err(Error::forbidden("the tenant may not use overwrite").help(ASK_THE_OPERATOR));
        }
        if add && !self.add {
            return Err(Error::forbidden("the tenant may not use add").help(ASK_THE_OPERATOR));
        }
        Ok(())
    }

    /// Adds what the operator requires to a request, or refuses the request. The request's places
    /// have to be as it named them.
    pub(super) fn impose_on(&self, config: &mut Config) -> Result<()> {
        config.hold |= self.hold;
        for output in &mut config.outputs {
            let imposed = self.impose_on_output(output, false);
            imposed.context(|| format!("cannot use the output {}", output.label))?;
        }
        for update in &mut config.updates {
            let imposed = self.impose_on_output(update, true);
            imposed.context(|| format!("cannot update {}", update.label))?;
        }
        Ok(())
    }

    fn impose_on_output(&self, output: &mut OutputSpec, is_update: bool) -> Result<()> {
        let Some((grant, url)) = self.grant_named(&output.place.location) else {
            return Err(self.outputs.refusal("it is not under the tenant's outputs"));
        };
        self.check_options(output.overwrite, output.add)?;
        self.check_kms_key(&output.access)?;
        grant.check_update(is_update)?;
        // Rules judge the names below one output. With a deeper prefix an object would land under
        // another name than its rule judged, and with several prefixes each would get a `max_count`.
        if required::restricts_objects(&grant.rules) && *url != grant.url {
            let error = Error::forbidden("it is only a part of a place that has required rules");
            return Err(error.help(format!("name exactly {}", grant.url)));
        }
        let Some(rules) = required::joined(&grant.rules, &output.rules) else {
            let error = Error::forbidden("the operator has fixed its rules");
            return Err(error.help("leave out allow"));
        };
        output.rules = rules;
        Ok(())
    }

    /// The grant for a place as a request names it, and that place's URL.
    fn grant_named<'a>(&self, asked: &'a Location) -> Option<(&OutputGrant, &'a S3Url)> {
        let Location::S3(url) = asked else {
            return None;
        };
        let mut grants = self.output_grants.iter();
        let grant = grants.find(|grant| grant.url.contains(url))?;
        Some((grant, url))
    }

    /// Fails if the tenant has lost an input since it made the shared freeze that has these inputs.
    pub(super) fn check_shared_inputs(&self, config: &Config) -> Result<()> {
        for input in &config.inputs {
            if !self.inputs.contains(&input.place.location) {
                let label = &input.label;
                let cause = format!("the freeze's input {label} is no longer the tenant's");
                return Err(self.inputs.refusal(&cause));
            }
        }
        Ok(())
    }

    fn check_kms_key(&self, access: &Access) -> Result<()> {
        if let Some(key) = &access.kms_key
            && !self.kms_keys.contains(key)
        {
            let error = Error::forbidden(format!("the tenant may not name the KMS key {key:.200}"));
            return Err(error.help(ASK_THE_OPERATOR));
        }
        Ok(())
    }

    /// Fails if the tenant could no longer create this served run. It may look at local folders.
    pub fn check_stored(&self, record: &Record) -> Result<()> {
        for destination in &record.destinations {
            self.check_destination(destination, &record.run)
                .context(|| format!("cannot release to {}", destination.url))?;
        }
        Ok(())
    }

    fn check_destination(&self, destination: &Destination, run: &RunId) -> Result<()> {
        let location = &destination.location;
        let mut grants = self.output_grants.iter();
        let Some(grant) = grants.find(|grant| grant.place.check(location, run).is_ok()) else {
            let message = "it is no longer under the tenant's outputs";
            return Err(Error::forbidden(message));
        };
        self.check_options(destination.overwrite, destination.add)?;
        self.check_kms_key(&destination.access)?;
        grant.check_update(destination.update)?;
        let is_whole = grant.place.is_outermost(location, run);
        let is_misplaced = required::restricts_objects(&grant.rules) && !is_whole;
        if is_misplaced || !required::are_met(&grant.rules, &destination.rules) {
            let message = "the run was not created with the rules that are now required there";
            return Err(Error::forbidden(message));
        }
        Ok(())
    }
}

impl OutputGrant {
    fn check_update(&self, is_update: bool) -> Result<()> {
        if is_update && !self.update {
            let error = Error::forbidden("the tenant may not update that place");
            return Err(error.help("name it as an output, or ask the operator for update = true"));
        }
        Ok(())
    }
}
