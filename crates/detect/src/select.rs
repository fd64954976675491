//! What `--principal`, `--peer` and `--account` take.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use ipnet::IpNet;
use regex::{Regex, RegexBuilder};
use s3diode_types::{Error, Result, is_account_id};

use crate::limits;

#[derive(Clone, Debug)]
pub struct Pattern {
    typed: String,
    test: Test,
    /// It does not say in which account.
    pub(crate) is_a_name: bool,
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
        let refuse = |cause: &str| {
            Error::new(cause).help(
                "give an ARN, in which * and ? are wildcards, a role's name, an account, vpce-ID, or a range like 10.0.0.0/16",
            )
        };
        let lower = text.to_ascii_lowercase();
        let glob = |text: &str| regex::escape(text).replace(r"\*", ".*").replace(r"\?", ".");
        let arn = |pattern: String| {
            let built = RegexBuilder::new(&format!("^(?:{pattern})$"))
                .case_insensitive(true)
                .build();
            built
                .map(Test::Arn)
                .map_err(|_| refuse("it is too complex"))
        };
        let has_wildcard = text.contains(['*', '?']);
        let test = if text.is_empty() || text.len() > limits::PATTERN_BYTES {
            return Err(refuse(&format!(
                "a pattern has 1 to {} bytes",
                limits::PATTERN_BYTES
            )));
        } else if let Ok(range) = text
            .parse()
            .or_else(|_| text.parse::<IpAddr>().map(IpNet::from))
        {
            Test::Addresses(range)
        } else if lower.starts_with("vpce-") && !has_wildcard {
            Test::Endpoint
        } else if is_account_id(text) {
            arn(format!("arn:[^:]*:[^:]*::{text}:.*"))?
        } else if let Some((start, path)) = lower.split_once(":role/").filter(|_| !has_wildcard) {
            // An access log does not have the path, and names are unique without it.
            arn(glob(&format!(
                "{start}:role/{}",
                path.rsplit('/').next().unwrap_or(path)
            )))?
        } else if lower.starts_with("arn:") || text.starts_with('*') {
            arn(glob(text))?
        } else if text.contains('.')
            && text
                .chars()
                .all(|c| c.is_ascii_digit() || "./*".contains(c))
            || text.contains("::")
        {
            return Err(refuse("it is not an address or a range"));
        } else if text.contains('/') {
            arn(format!("arn:.*:{}", glob(text)))?
        } else {
            // Never a session's name, which its caller chooses.
            arn(format!(
                "(?:arn:[^/]*:(?:role|user)/(?:.*/)?)?{}",
                glob(text)
            ))?
        };
        let is_a_name = matches!(test, Test::Arn(_))
            && !lower.starts_with("arn:")
            && !text.contains(':')
            && !is_account_id(text);
        Ok(Self {
            typed: text.to_owned(),
            test,
            is_a_name,
        })
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.typed)
    }
}

/// An account's id, which CloudTrail has, or its canonical user id, which access logs have.
#[derive(Clone, Debug)]
pub struct Account(pub(crate) String);

pub(crate) fn is_canonical_id(text: &str) -> bool {
    text.len() == 64 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

impl FromStr for Account {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Some(text.trim().replace('-', "").to_ascii_lowercase())
            .filter(|id| is_account_id(id) || is_canonical_id(id))
            .map(Self)
            .ok_or_else(|| {
                Error::new("an account has 12 digits, and its canonical user id 64 hex digits")
            })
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
