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

/// Allows writing only in the sandbox's own folders and to its devices.
///
/// A rule holds for everything beneath its folder, mounts included, so nothing of the host is ever
/// mounted beneath these folders.
pub fn restrict(abi: i32, has_out: bool) -> Result<()> {
    if !guards_fifos(abi) {
        return Ok(());
    }
    match apply_rules(abi, has_out) {
        Ok(RulesetStatus::FullyEnforced) => Ok(()),
        Ok(_) => Err(Error::unsupported("the kernel did not enforce every rule")),
        Err(cause) => Err(Error::unsupported(cause.to_string())),
    }
}

fn apply_rules(abi: i32, has_out: bool) -> Result<RulesetStatus, Box<dyn std::error::Error>> {
    let writes = AccessFs::from_write(ABI::from(abi.min(9)));
    let on_devices = writes & (AccessFs::WriteFile | AccessFs::Truncate | AccessFs::IoctlDev);
    let mut folders = vec![(TMP, writes), (SHARED_MEMORY, writes), ("/dev", on_devices)];
    if has_out {
        folders.push((OUT, writes));
    }
    let mut rules = Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(writes)?
        .create()?;
    for (folder, access) in folders {
        rules = rules.add_rule(PathBeneath::new(PathFd::new(folder)?, access))?;
    }
    Ok(rules.restrict_self()?.ruleset)
}
