//! Access keys in the files of the first EC2 tools and of boto 2, which the AWS CLI still reads.

use std::fs::File;
use std::path::{Path, PathBuf};

use aws_credential_types::Credentials;
use aws_credential_types::provider::error::CredentialsError;
use aws_credential_types::provider::{ProvideCredentials, future};
use s3diode_types::text::read_file;
use s3diode_types::{Error, Result, expand_tilde};

use super::profile::variable;

const MAX_BYTES: u64 = 1 << 20;
const BOTO_PATHS: [&str; 2] = ["/etc/boto.cfg", "~/.boto"];

/// The files to try, in their order.
#[derive(Debug)]
pub(super) struct LegacyKeys(Vec<KeyFile>);

#[derive(Debug)]
struct KeyFile {
    path: PathBuf,
    /// The heading above the keys. It is empty in a file that has no sections.
    heading: &'static str,
    id_setting: &'static str,
    secret_setting: &'static str,
}

impl LegacyKeys {
    /// Returns `None` if this machine has none of the files.
    pub fn find() -> Option<Self> {
        let mut files = Vec::new();
        if let Some(path) = variable("AWS_CREDENTIAL_FILE") {
            files.push(KeyFile {
                path: expand_tilde(Path::new(&path)),
                heading: "",
                id_setting: "AWSAccessKeyId",
                secret_setting: "AWSSecretKey",
            });
        }
        let boto_paths = match variable("BOTO_CONFIG") {
            Some(path) => vec![path],
            None => BOTO_PATHS.map(str::to_owned).to_vec(),
        };
        for path in boto_paths {
            let path = expand_tilde(Path::new(&path));
            // The AWS CLI passes over a boto file that it cannot open, which may be another user's.
            if path.is_file() && File::open(&path).is_ok() {
                files.push(KeyFile {
                    path,
                    heading: "[Credentials]",
                    id_setting: "aws_access_key_id",
                    secret_setting: "aws_secret_access_key",
                });
            }
        }
        if files.is_empty() {
            None
        } else {
            Some(Self(files))
        }
    }

    fn load(&self) -> Result<Credentials, CredentialsError> {
        for file in &self.0 {
            match file.keys() {
                Ok(Some(keys)) => return Ok(keys),
                Ok(None) => {}
                // This ends the search, so that a broken file does not select the instance's role.
                Err(error) => {
                    let cause = format!("cannot use {}: {}", file.path.display(), error.message);
                    return Err(CredentialsError::invalid_configuration(cause));
                }
            }
        }
        Err(CredentialsError::not_loaded_no_source())
    }
}

impl ProvideCredentials for LegacyKeys {
    fn provide_credentials<'a>(&'a self) -> future::ProvideCredentials<'a>
    where
        Self: 'a,
    {
        future::ProvideCredentials::ready(self.load())
    }
}

impl KeyFile {
    fn keys(&self) -> Result<Option<Credentials>> {
        let text = read_file(&self.path, MAX_BYTES)?;
        let Some(id) = self.value(&text, self.id_setting) else {
            return Ok(None);
        };
        let Some(secret) = self.value(&text, self.secret_setting) else {
            return Err(Error::invalid(format!("it has no {}", self.secret_setting)));
        };
        Ok(Some(Credentials::new(id, secret, None, None, "LegacyKeys")))
    }

    fn value<'a>(&self, text: &'a str, setting: &str) -> Option<&'a str> {
        let mut heading = "";
        for line in text.lines().map(str::trim) {
            if line.starts_with('[') {
                heading = line;
            } else if heading == self.heading
                && let Some((name, value)) = line.split_once(['=', ':'])
                && name.trim().eq_ignore_ascii_case(setting)
            {
                return Some(value.trim());
            }
        }
        None
    }
}
