//! What the console needs from the server that it is a part of.

use std::sync::Arc;

use s3diode_engine::served::OutputContents;
use s3diode_engine::{
    Attempt, ExactPart, Receipt, Record, Records, Revision, StoredCode, WorkFile,
};
use s3diode_types::{LabelledDigest, Result, RunId};

/// How a person proves who they are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Proof {
    /// They type a tenant's token.
    Token,
    /// They open the link that `s3diode review` has printed.
    Link,
}

/// Turns secrets into reviewers. No method blocks.
pub trait Backend: Send + Sync {
    /// The reviewer whose secret this is.
    fn sign_in(&self, secret: &str) -> Result<Arc<dyn Reviewer>>;

    /// The reviewer who has signed in with this secret, as they are now. `None` ends the session.
    fn resume(&self, secret: &str) -> Option<Arc<dyn Reviewer>>;
}

/// The runs as one person may see and change them. Each method that returns a `Result` blocks, and
/// checks the person's rights itself.
pub trait Reviewer: Send + Sync {
    /// The tenant's name, if the server has tenants.
    fn tenant(&self) -> Option<&str>;

    /// Whether the pages offer a release.
    fn may_release(&self) -> bool;

    /// Whether the pages offer a discard.
    fn may_discard(&self) -> bool;

    fn records(&self) -> Result<Records>;

    /// A reviewer who gets a run's receipt may also read its list of inputs.
    fn receipt(&self, id: &RunId) -> Result<Receipt>;

    /// The number of warnings of a run that [`Reviewer::records`] has listed. It is a part of that
    /// listing, and does not count as opening the run.
    fn count_warnings(&self, record: &Record) -> Result<usize>;

    fn code(&self, id: &RunId) -> Result<Option<StoredCode>>;

    fn work_file(&self, id: &RunId, file: &WorkFile) -> Result<OutputContents>;

    /// The contents of the output at `index` of the receipt.
    fn output(&self, receipt: &Receipt, index: usize) -> Result<OutputContents>;

    fn release(&self, id: &RunId, choice: Choice) -> Result<Attempt>;

    /// Fails unless the run still has the revision `seen`.
    fn discard(&self, id: &RunId, seen: Revision) -> Result<()>;
}

/// What a reviewer has chosen to release.
#[derive(Debug)]
pub struct Choice {
    /// The digest of the receipt that the reviewer was shown.
    pub expect: LabelledDigest,
    /// Some of that receipt's changes, or `None` for the whole run.
    pub exactly: Option<ExactPart>,
    pub overwrite: bool,
    pub add: bool,
}
