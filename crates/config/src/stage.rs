//! The stage: a private prefix to which a freeze has S3 copy the inputs.

use s3diode_types::{Access, Context, Error, Location, Place, RUN_PLACEHOLDER, Result, S3Url};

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

    pub fn location(&self) -> Location {
        Location::S3(self.url.clone())
    }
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
