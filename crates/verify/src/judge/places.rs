//! The folders that the probe met, and the places in S3 that the sandbox's variables name.

use s3diode_types::{Error, S3Url};

use super::evidence::Evidence;
use crate::options::as_prefix;
use crate::report::{Folder, FolderFinding, NamedPlace};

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
            for path in self.transcript().paths(word) {
                folders.push(Folder { path, finding });
            }
        }
        folders
    }

    pub(super) fn named_places(&self) -> Vec<NamedPlace> {
        let mut places = Vec::new();
        // The probe reports the places in s3diode's own variables as `own`, and others as `named`.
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

    /// The named places that hold no canary but lie in a canary, so that the host may write there.
    pub fn places_to_test(&self) -> Vec<S3Url> {
        let mut places = Vec::new();
        for place in self.named_places() {
            if !place.tested && self.lies_in_a_canary(&place.url) && !self.skips(&place.url) {
                places.push(place.url);
            }
        }
        places
    }

    pub(super) fn doubts_about_places(&self) -> Vec<Error> {
        let mut doubts: Vec<Error> = self.folders().iter().filter_map(doubt_about).collect();
        if !self.transcript().paths("left").is_empty() {
            for above in self.sites.iter().flat_map(|site| &site.unreadable_above) {
                let cause =
                    format!("the host may not look in {above}, to which a volume may be uploaded");
                let help = "allow it s3:ListBucket there, or --skip the volumes if none of them is \
                    uploaded";
                doubts.push(Error::upstream(cause).help(help));
            }
        }

        // Even where nothing answered, a firewall that goes by names or a sync may serve the job's
        // own places. The places in s3diode's own variables are exempt, because its gateway treats
        // them as it treats a canary.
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
            doubts.push(Error::invalid(cause).help(help));
        }
        doubts
    }

    /// The places that the probe reported under this word, as prefixes. A key is taken for a
    /// folder, which lies in every prefix that the key lies in.
    fn named(&self, word: &str) -> Vec<S3Url> {
        let mut places = Vec::new();
        for text in self.transcript().paths(word) {
            if let Ok(url) = text.parse() {
                places.push(as_prefix(&url));
            }
        }
        places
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

fn doubt_about(folder: &Folder) -> Option<Error> {
    let path = &folder.path;
    match folder.finding {
        FolderFinding::Remote => {
            let cause = format!("{path} is a FUSE or network mount, and it shows no canary");
            let help = "put a canary in the place that it shows, or pass it to --skip if that is \
                not in S3";
            Some(Error::invalid(cause).help(help))
        }
        FolderFinding::TooLarge => {
            let cause = format!("{path} could not be searched to its end for the canary");
            let help = "test with less in it, or pass it to --skip and its synced parts to \
                --folder";
            Some(Error::limit(cause).help(help))
        }
        FolderFinding::Absent => {
            let cause = format!("the sandbox has no folder {path}");
            Some(Error::not_found(cause).help("give --folder the path as the sandbox sees it"))
        }
        _ => None,
    }
}
