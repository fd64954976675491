//! What the user asks to be collected, and the limits on that.

use s3diode_types::{Error, Result};

const MAX_PROFILES: usize = 1000;
const MAX_JOBS: usize = 64;

#[derive(Debug)]
pub struct Options {
    /// If this is empty, the AWS CLI's usual credentials are used.
    pub profiles: Vec<String>,
    /// A profile that may read the organization's policies, as a member account may not.
    pub organization_profile: Option<String>,
    /// If this is empty, every region that an account has enabled is read.
    pub regions: Vec<String>,
    /// Whether the user knows that no code runs outside `regions`, so leaving the others out is no
    /// gap.
    pub no_other_regions: bool,
    /// How many calls run at once.
    pub jobs: usize,
}

impl Options {
    pub(crate) fn check(&self) -> Result<()> {
        if !(1..=MAX_JOBS).contains(&self.jobs) {
            let error = Error::invalid(format!("--jobs is {}", self.jobs));
            return Err(error.help(format!("give 1 to {MAX_JOBS}")));
        }
        if self.profiles.len() > MAX_PROFILES {
            let error = Error::limit(format!("there are {} profiles", self.profiles.len()));
            let help =
                format!("give at most {MAX_PROFILES}, and pass several collections to audit");
            return Err(error.help(help));
        }
        for profile in self.profiles.iter().chain(&self.organization_profile) {
            // The AWS CLI would take an empty name for its default profile, which may be of another
            // account.
            if profile.is_empty() {
                let error = Error::invalid("a profile's name is empty");
                return Err(error.help("check the variable that it came from"));
            }
        }
        for region in &self.regions {
            if !is_region(region) {
                let error = Error::invalid(format!("\"{region}\" is not a region"));
                return Err(error.help("write it as in eu-west-1"));
            }
        }
        Ok(())
    }
}

/// Whether a name has the form of a region's, and so is safe in a host name and in a flag.
pub(crate) fn is_region(name: &str) -> bool {
    let is_plain = name
        .bytes()
        .all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-');
    is_plain && name.contains('-') && name.len() <= 40
}
