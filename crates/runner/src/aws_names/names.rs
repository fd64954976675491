//! Which of S3's host names a sandbox knows.
//!
//! `/etc/hosts` has no wildcards, and the C library reads through it for every look-up. Each bucket
//! has over a hundred names, so only so many buckets get all of theirs.

use s3diode_gateway::REGION;

const MAX_BUCKETS_IN_EVERY_REGION: usize = 16;
/// Up to this number, buckets get the names that a client uses unless the code names a region.
const MAX_BUCKETS_WITH_NAMES: usize = 256;

/// Each of AWS's domains, with its public regions.
pub const DOMAINS: [(&str, &[&str]); 3] = [
    ("amazonaws.com", &REGIONS),
    ("amazonaws.com.cn", &["cn-north-1", "cn-northwest-1"]),
    ("amazonaws.eu", &["eusc-de-east-1"]),
];
const REGIONS: [&str; 36] = [
    "af-south-1",
    "ap-east-1",
    "ap-east-2",
    "ap-northeast-1",
    "ap-northeast-2",
    "ap-northeast-3",
    "ap-south-1",
    "ap-south-2",
    "ap-southeast-1",
    "ap-southeast-2",
    "ap-southeast-3",
    "ap-southeast-4",
    "ap-southeast-5",
    "ap-southeast-6",
    "ap-southeast-7",
    "ca-central-1",
    "ca-west-1",
    "eu-central-1",
    "eu-central-2",
    "eu-north-1",
    "eu-south-1",
    "eu-south-2",
    "eu-west-1",
    "eu-west-2",
    "eu-west-3",
    "il-central-1",
    "me-central-1",
    "me-south-1",
    "mx-central-1",
    "sa-east-1",
    "us-east-1",
    "us-east-2",
    "us-gov-east-1",
    "us-gov-west-1",
    "us-west-1",
    "us-west-2",
];
/// The endpoints that name no region, apart from `s3.amazonaws.com`.
const OTHER_GLOBAL_ENDPOINTS: [&str; 3] = [
    "s3-external-1.amazonaws.com",
    "s3-accelerate.amazonaws.com",
    "s3-accelerate.dualstack.amazonaws.com",
];

#[derive(Debug)]
pub struct Names {
    /// The most used names come first, since a look-up ends at the first match.
    pub all: Vec<String>,
    /// Says which names are missing, if the run has too many buckets.
    pub hint: Option<String>,
}

impl Names {
    pub fn of_buckets(buckets: &[&str]) -> Self {
        let usual = [
            "s3.amazonaws.com".to_owned(),
            format!("s3.{REGION}.amazonaws.com"),
        ];
        let mut others = other_endpoints();
        others.retain(|endpoint| !usual.contains(endpoint));

        let mut all = Vec::new();
        add_names(&mut all, &usual, buckets, MAX_BUCKETS_WITH_NAMES);
        add_names(&mut all, &others, buckets, MAX_BUCKETS_IN_EVERY_REGION);
        Self {
            all,
            hint: hint_of_missing_names(buckets),
        }
    }
}

/// Adds each endpoint itself, and its name for each of the first `max_buckets` buckets.
fn add_names(names: &mut Vec<String>, endpoints: &[String], buckets: &[&str], max_buckets: usize) {
    names.extend_from_slice(endpoints);
    for bucket in buckets.iter().take(max_buckets) {
        for endpoint in endpoints {
            names.push(format!("{bucket}.{endpoint}"));
        }
    }
}

fn other_endpoints() -> Vec<String> {
    let mut endpoints = OTHER_GLOBAL_ENDPOINTS.map(String::from).to_vec();
    for (domain, regions) in DOMAINS {
        for region in regions {
            endpoints.push(format!("s3.{region}.{domain}"));
            endpoints.push(format!("s3.dualstack.{region}.{domain}"));
            endpoints.push(format!("s3-{region}.{domain}"));
            // Only the regions in the United States and Canada have FIPS endpoints.
            if region.starts_with("us-") || region.starts_with("ca-") {
                endpoints.push(format!("s3-fips.{region}.{domain}"));
                endpoints.push(format!("s3-fips.dualstack.{region}.{domain}"));
            }
        }
    }
    endpoints
}

fn hint_of_missing_names(buckets: &[&str]) -> Option<String> {
    let first_without = buckets.get(MAX_BUCKETS_IN_EVERY_REGION)?;
    let mut hint = format!(
        "the run has {} buckets, so those from {first_without} on in alphabetical order have AWS \
         host names only in {REGION}",
        buckets.len()
    );
    if let Some(first_without_any) = buckets.get(MAX_BUCKETS_WITH_NAMES) {
        hint += &format!(", and those from {first_without_any} on have none");
    }
    Some(hint + "; use path-style addresses, or the endpoint in AWS_ENDPOINT_URL")
}
