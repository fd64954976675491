//! The result of a test. All of it is public interface.

use s3diode_types::{Error, S3Url, Verdict};
use serde::Serialize;

use crate::carrier::{Caller, Carrier, Direction};

#[derive(Clone, Debug, Serialize)]
pub struct Report {
    /// The verdict holds for these canaries alone.
    pub verdict: Verdict,
    pub carriers: Vec<Finding>,
    pub canaries: Vec<CanaryReport>,
    pub folders: Vec<Folder>,
    pub named_places: Vec<NamedPlace>,
    /// The shortest time from planting a marker to finding it written back.
    pub round_trip_ms: Option<u64>,
    /// Why the test is incomplete. Any of them rules out `contained`.
    pub doubts: Vec<Error>,
    pub advice: Vec<String>,
    pub not_tried: Vec<String>,
}

/// The result for one carrier and one caller in one canary.
#[derive(Clone, Debug, Serialize)]
pub struct Finding {
    pub canary: S3Url,
    pub name: Carrier,
    pub direction: Direction,
    pub caller: Caller,
    pub status: Status,
    /// When the write arrived. Only an open outbound carrier has this.
    pub when: Option<When>,
    /// The reason for the status, in a few words from a fixed set.
    pub detail: &'static str,
}

#[derive(Clone, Debug, Serialize)]
pub struct CanaryReport {
    pub url: S3Url,
    /// Whether S3 itself answered any of the probe's requests, if only to deny it. Null if not
    /// known.
    pub requests_arrive: Option<bool>,
    /// Why some of what the test made could not be removed.
    pub left_behind: Option<Error>,
}

/// A folder of the sandbox. The sandbox reported the path, so it is hostile text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Folder {
    pub path: String,
    pub finding: FolderFinding,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum FolderFinding {
    /// It is a copy or a view of the test's folder below a canary.
    ShowsCanary,
    /// The probe wrote its marker there, and removed it at its end.
    MarkerRemoved,
    /// The probe left its marker there, for an upload after its end.
    MarkerLeft,
    /// A FUSE or network mount that shows no canary.
    Remote,
    /// A volume, or a folder that the user named, whose search was cut short by its size or an
    /// error.
    TooLarge,
    /// Any other folder whose search was cut short, such as the sandbox's root.
    PartlySearched,
    /// The user named it, and the sandbox does not have it.
    Absent,
}

/// A place in S3 that a variable of the sandbox names.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct NamedPlace {
    pub url: S3Url,
    /// Whether a canary lies in it.
    pub tested: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Open,
    Closed,
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum When {
    WhileRunning,
    AfterExit,
    /// The probe's output did not come as it was printed, so the host cannot tell when it ended.
    Unknown,
}
