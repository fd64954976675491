//! An account's trails: whether each is logging, and which events it selects.

use std::collections::BTreeMap;

use futures_util::future::{join, join_all};

use crate::aws_cli::Call;
use crate::record::Recorder;

pub async fn collect(recorder: Recorder<'_>, regions: &[String]) {
    let listing = |region| Call::new("cloudtrail", "describe-trails").at(region);
    let listings = regions
        .iter()
        .map(|region| recorder.record(listing(region)));
    let outputs = join_all(listings).await;

    // A trail of all regions is listed in each of them. It is asked about once, in its home region
    // if possible.
    let mut region_of_trail = BTreeMap::new();
    for (region, output) in regions.iter().zip(&outputs) {
        let Some(output) = output else { continue };
        let call = listing(region);
        for trail in recorder.items(&call, output, "trailList") {
            let Some(arn) = trail["TrailARN"].as_str() else {
                recorder.gap(&call, "a trail has no TrailARN");
                continue;
            };
            if trail["HomeRegion"] == *region || !region_of_trail.contains_key(arn) {
                region_of_trail.insert(arn, region);
            }
        }
    }

    // Only its ARN names a trail of another region, or of the organization.
    let details = region_of_trail.into_iter().map(|(arn, region)| {
        let status = Call::new("cloudtrail", "get-trail-status")
            .at(region)
            .with("Name", arn);
        let selectors = Call::new("cloudtrail", "get-event-selectors")
            .at(region)
            .with("TrailName", arn);
        join(recorder.record(status), recorder.record(selectors))
    });
    join_all(details).await;
}
