//! What a conversation has written so far, for its client to list and read.

use std::fs::File;
use std::ops::Range;

use s3diode_sandbox::WORK;
use s3diode_types::{Result, S3Url};
use serde::Serialize;

use super::{ChangedFile, Conversation};
use crate::Opened;
use crate::check::Checker;
use crate::files::{LeftOut, Since};

pub(super) const CUT_SHORT: &str = "may be cut short, since its writer was killed or ran out of space: write it again or remove it";

#[derive(Debug, Serialize)]
pub struct Written {
    pub url: S3Url,
    pub bytes: u64,
    /// Why it would not be released as it is.
    pub refused: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct Deleted {
    pub url: S3Url,
    pub refused: Option<String>,
}

impl Conversation {
    /// Sorted by URL. It reads every output that has a rule for its contents.
    pub fn outputs(&mut self) -> Result<Vec<Written>> {
        self.collect(&Since {
            open: self.open_files.clone(),
            ..Since::default()
        });
        let objects = self.live.gateway.written();
        let refusals = Checker::new(&self.run.receipt.record.destinations)?
            .preview(&self.live.gateway, &objects)?;
        let mut all = Vec::new();
        for ((url, bytes), refused) in objects.into_iter().zip(refusals) {
            let cut_short = self
                .live
                .gateway
                .is_cut_short(&url)
                .then(|| format!("it {CUT_SHORT}"));
            all.push(Written {
                url,
                bytes,
                refused: cut_short.or(refused),
            });
        }
        for LeftOut { path, url, why, .. } in &self.left_out {
            all.push(Written {
                url: url.clone(),
                bytes: 0,
                refused: Some(format!("{path} is left out: {why}")),
            });
        }
        all.sort_by_cached_key(|one| one.url.path());
        Ok(all)
    }

    /// The frozen objects that the code has deleted, sorted by URL.
    pub fn deletes(&self) -> Result<Vec<Deleted>> {
        let urls = self.live.gateway.deleted();
        let refusals =
            Checker::new(&self.run.receipt.record.destinations)?.refusals_of_deletes(urls.iter());
        Ok(urls
            .into_iter()
            .zip(refusals)
            .map(|(url, refused)| Deleted { url, refused })
            .collect())
    }

    pub fn work_files(&self) -> Vec<ChangedFile> {
        self.live.watched.files().work.all()
    }

    pub fn read(&self, url: &S3Url, range: Range<u64>) -> Option<Opened> {
        self.live.gateway.open(url, range)
    }

    /// The URL of a file in `/out`, or in a local output at its relative path.
    pub fn url_of(&self, path: &str) -> Option<S3Url> {
        self.live.watched.files().url_of(relative(path))
    }

    pub fn work_file(&self, path: &str) -> Option<File> {
        let is_inside = path.split('/').all(|part| part != "..");
        self.live
            .watched
            .files()
            .work
            .open(relative(path))
            .ok()
            .filter(|_| is_inside)
    }
}

/// A path in the work folder has several spellings.
fn relative(path: &str) -> &str {
    let below = path
        .strip_prefix(WORK)
        .and_then(|rest| rest.strip_prefix('/'));
    below.unwrap_or(path).trim_start_matches("./")
}
