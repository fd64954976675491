//! What `--principal`, `--peer` and `--account` take.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use ipnet::IpNet;
use regex::{Regex, RegexBuilder};
use s3diode_types::{Error, Result, is_account_id};

use crate::limits;
use crate::principal::{is_canonical_id, role_key};

/// A value of `--principal` or `--peer`, which selects callers by ARN, endpoint or address.
#[derive(Clone, Debug)]
pub struct Pattern {
    typed: String,
    test: Test,
    /// Whether the pattern names a role or a user without saying in which account.
    pub(crate) is_name_without_account: bool,
}

#[derive(Clone, Debug)]
enum Test {
    Arn(Regex),
    Endpoint,
    Addresses(IpNet),
}

/// What a pattern is matched against.
#[derive(Debug)]
pub(crate) struct Caller<'a> {
    /// The principal's ARN, and its role's with and without the path.
    pub arns: [&'a str; 3],
    pub address: Option<IpAddr>,
    pub endpoint: &'a str,
}

impl Pattern {
    pub(crate) fn matches(&self, caller: &Caller<'_>) -> bool {
        match &self.test {
            Test::Arn(pattern) => caller
                .arns
                .iter()
                .any(|arn| !arn.is_empty() && pattern.is_match(arn)),
            Test::Endpoint => caller.endpoint.eq_ignore_ascii_case(&self.typed),
            Test::Addresses(range) => caller
                .address
                .is_some_and(|address| range.contains(&address)),
        }
    }
}

impl FromStr for Pattern {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        if text.is_empty() || text.len() > limits::PATTERN_BYTES {
            let cause = format!("a pattern has 1 to {} bytes", limits::PATTERN_BYTES);
            return Err(bad_pattern(&cause));
        }
        let test = Test::parse(text)?;
        let names_account = text.contains(':') || is_account_id(text);
        Ok(Self {
            typed: text.to_owned(),
            is_name_without_account: matches!(test, Test::Arn(_)) && !names_account,
            test,
        })
    }
}

impl Test {
    fn parse(text: &str) -> Result<Self> {
        if let Ok(range) = text.parse() {
            return Ok(Self::Addresses(range));
        }
        if let Ok(address) = text.parse::<IpAddr>() {
            return Ok(Self::Addresses(address.into()));
        }
        let lower = text.to_ascii_lowercase();
        let has_wildcard = text.contains(['*', '?']);
        if lower.starts_with("vpce-") && !has_wildcard {
            return Ok(Self::Endpoint);
        }
        let expression = if is_account_id(text) {
            format!("arn:[^:]*:[^:]*::{text}:.*")
        } else if lower.contains(":role/") && !has_wildcard {
            // An access log does not have a role's path, and names are unique without it.
            glob_to_regex(&role_key(text))
        } else if lower.starts_with("arn:") || text.starts_with('*') {
            glob_to_regex(text)
        } else if looks_like_an_address(text) {
            return Err(bad_pattern("it is not an address or a range"));
        } else if text.contains('/') {
            format!("arn:.*:{}", glob_to_regex(text))
        } else {
            // A bare name never matches a session's name, because the caller chooses that.
            format!(
                "(?:arn:[^/]*:(?:role|user)/(?:.*/)?)?{}",
                glob_to_regex(text)
            )
        };
        let regex = RegexBuilder::new(&format!("^(?:{expression})$"))
            .case_insensitive(true)
            .build()
            .map_err(|_| bad_pattern("it is too complex"))?;
        Ok(Self::Arn(regex))
    }
}

fn glob_to_regex(glob: &str) -> String {
    regex::escape(glob).replace(r"\*", ".*").replace(r"\?", ".")
}

fn looks_like_an_address(text: &str) -> bool {
    let is_numeric = text
        .chars()
        .all(|c| c.is_ascii_digit() || "./*".contains(c));
    (is_numeric && text.contains('.')) || text.contains("::")
}

fn bad_pattern(cause: &str) -> Error {
    Error::invalid(cause).help(
        "give an ARN, in which * and ? are wildcards, a role's name, an account, vpce-ID, or a \
         range like 10.0.0.0/16",
    )
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.typed)
    }
}

/// An account's id, which CloudTrail has, or its canonical user id, which access logs have.
#[derive(Clone, Debug)]
pub struct Account(pub(crate) String);

impl FromStr for Account {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let id = text.trim().replace('-', "").to_ascii_lowercase();
        if !is_account_id(&id) && !is_canonical_id(&id) {
            return Err(Error::invalid(
                "an account has 12 digits, and its canonical user id 64 hex digits",
            ));
        }
        Ok(Self(id))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns() {
        let caller = Caller {
            arns: [
                "arn:aws:sts::111122223333:assumed-role/box/admin",
                "arn:aws:iam::111122223333:role/box",
                "arn:aws:iam::111122223333:role/team/box",
            ],
            address: "10.1.2.3".parse().ok(),
            endpoint: "vpce-0a1",
        };
        let matches = |text: &str| text.parse::<Pattern>().unwrap().matches(&caller);
        let all = "arn:aws:sts::*:assumed-role/box/* arn:aws:iam::111122223333:role/other/BOX *:role/team/* b?x \
                   role/box 111122223333 VPCE-0A1 10.1.2.3 10.0.0.0/8 *";
        assert_eq!(all.split(' ').find(|text| !matches(text)), None);
        let none =
            "admin bo arn:aws:iam::111122223333:role/bo 111122223334 vpce-0a 10.2.0.0/16 ::1 b.x";
        assert_eq!(none.split(' ').find(|text| matches(text)), None);
        for text in [
            " ",
            "10.0.0.0/33",
            "10.0.*",
            "fd00::/200",
            &"a".repeat(3000),
        ] {
            assert!(text.parse::<Pattern>().is_err(), "{text}");
        }
    }
}
