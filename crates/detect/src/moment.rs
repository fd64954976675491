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
        let in_utc = || Offset::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok();
        Self::of(text.parse().ok().or_else(in_utc)?)
    }

    /// `06/Feb/2019:00:00:38 +0000`.
    pub(crate) fn of_access_log(text: &str) -> Option<Self> {
        Self::of(Timestamp::strptime("%d/%b/%Y:%H:%M:%S %z", text).ok()?)
    }

    /// As typed after `--since`: a time, the start of a day, or so long ago.
    pub fn first(text: &str) -> Result<Self> {
        let text = text.trim();
        let ago = || {
            let span = text.parse::<Span>().ok().filter(|_| text.ends_with(char::is_alphabetic))?;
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
        Ok(Self(Self::first(text)?.0.saturating_add(if is_day { 86_399 } else { 0 })))
    }
}

impl fmt::Display for Moment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Timestamp::from_second(self.0.into()).map_err(|_| fmt::Error)?.fmt(f)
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
            Some((since, until)) if since > until => {
                Err(Error::new(format!("--since {since} is after --until {until}")).help("swap them"))
            }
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
    fn typed_times() {
        for (text, first, last) in [
            ("2026-03-01", "2026-03-01T00:00:00Z", "2026-03-01T23:59:59Z"),
            ("2026-03-01 14:30", "2026-03-01T14:30:00Z", "2026-03-01T14:30:00Z"),
            ("2026-03-01t14:30:05.9+02:00", "2026-03-01T12:30:05Z", "2026-03-01T12:30:05Z"),
        ] {
            assert_eq!(Moment::first(text).unwrap().to_string(), first);
            assert_eq!(Moment::last(text).unwrap().to_string(), last);
        }
        assert!(Moment::first("7d").unwrap() < Moment::first("6d").unwrap());
        for text in ["", "2026", "yesterday", "03/01/2026", "1969-01-01", "2026-13-01"] {
            assert!(Moment::first(text).is_err(), "{text}");
        }
    }
}
