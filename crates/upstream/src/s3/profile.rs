//! The AWS profile that applies to a place, for the settings that the AWS CLI reads and the SDK does not.

use aws_config::profile::ProfileSet;
use aws_types::os_shim_internal::{Env, Fs};
use s3diode_types::Access;

pub(super) struct Profile {
    /// It is `None` if nothing names a profile, so that the default profile applies.
    pub chosen_name: Option<String>,
    /// It is `None` if the files cannot be parsed. The SDK reports that when it loads credentials.
    all: Option<ProfileSet>,
}

/// What a person has to do before a profile gives credentials.
#[derive(Clone, Debug)]
pub(super) enum SignIn {
    /// Run `aws login` for the profile with this name.
    Console(String),
    /// Type the code of the `mfa_serial` in the profile with this name.
    Mfa(String),
}

impl Profile {
    #[allow(deprecated, reason = "the type's new name is in the crate aws-runtime")]
    pub async fn load(access: &Access) -> Self {
        let chosen_name = chosen_name(access);
        let files = aws_config::profile::profile_file::ProfileFiles::default();
        let name = chosen_name.clone().map(Into::into);
        let all = aws_config::profile::load(&Fs::real(), &Env::real(), &files, name).await;
        Self {
            chosen_name,
            all: all.ok(),
        }
    }

    pub fn name(&self) -> &str {
        self.chosen_name.as_deref().unwrap_or("default")
    }

    pub fn get(&self, setting: &str) -> Option<&str> {
        self.all.as_ref()?.get(setting)
    }

    pub fn exists(&self) -> bool {
        match &self.all {
            Some(all) => all.get_profile(self.name()).is_some(),
            None => false,
        }
    }

    /// Follows each `source_profile`, because a role's credentials depend on those of its source.
    pub fn sign_in(&self) -> Option<SignIn> {
        let all = self.all.as_ref()?;
        let mut name = self.name();
        // The sources may form a circle, and a chain without a circle has each profile at most once.
        for _ in all.profiles() {
            let profile = all.get_profile(name)?;
            if profile.get("mfa_serial").is_some() && profile.get("role_arn").is_some() {
                return Some(SignIn::Mfa(name.to_owned()));
            }
            if profile.get("login_session").is_some() {
                return Some(SignIn::Console(name.to_owned()));
            }
            name = profile.get("source_profile")?;
        }
        None
    }
}

/// The name of the place's profile, or else the name that the environment gives.
fn chosen_name(access: &Access) -> Option<String> {
    if let Some(name) = &access.profile {
        return Some(name.clone());
    }
    variable("AWS_PROFILE").or_else(|| variable("AWS_DEFAULT_PROFILE"))
}

/// The value of an environment variable, unless it is empty.
pub(super) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}
