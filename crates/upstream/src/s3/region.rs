//! The region that a place's first request goes to.

use aws_config::environment::EnvironmentVariableRegionProvider;
use aws_config::imds::region::ImdsRegionProvider;
use aws_config::meta::region::RegionProviderChain;
use aws_config::profile::ProfileFileRegionProvider;
use aws_sdk_s3::config::Region;
use s3diode_types::Access;
use tokio::sync::OnceCell;

pub(super) const LAST_RESORT: Region = Region::from_static("us-east-1");

/// The instance is asked once, because a machine that is not on EC2 may wait a second for no answer.
static OF_INSTANCE: OnceCell<Option<Region>> = OnceCell::const_new();

/// A bucket in another region says where it is, but only to a request that reaches S3. Behind a
/// regional VPC endpoint, in GovCloud and in China, a request to us-east-1 does not.
pub(super) async fn first_region(access: &Access) -> Region {
    if let Some(region) = configured(access).await {
        return region;
    }
    match OF_INSTANCE.get_or_init(ask_instance).await {
        Some(region) => region.clone(),
        None => LAST_RESORT,
    }
}

async fn configured(access: &Access) -> Option<Region> {
    let mut in_profile = ProfileFileRegionProvider::builder();
    if let Some(name) = &access.profile {
        in_profile = in_profile.profile_name(name);
    }
    RegionProviderChain::first_try(access.region.clone().map(Region::new))
        .or_else(EnvironmentVariableRegionProvider::new())
        .or_else(in_profile.build())
        .region()
        .await
}

/// The SDK's provider sends nothing if `AWS_EC2_METADATA_DISABLED` is true.
async fn ask_instance() -> Option<Region> {
    let region = ImdsRegionProvider::builder().build().region().await?;
    // Outside AWS, something else may answer at the metadata address.
    if s3diode_types::is_region_name(region.as_ref()) {
        Some(region)
    } else {
        None
    }
}
