//! Times, to the second as the logs have them.

use std::fmt;

use jiff::Timestamp;
use jiff::civil::{Date, DateTime};
use jiff::tz::Offset;
use s3diode_types::{Error, Result, Span};
use serde::{Serialize, Serializer};

/// Seconds since 1970.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(pub u32);

impl Moment {
    fn of(time: Timestamp) -> Option<Self> {
        time.as_second().try_into().ok().map(Self)
    }

    /// ISO 8601. A time without an offset is in UTC.
    pub(crate) fn iso(text: &str) -> Option<Self> {
        let in_utc = || {
            Offset::UTC
                .to_timestamp(text.parse::<DateTime>().ok()?)
                .ok()
        };
        Self::of(text.parse().ok().or_else(in_utc)?)
    }

    /// `06/Feb/2019:00:00:38 +0000`.
    pub(crate) fn of_access_log(text: &str) -> Option<Self> {
        Self::of(Timestamp::strptime("%d/%b/%Y:%H:%M:%S %z", text).ok()?)
    }

    /// As a log or an export has it: ISO 8601, an access log's form, or seconds to nanoseconds since 1970.
    pub(crate) fn in_log(text: &str) -> Option<Self> {
        if let Some(time) = Self::iso_with_seconds(text) {
            return Some(time);
        }
        let text = text.trim().trim_matches(['[', ']']);
        let without_zone = text
            .strip_suffix(" UTC")
            .or_else(|| text.strip_suffix(" GMT"));
        Self::iso_with_seconds(without_zone.unwrap_or(text))
            .or_else(|| Self::of_access_log(text))
            .or_else(|| Self::of_number(text))
    }

    /// A day or a minute alone has lost the order of the requests.
    fn iso_with_seconds(text: &str) -> Option<Self> {
        let digits = text.bytes().filter(u8::is_ascii_digit).count();
        Self::iso(text).filter(|_| digits >= "YYYYMMDDhhmmss".len())
    }

    fn of_number(text: &str) -> Option<Self> {
        // A number with an exponent has been rounded by a spreadsheet.
        let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
        if !fraction.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        let mut number: u64 = whole.parse().ok()?;
        while number > u32::MAX.into() {
            number /= 1000;
        }
        // A smaller number is from before there was S3, so it counts something else.
        u32::try_from(number)
            .ok()
            .filter(|seconds| *seconds >= 1_000_000_000)
            .map(Self)
    }

    /// `Mar 1, 2026 @ 09:00:00.000`. Kibana writes it in the viewer's time zone, without saying which.
    pub(crate) fn of_kibana(text: &str) -> Option<Self> {
        let time = DateTime::strptime("%b %d, %Y @ %H:%M:%S%.f", text.trim()).ok()?;
        Self::of(Offset::UTC.to_timestamp(time).ok()?)
    }

    /// As typed after `--since`: a time, the start of a day, or so long ago.
    pub fn first(text: &str) -> Result<Self> {
        let text = text.trim();
        let ago = || {
            let span = text
                .parse::<Span>()
                .ok()
                .filter(|_| text.ends_with(char::is_alphabetic))?;
            Some(Self::of(Timestamp::now().checked_sub(span.0).ok()?).unwrap_or_default())
        };
        Self::iso(text).or_else(ago).ok_or_else(|| {
            Error::new(format!("\"{text}\" is not a time between 1970 and 2106"))
                .help("write it like 2026-03-01, 2026-03-01T14:30:00Z, or 7d for seven days ago")
        })
    }

    /// As typed after `--until`, where a day means its end.
    pub fn last(text: &str) -> Result<Self> {
        let is_day = text.trim().len() <= 10 && text.trim().parse::<Date>().is_ok();
        Ok(Self(Self::first(text)?.0.saturating_add(if is_day {
            86_399
        } else {
            0
        })))
    }
}

impl fmt::Display for Moment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Timestamp::from_second(self.0.into())
            .map_err(|_| fmt::Error)?
            .fmt(f)
    }
}

impl Serialize for Moment {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}

/// Both ends belong to it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Window {
    pub(crate) since: Option<Moment>,
    until: Option<Moment>,
}

impl Window {
    pub fn new(since: Option<Moment>, until: Option<Moment>) -> Result<Self> {
        match since.zip(until) {
            Some((since, until)) if since > until => Err(Error::new(format!(
                "--since {since} is after --until {until}"
            ))
            .help("swap them")),
            _ => Ok(Self { since, until }),
        }
    }

    pub(crate) fn has(self, time: Moment) -> bool {
        self.since.is_none_or(|since| time >= since) && self.until.is_none_or(|until| time <= until)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exported_times() {
        let time = Some(Moment(1_772_355_600));
        for text in [
            "2026-03-01 09:00:00.000",
            "2026-03-01 09:00:00.000000 UTC",
            "2026-03-01T10:00:00.000+0100",
            "[01/Mar/2026:09:00:00 +0000]",
            "1772355600.25",
            "1772355600000",
            "1772355600000000000",
        ] {
            assert_eq!(Moment::in_log(text), time, "{text}");
        }
        assert_eq!(Moment::of_kibana("Mar 1, 2026 @ 09:00:00.000"), time);
        for text in [
            "",
            "3/1/2026 9:00",
            "1.77236E+12",
            "46082.375",
            "2026-03-01 09:00:00 EST",
        ] {
            assert_eq!(Moment::in_log(text), None, "{text}");
        }
    }

    #[test]
    fn typed_times() {
        for (text, first, last) in [
            ("2026-03-01", "2026-03-01T00:00:00Z", "2026-03-01T23:59:59Z"),
            (
                "2026-03-01 14:30",
                "2026-03-01T14:30:00Z",
                "2026-03-01T14:30:00Z",
            ),
            (
                "2026-03-01t14:30:05.9+02:00",
                "2026-03-01T12:30:05Z",
                "2026-03-01T12:30:05Z",
            ),
        ] {
            assert_eq!(Moment::first(text).unwrap().to_string(), first);
            assert_eq!(Moment::last(text).unwrap().to_string(), last);
        }
        assert!(Moment::first("7d").unwrap() < Moment::first("6d").unwrap());
        for text in [
            "",
            "2026",
            "yesterday",
            "03/01/2026",
            "1969-01-01",
            "2026-13-01",
        ] {
            assert!(Moment::first(text).is_err(), "{text}");
        }
    }
}
