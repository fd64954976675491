//! Whether a request names its bucket in the path or in the host name.

use s3diode_types::{Access, AddressingStyle};

use super::profile::Profile;

/// If this is false, the SDK still uses the path where the host name cannot hold the bucket, as with
/// an IP address.
pub(super) fn forces_path_style(access: &Access, profile: &Profile, has_endpoint: bool) -> bool {
    let style = match access.addressing_style {
        Some(style) => Some(style),
        None => style_in_profile(profile),
    };
    match style {
        Some(AddressingStyle::Path) => true,
        Some(AddressingStyle::Virtual) => false,
        // Few servers other than AWS have a host name for each bucket.
        Some(AddressingStyle::Auto) | None => has_endpoint,
    }
}

/// The AWS CLI reads an indented `addressing_style` below a profile's `s3 =`, and the SDK does not.
fn style_in_profile(profile: &Profile) -> Option<AddressingStyle> {
    for line in profile.get("s3")?.lines() {
        if let Some((key, value)) = line.split_once('=')
            && key.trim() == "addressing_style"
        {
            return value.trim().parse().ok();
        }
    }
    None
}
