//! Landlock refuses what a read-only mount lets through: writing to a FIFO, connecting to a socket.

use landlock::{
    ABI, AccessFs, CompatLevel, Compatible, PathBeneath, PathFd, Ruleset, RulesetAttr,
    RulesetCreatedAttr, RulesetStatus,
};
use s3diode_types::{Error, Result};

use crate::view::{OUT, SHARED_MEMORY, TMP};

/// Version 1 is not used: it forbids every rename between folders, which ordinary programs need.
pub fn guards_fifos(abi: i32) -> bool {
    abi >= 2
}

/// Before version 9, seccomp has to refuse Unix sockets altogether.
pub fn guards_sockets(abi: i32) -> bool {
    abi >= 9
}

/// A rule holds for everything beneath its folder, mounts included, so nothing of the host is ever
/// mounted beneath these.
pub fn restrict(abi: i32, has_out: bool) -> Result<()> {
    if !guards_fifos(abi) {
        return Ok(());
    }
    let writes = AccessFs::from_write(ABI::from(abi.min(9)));
    let on_devices = writes & (AccessFs::WriteFile | AccessFs::Truncate | AccessFs::IoctlDev);
    let restrict = || -> Result<_, Box<dyn std::error::Error>> {
        let mut rules = Ruleset::default()
            .set_compatibility(CompatLevel::HardRequirement)
            .handle_access(writes)?
            .create()?;
        let folders = [(TMP, writes), (SHARED_MEMORY, writes), ("/dev", on_devices)];
        for (folder, access) in folders.into_iter().chain(has_out.then_some((OUT, writes))) {
            rules = rules.add_rule(PathBeneath::new(PathFd::new(folder)?, access))?;
        }
        Ok(rules.restrict_self()?.ruleset)
    };
    match restrict().map_err(|cause| Error::new(cause.to_string()))? {
        RulesetStatus::FullyEnforced => Ok(()),
        _ => Err(Error::new("the kernel did not enforce every rule")),
    }
}
