//! Which requests on a bucket the trails' selectors leave out.
//!
//! Selectors show only what is logged now, not what was when the logs were written. So they can
//! raise a doubt, but never settle one.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value as Json;

use super::document::{Answer, texts_at, values_at};

/// Where one of the user's buckets is, which decides the trails that can log it.
#[derive(Debug)]
pub(crate) struct Bucket {
    pub account: String,
    pub region: Option<String>,
}

/// The two kinds of request that a trail selects separately.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Direction {
    Reads,
    Writes,
}

impl Direction {
    pub const BOTH: [Self; 2] = [Self::Reads, Self::Writes];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Reads => "reads",
            Self::Writes => "writes",
        }
    }
}

/// How many of a bucket's reads, or of its writes, are logged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Logging {
    None,
    Some,
    All,
}

impl Logging {
    fn all_if(condition: bool) -> Self {
        if condition { Self::All } else { Self::None }
    }
}

/// The trails of a collection.
#[derive(Debug, Default)]
pub(crate) struct Trails {
    /// Whether the collection asked for trails. If it did, having none means that nothing is
    /// logged.
    pub were_listed: bool,
    by_arn: BTreeMap<String, Trail>,
    /// By the trail's ARN, or else its name.
    selectors: BTreeMap<String, Json>,
    /// The ARNs or names of the trails that are not logging.
    stopped: BTreeSet<String>,
}

#[derive(Debug)]
struct Trail {
    name: String,
    /// None for an organisation's trail.
    account: Option<String>,
    /// None for a trail of all regions.
    region: Option<String>,
}

impl Trails {
    pub(super) fn add(&mut self, answer: &Answer) {
        let parameters = &answer.parameters;
        let trail_name = parameters["TrailName"]
            .as_str()
            .or(parameters["Name"].as_str());
        let trail_name = trail_name.unwrap_or_default().to_owned();
        match answer.command.as_str() {
            "describe-trails" => {
                self.were_listed = true;
                for trail in values_at(&answer.output, "trailList.*") {
                    self.add_trail(trail, answer);
                }
            }
            "get-event-selectors" => {
                self.selectors.insert(trail_name, answer.output.clone());
            }
            "get-trail-status" if answer.output["IsLogging"] == false => {
                self.stopped.insert(trail_name);
            }
            _ => {}
        }
    }

    fn add_trail(&mut self, trail: &Json, answer: &Answer) {
        let text = |field: &str| trail[field].as_str().map(str::to_owned);
        let name = text("Name").unwrap_or_default();
        let arn = text("TrailARN").unwrap_or_else(|| name.clone());
        let mut account = None;
        if trail["IsOrganizationTrail"] != true {
            account = Some(answer.account().to_owned());
        }
        let mut region = None;
        if trail["IsMultiRegionTrail"] != true {
            region = text("HomeRegion").or(answer.region.clone());
        }
        self.by_arn.insert(
            arn,
            Trail {
                name,
                account,
                region,
            },
        );
    }

    /// The most that any one trail logs of a bucket. `listed` is `None` for a bucket that the
    /// collection does not list.
    pub fn logging(&self, bucket: &str, listed: Option<&Bucket>, direction: Direction) -> Logging {
        let mut logging = Logging::None;
        for (arn, trail) in &self.by_arn {
            let is_stopped = self.stopped.contains(arn) || self.stopped.contains(&trail.name);
            if is_stopped || listed.is_some_and(|bucket| !trail.reaches(bucket)) {
                continue;
            }
            let Some(selectors) = self.selectors.get(arn).or(self.selectors.get(&trail.name))
            else {
                continue;
            };
            for selector in values_at(selectors, "EventSelectors.*") {
                logging = logging.max(basic_selector(selector, bucket, direction));
            }
            for selector in values_at(selectors, "AdvancedEventSelectors.*") {
                logging = logging.max(advanced_selector(selector, bucket, direction));
            }
        }
        logging
    }
}

impl Trail {
    /// Whether the bucket is in an account and a region that the trail covers.
    fn reaches(&self, bucket: &Bucket) -> bool {
        let is_in_account = self
            .account
            .as_ref()
            .is_none_or(|account| *account == bucket.account);
        let is_elsewhere =
            self.region.is_some() && bucket.region.is_some() && self.region != bucket.region;
        is_in_account && !is_elsewhere
    }
}

