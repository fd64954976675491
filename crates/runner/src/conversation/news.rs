//! Finding the outputs that a command has made or changed.

use std::collections::BTreeMap;

use s3diode_gateway::Gateway;
use s3diode_store::Origin;
use s3diode_types::S3Url;

use crate::files::ChangedFile;

/// A reply names at most this many outputs.
const MAX_NAMED: usize = 1000;

/// The ETag that each output had at the end of the last command.
#[derive(Debug, Default)]
pub struct Reported(BTreeMap<S3Url, String>);

impl Reported {
    /// Starts from the outputs of earlier connections, which are no news.
    pub fn new(gateway: &Gateway) -> Self {
        let mut reported = Self::default();
        reported.news(gateway);
        reported
    }

    /// The outputs that were made or changed since the last call. Each has the path of its file, or
    /// its URL if the code wrote to that.
    pub fn news(&mut self, gateway: &Gateway) -> Vec<ChangedFile> {
        let before = std::mem::take(&mut self.0);
        let mut news = Vec::new();
        for (object, etag) in gateway.written_with_etags() {
            if before.get(&object.url) != Some(&etag) && news.len() < MAX_NAMED {
                let path = match object.origin {
                    Some(Origin::File { path, .. }) => path,
                    _ => object.url.to_string(),
                };
                news.push(ChangedFile {
                    path,
                    bytes: object.size,
                });
            }
            self.0.insert(object.url, etag);
        }
        news
    }
}
