//! Which requests on a bucket the trails' selectors leave out.
//!
//! Selectors show only what is logged now, not what was when the logs were written. So they can raise a doubt, but
//! never settle one.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value as Json;

use super::{Answer, Bucket, at, texts_at};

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

#[derive(Debug, Default)]
pub(crate) struct Trails {
    /// The collection asked for trails, so having none means something.
    pub were_listed: bool,
    by_arn: BTreeMap<String, Trail>,
    /// By the trail's ARN, or else its name.
    selectors: BTreeMap<String, Json>,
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
        let asked = answer.parameters["TrailName"]
            .as_str()
            .or(answer.parameters["Name"].as_str());
        let asked = asked.unwrap_or_default().to_owned();
        match answer.command.as_str() {
            "describe-trails" => {
                self.were_listed = true;
                for trail in at(&answer.output, "trailList.*") {
                    self.add_trail(trail, answer);
                }
            }
            "get-event-selectors" => _ = self.selectors.insert(asked, answer.output.clone()),
            "get-trail-status" if answer.output["IsLogging"] == false => {
                _ = self.stopped.insert(asked)
            }
            _ => {}
        }
    }

    fn add_trail(&mut self, trail: &Json, answer: &Answer) {
        let text = |field: &str| trail[field].as_str().map(str::to_owned);
        let name = text("Name").unwrap_or_default();
        let account =
            Some(answer.account().to_owned()).filter(|_| trail["IsOrganizationTrail"] != true);
        let region = text("HomeRegion")
            .or(answer.region.clone())
            .filter(|_| trail["IsMultiRegionTrail"] != true);
        self.by_arn.insert(
            text("TrailARN").unwrap_or_else(|| name.clone()),
            Trail {
                name,
                account,
                region,
            },
        );
    }

    /// The most that any one trail logs. `about` is None for a bucket that the collection does not list.
    pub fn logging(&self, bucket: &str, about: Option<&Bucket>, direction: Direction) -> Logging {
        let mut most = Logging::None;
        for (arn, trail) in &self.by_arn {
            let is_stopped = self.stopped.contains(arn) || self.stopped.contains(&trail.name);
            if is_stopped || about.is_some_and(|bucket| !trail.reaches(bucket)) {
                continue;
            }
            let Some(selectors) = self.selectors.get(arn).or(self.selectors.get(&trail.name))
            else {
                continue;
            };
            for selector in at(selectors, "EventSelectors.*") {
                most = most.max(basic(selector, bucket, direction));
            }
            for selector in at(selectors, "AdvancedEventSelectors.*") {
                most = most.max(advanced(selector, bucket, direction));
            }
        }
        most
    }
}

impl Trail {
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
        return if "arn:aws".starts_with(start.trim_end_matches(':')) {
            Logging::All
        } else {
            Logging::None
        };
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

fn basic(selector: &Json, bucket: &str, direction: Direction) -> Logging {
    let other_direction = if direction == Direction::Reads {
        "WriteOnly"
    } else {
        "ReadOnly"
    };
    let mut most = Logging::None;
    if selector["ReadWriteType"] != other_direction {
        for resource in at(selector, "DataResources.*")
            .into_iter()
            .filter(|one| one["Type"] == "AWS::S3::Object")
        {
            for start in texts_at(resource, "Values.*") {
                most = most.max(starting_with(start, bucket));
            }
        }
    }
    most
}

/// An event is logged if it passes the test on every field.
fn advanced(selector: &Json, bucket: &str, direction: Direction) -> Logging {
    let mut least = Logging::All;
    let mut is_for_objects = false;
    for test in at(selector, "FieldSelectors.*") {
        let equals = |value: &str| {
            let is_equal = texts_at(test, "Equals.*")
                .iter()
                .any(|one| one.eq_ignore_ascii_case(value));
            if is_equal {
                Logging::All
            } else {
                Logging::None
            }
        };
        least = least.min(match test["Field"].as_str().unwrap_or_default() {
            "eventCategory" => equals("Data"),
            "readOnly" => equals(if direction == Direction::Reads {
                "true"
            } else {
                "false"
            }),
            "resources.type" => {
                is_for_objects = true;
                let is_directory_bucket = bucket.ends_with("--x-s3");
                equals(if is_directory_bucket {
                    "AWS::S3Express::Object"
                } else {
                    "AWS::S3::Object"
                })
            }
            "resources.ARN" => of_arns(test, bucket),
            "eventSource" if equals("s3.amazonaws.com") == Logging::All => Logging::All,
            // A test on the caller or on the event's name leaves some requests out.
            _ => Logging::Some,
        });
    }
    if is_for_objects { least } else { Logging::None }
}

/// An ARN passes if it matches any value that selects, and no value that deselects.
fn of_arns(test: &Json, bucket: &str) -> Logging {
    let values = |operator: &str| texts_at(test, &format!("{operator}.*"));
    let one_object = |arn: &str| starting_with(arn, bucket).min(Logging::Some);
    let mut selected = Vec::new();
    selected.extend(
        values("StartsWith")
            .into_iter()
            .map(|start| starting_with(start, bucket)),
    );
    selected.extend(values("Equals").into_iter().map(one_object));
    selected.extend(values("EndsWith").into_iter().map(|_| Logging::Some));
    let mut left_out = Vec::new();
    left_out.extend(
        values("NotStartsWith")
            .into_iter()
            .map(|start| starting_with(start, bucket)),
    );
    left_out.extend(values("NotEquals").into_iter().map(one_object));
    left_out.extend(values("NotEndsWith").into_iter().map(|_| Logging::Some));
    let selected = selected.into_iter().max().unwrap_or(Logging::All);
    match left_out.into_iter().max().unwrap_or(Logging::None) {
        Logging::None => selected,
        Logging::Some => selected.min(Logging::Some),
        Logging::All => Logging::None,
    }
}
