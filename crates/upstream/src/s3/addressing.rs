//! Whether a request names its bucket in the path or in the host name.

use aws_types::os_shim_internal::{Env, Fs};
use s3diode_types::{Access, AddressingStyle};

/// If this is false, the SDK still uses the path where the host name cannot hold the bucket, as with
/// an IP address.
pub(super) async fn forces_path_style(access: &Access, has_endpoint: bool) -> bool {
    let style = match access.addressing_style {
        Some(style) => Some(style),
        None => style_in_profile(access).await,
    };
    match style {
        Some(AddressingStyle::Path) => true,
        Some(AddressingStyle::Virtual) => false,
        // Few servers other than AWS have a host name for each bucket.
        Some(AddressingStyle::Auto) | None => has_endpoint,
    }
}

/// The AWS CLI reads an indented `addressing_style` below a profile's `s3 =`, and the SDK does not.
#[allow(deprecated, reason = "the type's new name is in the crate aws-runtime")]
async fn style_in_profile(access: &Access) -> Option<AddressingStyle> {
    let files = aws_config::profile::profile_file::ProfileFiles::default();
    let name = access.profile.clone().map(Into::into);
    let profiles = aws_config::profile::load(&Fs::real(), &Env::real(), &files, name).await;
    for line in profiles.ok()?.get("s3")?.lines() {
        if let Some((key, value)) = line.split_once('=')
            && key.trim() == "addressing_style"
        {
            return value.trim().parse().ok();
        }
    }
    None
}
