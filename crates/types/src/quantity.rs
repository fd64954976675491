//! Sizes and lengths of time as people type them.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use crate::{Error, Result};

/// A number of bytes: `512`, `64KiB`, `1.5 GB`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub u64);

impl FromStr for Size {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let bytes = scaled(text, |unit| {
            let mut letters = unit.chars();
            let power = match letters.next() {
                None | Some('b') if unit.len() <= 1 => return Some(1),
                letter => u32::try_from("kmgt".find(letter?)?).ok()? + 1,
            };
            match letters.as_str() {
                "" | "i" | "ib" => Some(1024u64.pow(power)),
                "b" => Some(1000u64.pow(power)),
                _ => None,
            }
        });
        bytes.map(Self).ok_or_else(|| {
            Error::new(format!("\"{text}\" is not a size"))
                .help("write it like 500KB, 64MiB or 1.5GiB")
        })
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [
            ("TiB", 1u64 << 40),
            ("GiB", 1 << 30),
            ("MiB", 1 << 20),
            ("KiB", 1 << 10),
        ];
        match units.into_iter().find(|(_, scale)| self.0 >= *scale) {
            Some((unit, scale)) if self.0.is_multiple_of(scale) => {
                write!(f, "{} {unit}", self.0 / scale)
            }
            Some((unit, scale)) => write!(f, "{:.1} {unit}", self.0 as f64 / scale as f64),
            None => write!(f, "{} B", self.0),
        }
    }
}

/// A length of time: `90` (seconds), `500ms`, `10m`, `1h30m`, `30d`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span(pub Duration);

const TIME_UNITS: [(u64, &[&str]); 5] = [
    (86_400_000, &["d", "day", "days"]),
    (3_600_000, &["h", "hr", "hour", "hours"]),
    (60_000, &["m", "min", "minute", "minutes"]),
    (1000, &["s", "sec", "second", "seconds"]),
    (1, &["ms"]),
];

impl FromStr for Span {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        const CENTURY_MS: u64 = 100 * 365 * 86_400_000;
        let text = text.trim();
        let mut total = Some(0u64).filter(|_| !text.is_empty());
        let mut rest = text;
        while !rest.is_empty() {
            let unit_at = rest.find(char::is_alphabetic).unwrap_or(rest.len());
            let end = rest[unit_at..]
                .find(|c: char| c.is_ascii_digit())
                .map_or(rest.len(), |at| unit_at + at);
            let term = scaled(&rest[..end], |unit| match unit {
                // `1h30` is not 30 seconds to anyone, so a bare number has to stand alone.
                "" => (rest == text).then_some(1000),
                _ => TIME_UNITS
                    .iter()
                    .find(|(_, names)| names.contains(&unit))
                    .map(|(ms, _)| *ms),
            });
            total = total
                .zip(term)
                .and_then(|(total, term)| total.checked_add(term));
            rest = &rest[end..];
        }
        total
            .filter(|ms| *ms <= CENTURY_MS)
            .map(|ms| Self(Duration::from_millis(ms)))
            .ok_or_else(|| {
                Error::new(format!("\"{text}\" is not a length of time"))
                    .help("write it like 30s, 10m or 1h30m")
            })
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ms = u64::try_from(self.0.as_millis()).unwrap_or(u64::MAX);
        match TIME_UNITS
            .iter()
            .find(|(scale, _)| ms >= *scale && ms.is_multiple_of(*scale))
        {
            Some((scale, [name, ..])) => write!(f, "{}{name}", ms / scale),
            _ => f.write_str("0s"),
        }
    }
}

/// A decimal number times the scale of the unit after it, in exact arithmetic.
fn scaled(text: &str, scale_of: impl Fn(&str) -> Option<u64>) -> Option<u64> {
    let text = text.trim().to_ascii_lowercase();
    let (number, unit) = text.split_at(
        text.find(|c: char| !c.is_ascii_digit() && c != '.')
            .unwrap_or(text.len()),
    );
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = [whole, fraction].concat().parse().ok()?;
    let divisor = 10u128.checked_pow(u32::try_from(fraction.len()).ok()?)?;
    u64::try_from(digits.checked_mul(scale_of(unit.trim())?.into())? / divisor).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_sizes() {
        let cases = [
            ("0", 0),
            ("12b", 12),
            ("2 MiB", 2 << 20),
            ("1.5g", 3 << 29),
            (" 5KB ", 5000),
            ("1Gi", 1 << 30),
        ];
        for (text, bytes) in cases {
            assert_eq!(text.parse(), Ok(Size(bytes)), "{text}");
        }
        for bad in [
            "",
            "MiB",
            "-1",
            "1,5G",
            "1.2.3",
            "5 bits",
            "1e3",
            "99999999999T",
            "1é",
        ] {
            assert!(bad.parse::<Size>().is_err(), "{bad}");
        }
        assert_eq!(
            [36, 1536, 16 << 30].map(|n| Size(n).to_string()),
            ["36 B", "1.5 KiB", "16 GiB"]
        );
    }

    #[test]
    fn reads_spans() {
        let cases = [
            ("90", 90_000),
            ("1.5s", 1500),
            ("10M", 600_000),
            ("1h 30m", 5_400_000),
            ("2 days", 172_800_000),
        ];
        for (text, ms) in cases {
            assert_eq!(text.parse(), Ok(Span(Duration::from_millis(ms))), "{text}");
        }
        for bad in ["", "m", "-5s", "1h30", "1 fortnight", "999999999d", "1é"] {
            assert!(bad.parse::<Span>().is_err(), "{bad}");
        }
        assert_eq!(
            ["600", "90s", "0.5"].map(|t| t.parse::<Span>().unwrap().to_string()),
            ["10m", "90s", "500ms"]
        );
    }
}
