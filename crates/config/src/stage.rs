//! The stage: a private prefix to which a freeze has S3 copy the inputs.

use s3diode_types::{Access, Context, Error, Location, Place, RUN_PLACEHOLDER, Result, S3Url};

/// How the name of a directory bucket ends, and the name of an access point for a directory bucket.
const DIRECTORY_SUFFIXES: [&str; 2] = ["--x-s3", "--xa-s3"];
/// How the alias of an access point ends: a plain one, or one for Object Lambda, for Outposts or for
/// several regions. An alias is used in place of a bucket's name, and does not say which bucket that is.
const ALIAS_SUFFIXES: [&str; 4] = ["-s3alias", "--ol-s3", "--op-s3", ".mrap"];

#[derive(Clone, Debug)]
pub struct StageSpec {
    /// It is always a prefix.
    pub url: S3Url,
    pub access: Access,
}

impl StageSpec {
    pub fn of_flag(text: &str) -> Result<Self> {
        Ok(Self {
            url: parse_url(text).context(|| format!("cannot use the stage {text}"))?,
            access: Access::default(),
        })
    }

    /// A flag's stage keeps the configuration's settings for the bucket. Without those, the inputs
    /// could be copied to another server, or without their KMS key.
    pub fn in_place_of(mut self, configured: Option<Self>) -> Result<Self> {
        let Some(configured) = configured else {
            return Ok(self);
        };
        if configured.url.bucket != self.url.bucket && configured.access != Access::default() {
            let message = format!(
                "--stage names another bucket than {}, for which the configuration has settings",
                configured.url
            );
            return Err(Error::invalid(message).help("change [stage] in the configuration instead"));
        }
        self.access = configured.access;
        Ok(self)
    }

    pub fn location(&self) -> Location {
        Location::S3(self.url.clone())
    }

    /// Fails if an input, an output or an updated place may be in the stage's bucket. Whoever can see
    /// that bucket's logs or metrics would then see what the code reads.
    ///
    /// The servers are not compared, since two endpoints can lead to the same server.
    pub fn check_apart_from(&self, place: &Location, access: &Access) -> Result<()> {
        let Location::S3(url) = place else {
            return Ok(());
        };
        let cannot = format!("cannot use the stage {}", self.url);
        // Some servers ignore letter case, as every host name does.
        let bucket = self.url.bucket.as_str();
        if url.bucket.as_str().eq_ignore_ascii_case(bucket) {
            let error = Error::invalid(format!("it shares its bucket with {url}"));
            let help =
                "give the stage a bucket of its own, with another name even on another server";
            return Err(error.help(help).within(cannot));
        }
        let has_other_owner = match (&self.access.expected_owner, &access.expected_owner) {
            (Some(of_stage), Some(of_place)) => of_stage != of_place,
            _ => false,
        };
        if bucket_ends_with(url, &ALIAS_SUFFIXES) && !has_other_owner {
            let message =
                format!("{url} is an access point, which could lead to the stage's bucket");
            let help =
                "name the bucket itself, or show that they differ by an expected_owner for each";
            return Err(Error::invalid(message).help(help).within(cannot));
        }
        Ok(())
    }
}

fn bucket_ends_with(url: &S3Url, suffixes: &[&str]) -> bool {
    let name = url.bucket.as_str().to_ascii_lowercase();
    suffixes.iter().any(|suffix| name.ends_with(suffix))
}

pub(crate) fn parse_url(text: &str) -> Result<S3Url> {
    let help = "name a prefix in a bucket that only this host can reach, as in s3://private/stage/";
    let place: Place = text.parse()?;
    let Location::S3(url) = place.location else {
        return Err(Error::invalid("a stage cannot be a local folder").help(help));
    };
    if place.alias.is_some() {
        return Err(Error::invalid("the code never sees a stage, so it has no alias").help(help));
    }
    if bucket_ends_with(&url, &DIRECTORY_SUFFIXES) {
        let error = Error::invalid("a stage cannot be in a directory bucket");
        return Err(error.help("use a general purpose bucket"));
    }
    if bucket_ends_with(&url, &ALIAS_SUFFIXES) {
        let error = Error::invalid(
            "it is an access point, which hides its bucket and that bucket's policy",
        );
        return Err(error.help("name the bucket itself"));
    }
    if url.key.contains(RUN_PLACEHOLDER) {
        let message = format!("runs share a stage, so it cannot have {RUN_PLACEHOLDER}");
        return Err(Error::invalid(message).help(help));
    }
    if !url.is_prefix() {
        return Err(Error::invalid("it is a key, and not a prefix")
            .help(format!("end it with a slash: {url}/")));
    }
    Ok(url)
}
