//! A live test of whether S3 can carry messages to or from a sandbox.
//!
//! The host plants random markers below a canary while a probe in the sandbox looks for them, and
//! the probe writes a marker of the host's that the host then looks for. Nothing else can be sent:
//! the probe takes no payload, and drops whatever it reads that is not one of those markers.
//!
//! A canary is a prefix of the user's in which the host may write. A carrier is one way in which S3
//! can carry a message, such as an object's contents or its tags. A caller is one way in which the
//! sandbox can reach S3, such as with its role or with a presigned URL.

#![forbid(unsafe_code)]

mod carrier;
mod judge;
mod launcher;
mod listener;
mod markers;
mod options;
mod probe;
mod report;
mod session;
mod site;
mod transcript;

use s3diode_types::{Result, Verdict};
use s3diode_upstream::CancellationToken;

pub use crate::carrier::{Caller, Carrier, Direction};
pub use crate::options::Options;
use crate::options::can_be_canary;
pub use crate::report::{
    CanaryReport, Finding, Folder, FolderFinding, NamedPlace, Report, Status, When,
};

/// Tests a sandbox. `hand_over` is given the probe if there is no launcher.
///
/// A test that fails halfway gives a report with doubts. An error means that the test could not
/// start.
pub async fn verify(
    options: &Options,
    hand_over: impl FnOnce(&str) -> Result<()>,
    stop: &CancellationToken,
) -> Result<Report> {
    options.check()?;
    let first = session::run(options, hand_over, stop).await?;
    let mut places = first.places_to_test;
    places.retain(can_be_canary);
    let is_cleared = first
        .report
        .canaries
        .iter()
        .all(|canary| canary.left_behind.is_none());
    let can_repeat = !options.launcher.is_empty() && is_cleared && !stop.is_cancelled();
    if first.report.verdict != Verdict::Unknown || places.is_empty() || !can_repeat {
        return Ok(first.report);
    }

    // Only the first test shows which places the sandbox is told to use. The host has to plant
    // markers there, so it tests again.
    let wider = options.with_more_canaries(places);
    let mut report = session::run(&wider, |_| Ok(()), stop).await?.report;
    // The files of the first test are still in the sandbox's folders, so the report names them too.
    for folder in first.report.folders {
        let has_files = matches!(
            folder.finding,
            FolderFinding::MarkerLeft | FolderFinding::ShowsCanary
        );
        if has_files && !report.folders.contains(&folder) {
            report.folders.push(folder);
        }
    }
    Ok(report)
}
