//! The exit statuses that s3diode gives by itself. For `run`, every other status is the command's.

use std::ffi::OsStr;

use s3diode_types::Verdict;

/// The release was refused or failed.
pub const NOT_RELEASED: u8 = 123;
/// s3diode itself failed, or was used wrongly.
pub const OWN_ERROR: u8 = 125;
/// The same for the commands that answer a question, whose answers are 0, 1 and 3.
const BAD_INPUT: u8 = 2;

const COMMANDS_THAT_ANSWER: [&str; 5] = ["verify", "collect", "audit", "harden", "detect"];

/// The status with which a command reports an error.
pub fn of_failure(command_name: &OsStr) -> u8 {
    if COMMANDS_THAT_ANSWER
        .iter()
        .any(|name| command_name == *name)
    {
        BAD_INPUT
    } else {
        OWN_ERROR
    }
}

pub fn of_verdict(verdict: Verdict) -> u8 {
    match verdict {
        Verdict::Contained => 0,
        Verdict::TwoWay | Verdict::Inbound | Verdict::Outbound => 1,
        Verdict::Unknown => 3,
    }
}
