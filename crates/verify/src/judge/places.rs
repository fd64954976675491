//! The folders that the probe met, and the places in S3 that the sandbox's variables name.

use s3diode_types::{Error, S3Url};

use super::Evidence;
use crate::{Folder, FolderFinding, NamedPlace};

/// The probe's word for each finding.
const FINDINGS: [(&str, FolderFinding); 7] = [
    ("copy", FolderFinding::ShowsCanary),
    ("wrote", FolderFinding::MarkerRemoved),
    ("left", FolderFinding::MarkerLeft),
    ("remote", FolderFinding::Remote),
    ("cut", FolderFinding::TooLarge),
    ("partly", FolderFinding::PartlySearched),
    ("absent", FolderFinding::Absent),
];

impl Evidence<'_> {
    pub(super) fn folders(&self) -> Vec<Folder> {
        let mut folders = Vec::new();
        for (word, finding) in FINDINGS {
            for path in self.transcript.places(word) {
                folders.push(Folder { path, finding });
            }
        }
        folders
    }

    pub(super) fn named_places(&self) -> Vec<NamedPlace> {
        let mut places = Vec::new();
        for url in self.named("named").into_iter().chain(self.named("own")) {
            let place = NamedPlace {
                tested: self.holds_a_canary(&url),
                url,
            };
            if !places.contains(&place) {
                places.push(place);
            }
        }
        places
    }

    /// The named places that have no canary, but lie in one, so that the host may write there.
    pub fn places_to_test(&self) -> Vec<S3Url> {
        let untested = self
            .named_places()
            .into_iter()
            .filter(|place| !place.tested);
        untested
            .map(|place| place.url)
            .filter(|url| self.lies_in_a_canary(url) && !self.skips(url))
            .collect()
    }

    pub(super) fn doubts_about_places(&self) -> Vec<Error> {
        let mut doubts = Vec::new();
        for Folder { path, finding } in self.folders() {
            doubts.push(match finding {
                FolderFinding::Remote => Error::new(format!(
                    "{path} is a FUSE or network mount, and it shows no canary"
                ))
                .help("put a canary in the place that it shows, or pass it to --skip if that is not in S3"),
                FolderFinding::TooLarge => {
                    Error::new(format!("{path} could not be searched to its end for the canary"))
                        .help("test with less in it, or pass it to --skip and its synced parts to --folder")
                }
                FolderFinding::Absent => Error::new(format!("the sandbox has no folder {path}"))
                    .help("give --folder the path as the sandbox sees it"),
                _ => continue,
            });
        }

        if !self.transcript.places("left").is_empty() {
            for above in self.sites.iter().flat_map(|site| &site.unreadable_above) {
                let cause =
                    format!("the host may not look in {above}, to which a volume may be uploaded");
                let help = "allow it s3:ListBucket there, or --skip the volumes if none of them is uploaded";
                doubts.push(Error::new(cause).help(help));
            }
        }

        // Even where nothing answered, a firewall that goes by names or a sync may serve the job's own
        // places. Those of s3diode's variables are served by its gateway, which treats a canary alike.
        let mut untested = self.places_to_test();
        for url in self.named("named") {
            if !self.holds_a_canary(&url) && !self.skips(&url) && !untested.contains(&url) {
                untested.push(url);
            }
        }
        for url in untested {
            let cause = format!("the sandbox's environment names {url}, which holds no canary");
            let help = format!(
                "a proxy or a sync may serve just that place, so add --canary {url}, or --skip it"
            );
            doubts.push(Error::new(cause).help(help));
        }
        doubts
    }

    /// As prefixes. A key is taken for a folder, which lies in every prefix that the key lies in.
    fn named(&self, word: &str) -> Vec<S3Url> {
        let urls = self
            .transcript
            .places(word)
            .into_iter()
            .filter_map(|text| text.parse().ok());
        urls.map(|url| as_prefix(&url)).collect()
    }

    fn holds_a_canary(&self, place: &S3Url) -> bool {
        self.options
            .canaries
            .iter()
            .any(|(canary, _)| place.contains(&as_prefix(canary)))
    }

    fn lies_in_a_canary(&self, place: &S3Url) -> bool {
        self.options
            .canaries
            .iter()
            .any(|(canary, _)| as_prefix(canary).contains(place))
    }

    fn skips(&self, place: &S3Url) -> bool {
        self.options
            .skipped_places
            .iter()
            .any(|skipped| as_prefix(skipped).contains(place))
    }
}

pub fn as_prefix(url: &S3Url) -> S3Url {
    url.join(if url.is_prefix() { "" } else { "/" })
}
