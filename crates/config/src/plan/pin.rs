//! Matching the inputs of a lock with the sources of a plan.

use s3diode_types::{Access, Error, Location, Result};

use super::source::Source;
use crate::lock::{Lock, LockedInput};

impl Lock {
    /// Gives each source the objects that the lock pins for it. The sources and the lock must have
    /// the same inputs, and it is the sources that say where to fetch from.
    pub fn pin(mut self, sources: &mut [Source], notices: &mut Vec<String>) -> Result<()> {
        for source in sources {
            let Some(index) = self.inputs.iter().position(|input| is_same(input, source)) else {
                return Err(other_inputs(&format!("it lacks {}", source.location)));
            };
            let input = self.inputs.remove(index);
            if names_a_server(&input.access) && !names_a_server(&source.access) && !self.is_own {
                notices.push(format!(
                    "the lock's endpoint or profile for {} is ignored; give yours in --config or the environment",
                    source.location
                ));
            }
            if source.access.expected_owner.is_none() {
                source.access.expected_owner = input.access.expected_owner;
            }
            source.include = input.include;
            source.table = input.table;
            source.pinned = Some(input.objects);
        }
        if let Some(extra) = self.inputs.first() {
            return Err(other_inputs(&format!("it also has {}", extra.from)));
        }
        Ok(())
    }
}

fn is_same(input: &LockedInput, source: &Source) -> bool {
    let is_same_location = match &source.location {
        Location::S3(url) => url.to_string() == input.from,
        // A folder may have moved since the freeze. The hashes of its files are what counts.
        Location::Folder(_) => true,
    };
    let has_same_globs = source.include.is_empty() || source.include == input.include;
    // An update need not repeat that its place was frozen as a table.
    let is_same_table = source.table == input.table || (source.is_update && source.table.is_none());
    is_same_location && input.url == source.url && has_same_globs && is_same_table
}

fn names_a_server(access: &Access) -> bool {
    access.endpoint.is_some() || access.profile.is_some()
}

fn other_inputs(cause: &str) -> Error {
    Error::invalid(format!("the lock is not for these inputs: {cause}"))
        .help("run `s3diode freeze` again, or leave the inputs out")
}
