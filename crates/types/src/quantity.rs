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
        match parse_size(text) {
            Some(bytes) => Ok(Self(bytes)),
            None => Err(Error::invalid(format!("\"{text}\" is not a size"))
                .help("write it like 500KB, 64MiB or 1.5GiB")),
        }
    }
}

fn parse_size(text: &str) -> Option<u64> {
    let text = text.trim().to_ascii_lowercase();
    let (number, unit) = split_number(&text);
    multiply(number, bytes_in(unit)?)
}

/// The bytes in one `unit`, which is in lower case. `kb` is 1000; `k`, `ki` and `kib` are 1024.
fn bytes_in(unit: &str) -> Option<u64> {
    if unit.is_empty() || unit == "b" {
        return Some(1);
    }
    let (prefix, suffix) = unit.split_at_checked(1)?;
    let power = match prefix {
        "k" => 1,
        "m" => 2,
        "g" => 3,
        "t" => 4,
        _ => return None,
    };
    match suffix {
        "" | "i" | "ib" => Some(1024u64.pow(power)),
        "b" => Some(1000u64.pow(power)),
        _ => None,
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

/// Each unit's milliseconds and its names, the largest unit first. The first name is the one that
/// is printed.
const TIME_UNITS: [(u64, &[&str]); 5] = [
    (86_400_000, &["d", "day", "days"]),
    (3_600_000, &["h", "hr", "hour", "hours"]),
    (60_000, &["m", "min", "minute", "minutes"]),
    (1000, &["s", "sec", "second", "seconds"]),
    (1, &["ms"]),
];

const CENTURY_MS: u64 = 100 * 365 * 86_400_000;

impl FromStr for Span {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        match parse_milliseconds(text) {
            Some(ms) if ms <= CENTURY_MS => Ok(Self(Duration::from_millis(ms))),
            _ => Err(
                Error::invalid(format!("\"{text}\" is not a length of time"))
                    .help("write it like 30s, 10m or 1h30m"),
            ),
        }
    }
}

/// Adds up terms such as `1h` and `30m`.
fn parse_milliseconds(text: &str) -> Option<u64> {
    if text.is_empty() {
        return None;
    }
    let text = text.to_ascii_lowercase();
    let mut total = 0u64;
    let mut rest = text.as_str();
    while !rest.is_empty() {
        let (term, later_terms) = split_term(rest);
        let (number, unit) = split_number(term);
        // `1h30` is not 30 seconds to anyone, so a bare number has to stand alone.
        let is_bare_number = unit.is_empty() && term == text;
        let scale = if is_bare_number {
            1000
        } else {
            milliseconds_in(unit)?
        };
        total = total.checked_add(multiply(number, scale)?)?;
        rest = later_terms;
    }
    Some(total)
}

/// Splits off the first term, which ends at the first digit after a letter.
fn split_term(text: &str) -> (&str, &str) {
    let unit_start = text.find(char::is_alphabetic).unwrap_or(text.len());
    match text[unit_start..].find(|c: char| c.is_ascii_digit()) {
        Some(unit_length) => text.split_at(unit_start + unit_length),
        None => (text, ""),
    }
}

fn milliseconds_in(unit: &str) -> Option<u64> {
    let (ms, _) = TIME_UNITS.iter().find(|(_, names)| names.contains(&unit))?;
    Some(*ms)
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

/// Splits `1.5 gb` into the number and the unit.
fn split_number(text: &str) -> (&str, &str) {
    let number_end = text
        .find(|c: char| !c.is_ascii_digit() && c != '.')
        .unwrap_or(text.len());
    let (number, unit) = text.split_at(number_end);
    (number, unit.trim())
}

/// A decimal number times `scale`, in exact arithmetic and rounded down.
fn multiply(number: &str, scale: u64) -> Option<u64> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = [whole, fraction].concat().parse().ok()?;
    let divisor = 10u128.checked_pow(u32::try_from(fraction.len()).ok()?)?;
    let product = digits.checked_mul(scale.into())?;
    u64::try_from(product / divisor).ok()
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
