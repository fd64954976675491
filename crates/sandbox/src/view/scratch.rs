//! Checking the folder of `--scratch` against what a sandbox shows.

use std::path::Path;

use s3diode_types::{Error, Result};

use super::View;

impl View {
    /// Refuses a folder that may not hold the sandbox's files. `real` has no links in it. Call it
    /// after the mounts.
    pub fn check_scratch(&self, real: &Path) -> Result<()> {
        if let Some((point, kind)) = self.guard.foreign_at(real) {
            let error = Error::invalid(format!(
                "{} is a {kind} mount, which may be a live path outside",
                point.display()
            ));
            return Err(error.help("name a folder on a local disk"));
        }
        let of_its_own = "give --scratch a folder of its own";
        if let Some(what) = self.guard.secret(real) {
            return Err(Error::invalid(format!("it is part of {what}")).help(of_its_own));
        }
        for shown in self.system.iter().chain(&self.exposed) {
            if real.starts_with(&shown.real) || shown.real.starts_with(real) {
                let path = shown.real.display();
                let error = Error::invalid(format!("it overlaps {path}, which the sandbox shows"));
                return Err(error.help(of_its_own));
            }
        }
        Ok(())
    }
}
