//! A request's query parameters, from which an operation takes those that it knows.

use std::str::FromStr;

use super::{REFUSED_HEADERS, bad_part_number};
use crate::conditions::DIRECTORY_BUCKET_CONDITIONS;
use crate::error::invalid;
use crate::target::decode;
use crate::{Code, MAX_PARTS, S3Error};

/// The most entries on one page of a listing, which is also the default.
const MAX_PAGE_SIZE: usize = 1000;

/// The decoded parameters that no operation has taken yet.
pub(super) struct Query(Vec<(String, String)>);

impl Query {
    const MAX_PARAMETERS: usize = 64;

    pub fn parse(query: &str) -> Result<Self, S3Error> {
        let mut parameters = Vec::new();
        for (index, pair) in query.split('&').filter(|pair| !pair.is_empty()).enumerate() {
            if index == Self::MAX_PARAMETERS {
                return Err(Code::InvalidURI.because("A request has at most 64 query parameters."));
            }
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            let name = decode(name)?;
            if !is_presigning(&name) {
                let value = decode(&value.replace('+', " "))?.into_owned();
                parameters.push((name.into_owned(), value));
            }
        }
        Ok(Self(parameters))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The parameters' names as in ` ?acl&policy`, cut to 80 characters.
    pub fn names(&self) -> String {
        let separators = std::iter::once(" ?").chain(std::iter::repeat("&"));
        separators
            .zip(&self.0)
            .flat_map(|(separator, (name, _))| separator.chars().chain(name.chars()))
            .take(80)
            .collect()
    }

    /// Removes a parameter, and returns its value.
    pub fn take(&mut self, name: &str) -> Option<String> {
        let index = self.0.iter().position(|(known, _)| known == name)?;
        Some(self.0.swap_remove(index).1)
    }

    /// Removes a parameter, and returns whether it was there.
    pub fn flag(&mut self, name: &str) -> bool {
        self.take(name).is_some()
    }

    /// Removes a parameter that is a whole number. An empty value counts as none.
    pub fn number<T: FromStr>(&mut self, name: &str) -> Result<Option<T>, S3Error> {
        let Some(value) = self.take(name).filter(|value| !value.is_empty()) else {
            return Ok(None);
        };
        let number = value.parse().map_err(|_| invalid(name, "a whole number"))?;
        Ok(Some(number))
    }

    pub fn page_size(&mut self, name: &str) -> Result<usize, S3Error> {
        let wanted = self.number(name)?.unwrap_or(MAX_PAGE_SIZE);
        Ok(wanted.min(MAX_PAGE_SIZE))
    }

    pub fn part_number(&mut self) -> Result<Option<u32>, S3Error> {
        match self.number("partNumber")? {
            Some(number) if !(1..=MAX_PARTS).contains(&number) => Err(bad_part_number()),
            number => Ok(number),
        }
    }

    pub fn url_encoded(&mut self) -> Result<bool, S3Error> {
        match self.take("encoding-type").as_deref() {
            None | Some("") => Ok(false),
            Some("url") => Ok(true),
            Some(_) => Err(invalid("encoding-type", "url")),
        }
    }
}

/// Whether a parameter can be ignored: it belongs to a signature, or it is a header that presigning
/// moved into the URL and that does not select or guard the operation.
fn is_presigning(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    if name.starts_with("x-amz-") {
        let selects_or_guards = name.starts_with("x-amz-copy-source")
            || REFUSED_HEADERS.contains(&name.as_str())
            || DIRECTORY_BUCKET_CONDITIONS.contains(&name.as_str());
        return !selects_or_guards;
    }
    matches!(
        name.as_str(),
        "x-id" | "awsaccesskeyid" | "signature" | "expires" | "content-type" | "content-md5"
    )
}
