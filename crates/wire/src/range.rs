//! One range of bytes, as in RFC 9110 section 14. S3 serves no more than one.

use std::ops::Range;

use crate::{Code, S3Error};

/// The range in a `Range` header, before the object's size is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ByteRange {
    /// The first and the last byte.
    Between(u64, u64),
    /// From this byte to the end.
    From(u64),
    /// So many bytes at the end.
    Last(u64),
}

impl ByteRange {
    /// `None` unless the header holds exactly one valid range of bytes.
    pub fn parse(header: &str) -> Option<Self> {
        let (first, last) = header.strip_prefix("bytes=")?.trim().split_once('-')?;
        if first.is_empty() {
            return Some(Self::Last(parse_number(last)?));
        }
        let first = parse_number(first)?;
        if last.is_empty() {
            return Some(Self::From(first));
        }
        let last = parse_number(last)?;
        if first > last {
            return None;
        }
        Some(Self::Between(first, last))
    }

    /// The bytes that this means in an object of `size` bytes. The result is never empty.
    pub fn within(self, size: u64) -> Result<Range<u64>, S3Error> {
        let range = match self {
            Self::Between(first, last) => first..last.saturating_add(1).min(size),
            Self::From(first) => first..size,
            Self::Last(count) => size.saturating_sub(count)..size,
        };
        if range.is_empty() {
            return Err(Code::InvalidRange.because("The requested range is not satisfiable."));
        }
        Ok(range)
    }
}

fn parse_number(text: &str) -> Option<u64> {
    if text.is_empty() || !text.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    // Clients write "to the end" as any huge number, so too many digits is not an error.
    Some(text.parse().unwrap_or(u64::MAX))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn resolves_every_form() {
        let of_ten = |header| ByteRange::parse(header).map(|range| range.within(10).ok());
        assert_eq!(of_ten("bytes=2-4"), Some(Some(2..5)));
        assert_eq!(of_ten("bytes=2-"), Some(Some(2..10)));
        assert_eq!(of_ten("bytes=-3"), Some(Some(7..10)));
        assert_eq!(of_ten("bytes=-30"), Some(Some(0..10)));
        assert_eq!(of_ten("bytes=9-99999999999999999999999"), Some(Some(9..10)));
        for unsatisfiable in ["bytes=10-", "bytes=10-12", "bytes=-0"] {
            assert_eq!(of_ten(unsatisfiable), Some(None), "{unsatisfiable}");
        }
        for unreadable in [
            "bytes=4-2",
            "bytes=-",
            "bytes=0-1,3-4",
            "bytes=+1-2",
            "lines=1-2",
            "",
        ] {
            assert_eq!(of_ten(unreadable), None, "{unreadable}");
        }
    }
}