/// How many of a bucket's objects have ARNs that start with this text.
fn starting_with(start: &str, bucket: &str) -> Logging {
    let Some((_, path)) = start.split_once(":s3") else {
        return Logging::all_if("arn:aws".starts_with(start.trim_end_matches(':')));
    };
    let objects = format!(":::{bucket}/");
    if objects.starts_with(path) {
        Logging::All
    } else if path.starts_with(&objects) {
        Logging::Some
    } else {
        Logging::None
    }
}

/// What one of a trail's `EventSelectors` logs of a bucket.
fn basic_selector(selector: &Json, bucket: &str, direction: Direction) -> Logging {
    let other_direction = match direction {
        Direction::Reads => "WriteOnly",
        Direction::Writes => "ReadOnly",
    };
    if selector["ReadWriteType"] == other_direction {
        return Logging::None;
    }
    let mut logging = Logging::None;
    for resource in values_at(selector, "DataResources.*") {
        if resource["Type"] == "AWS::S3::Object" {
            for start in texts_at(resource, "Values.*") {
                logging = logging.max(starting_with(start, bucket));
            }
        }
    }
    logging
}

/// What one of a trail's `AdvancedEventSelectors` logs of a bucket. An event is logged if it passes
/// the test on every field.
fn advanced_selector(selector: &Json, bucket: &str, direction: Direction) -> Logging {
    let read_only = match direction {
        Direction::Reads => "true",
        Direction::Writes => "false",
    };
    let is_directory_bucket = bucket.ends_with("--x-s3");
    let object_type = if is_directory_bucket {
        "AWS::S3Express::Object"
    } else {
        "AWS::S3::Object"
    };
    let mut logging = Logging::All;
    let mut tests_the_type = false;
    for test in values_at(selector, "FieldSelectors.*") {
        let passing = match test["Field"].as_str().unwrap_or_default() {
            "eventCategory" => Logging::all_if(accepts(test, "Data")),
            "readOnly" => Logging::all_if(accepts(test, read_only)),
            "resources.type" => {
                tests_the_type = true;
                Logging::all_if(accepts(test, object_type))
            }
            "resources.ARN" => passing_arn_test(test, bucket),
            "eventSource" if accepts(test, "s3.amazonaws.com") => Logging::All,
            // A test on the caller or on the event's name leaves some requests out.
            _ => Logging::Some,
        };
        logging = logging.min(passing);
    }
    if tests_the_type {
        logging
    } else {
        Logging::None
    }
}

/// Whether a field selector has this value in its `Equals`.
fn accepts(test: &Json, value: &str) -> bool {
    texts_at(test, "Equals.*")
        .iter()
        .any(|accepted| accepted.eq_ignore_ascii_case(value))
}

/// How many of a bucket's objects match the values of a test's `StartsWith`, `Equals` and
/// `EndsWith`, with `negation` in front of each operator's name. `None` if there is no such value.
fn matching_arns(test: &Json, negation: &str, bucket: &str) -> Option<Logging> {
    let mut matches = Vec::new();
    for start in texts_at(test, &format!("{negation}StartsWith.*")) {
        matches.push(starting_with(start, bucket));
    }
    for arn in texts_at(test, &format!("{negation}Equals.*")) {
        // A whole ARN matches one object at most.
        matches.push(starting_with(arn, bucket).min(Logging::Some));
    }
    if !texts_at(test, &format!("{negation}EndsWith.*")).is_empty() {
        matches.push(Logging::Some);
    }
    matches.into_iter().max()
}

/// An ARN passes if it matches any value that selects, and no value that deselects.
fn passing_arn_test(test: &Json, bucket: &str) -> Logging {
    let selected = matching_arns(test, "", bucket).unwrap_or(Logging::All);
    let deselected = matching_arns(test, "Not", bucket).unwrap_or(Logging::None);
    match deselected {
        Logging::None => selected,
        Logging::Some => selected.min(Logging::Some),
        Logging::All => Logging::None,
    }
}
