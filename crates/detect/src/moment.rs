//! Times, to the second as the logs have them.

use std::fmt;

use jiff::Timestamp;
use jiff::civil::{Date, DateTime};
use jiff::tz::Offset;
use s3diode_types::{Error, Result, Span};
use serde::{Serialize, Serializer};

/// The last second of a day, counted from the day's start.
const END_OF_DAY: u32 = 86_399;
/// A smaller number of seconds is from before there was S3, so it is not a time.
const EARLIEST_SECONDS: u32 = 1_000_000_000;

/// Seconds since 1970.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(pub u32);

impl Moment {
    fn of(time: Timestamp) -> Option<Self> {
        time.as_second().try_into().ok().map(Self)
    }

    fn of_utc(time: DateTime) -> Option<Self> {
        Self::of(Offset::UTC.to_timestamp(time).ok()?)
    }

    /// Parses ISO 8601. A time without an offset is in UTC.
    fn iso(text: &str) -> Option<Self> {
        match text.parse() {
            Ok(time) => Self::of(time),
            Err(_) => Self::of_utc(text.parse().ok()?),
        }
    }

    /// Parses an access log's form: `06/Feb/2019:00:00:38 +0000`.
    pub(crate) fn of_access_log(text: &str) -> Option<Self> {
        Self::of(Timestamp::strptime("%d/%b/%Y:%H:%M:%S %z", text).ok()?)
    }

    /// Parses a time as a log or an export has it: ISO 8601, an access log's form, or seconds to
    /// nanoseconds since 1970.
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

    /// A time that was cut to the day or the minute is refused, because it has lost the order of
    /// the requests.
    fn iso_with_seconds(text: &str) -> Option<Self> {
        let digits = text.bytes().filter(u8::is_ascii_digit).count();
        if digits < "YYYYMMDDhhmmss".len() {
            return None;
        }
        Self::iso(text)
    }

    /// Parses seconds, milliseconds, microseconds or nanoseconds since 1970.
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
        let seconds = u32::try_from(number).ok()?;
        if seconds < EARLIEST_SECONDS {
            return None;
        }
        Some(Self(seconds))
    }

    /// Parses `Mar 1, 2026 @ 09:00:00.000`. Kibana writes it in the viewer's time zone, without
    /// saying which.
    pub(crate) fn of_kibana(text: &str) -> Option<Self> {
        let time = DateTime::strptime("%b %d, %Y @ %H:%M:%S%.f", text.trim()).ok()?;
        Self::of_utc(time)
    }

    /// Parses a span with a unit, such as `7d`, as the time that long ago.
    fn ago(text: &str) -> Option<Self> {
        if !text.ends_with(char::is_alphabetic) {
            return None;
        }
        let span: Span = text.parse().ok()?;
        let time = Timestamp::now().checked_sub(span.0).ok()?;
        Some(Self::of(time).unwrap_or_default())
    }

    /// Parses the value of `--since`: a time, a day (which means its start), or a span before now.
    pub fn parse_since(text: &str) -> Result<Self> {
        let text = text.trim();
        Self::iso(text).or_else(|| Self::ago(text)).ok_or_else(|| {
            Error::invalid(format!("\"{text}\" is not a time between 1970 and 2106"))
                .help("write it like 2026-03-01, 2026-03-01T14:30:00Z, or 7d for seven days ago")
        })
    }

    /// Parses the value of `--until`, where a day means its end.
    pub fn parse_until(text: &str) -> Result<Self> {
        let text = text.trim();
        let start = Self::parse_since(text)?;
        let is_day = text.len() <= "YYYY-MM-DD".len() && text.parse::<Date>().is_ok();
        if is_day {
            return Ok(Self(start.0.saturating_add(END_OF_DAY)));
        }
        Ok(start)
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
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// The time between `--since` and `--until`, with both ends included.
#[derive(Clone, Copy, Debug, Default)]
pub struct Window {
    pub(crate) since: Option<Moment>,
    until: Option<Moment>,
}

impl Window {
    pub fn new(since: Option<Moment>, until: Option<Moment>) -> Result<Self> {
        if let Some(since) = since
            && let Some(until) = until
            && since > until
        {
            let message = format!("--since {since} is after --until {until}");
            return Err(Error::invalid(message).help("swap them"));
        }
        Ok(Self { since, until })
    }

    pub(crate) fn contains(self, time: Moment) -> bool {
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
            assert_eq!(Moment::parse_since(text).unwrap().to_string(), first);
            assert_eq!(Moment::parse_until(text).unwrap().to_string(), last);
        }
        assert!(Moment::parse_since("7d").unwrap() < Moment::parse_since("6d").unwrap());
        for text in [
            "",
            "2026",
            "yesterday",
            "03/01/2026",
            "1969-01-01",
            "2026-13-01",
        ] {
            assert!(Moment::parse_since(text).is_err(), "{text}");
        }
    }
}
