//! How many bytes a name carries beyond what ordinary names do.
//!
//! Words, numbers, dates, partitions, UUIDs and hashes are free, but only so many of each in one name. Otherwise data
//! could be dressed up as any of them.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;

const FREE_HASH_BITS: u32 = 512;
const HASH_DIGITS: [usize; 6] = [32, 40, 56, 64, 96, 128];
const FREE_DIGITS: u32 = 64;
/// For a name that no object has, and for one that an object has.
const FREE_WORDS: (u32, u32) = (12, 24);
/// A random id, such as a ULID or a temporary name. Only an object's name gets it.
const FREE_ID_BITS: u32 = 168;
/// A name may have so many ids, one to a segment, as `chats/ID/ID.png` does. Those past the first use up the free hash
/// bits, so a name cannot hold more for having them.
const FREE_IDS: u32 = 3;
/// Random bytes are printable for this long once in several thousand ids.
const SHORTEST_BASE64_TEXT: usize = 12;
/// What AWS's own deliveries have in their names, after the account: `111122223333_vpcflowlogs_us-east-1_…`.
const DELIVERIES: [&str; 9] = [
    "vpcflowlogs_",
    "vpcdnsquerylogs_",
    "CloudTrail",
    "Config_",
    "elasticloadbalancing_",
    "waflogs_",
    "network-firewall_",
    "globalaccelerator_",
    "redshift_",
];
const BITS_IN_A_WORD: u32 = 12;
/// Longer than a time in nanoseconds, or a version in a table's log.
const LONGEST_NUMBER: usize = 24;

/// Of characters outside ASCII, without a space or a stop.
const LONGEST_RUN: usize = 40;

#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    pub bytes: u32,
    /// What several ids in one name were excused. Random data that is cut into folders looks the same.
    pub bytes_in_ids: u32,
}

#[derive(Debug, Default)]
struct Tally {
    words: u32,
    digits: u32,
    hash_bits: u32,
    opaque_bits: u32,
    /// The segments that have opaque bits, and the most that one has.
    ids: u32,
    largest_id_bits: u32,
    has_encoded_text: bool,
}

/// The parts between slashes. A hash whose first digits are folders, as caches have them, stays one.
pub fn segments(name: &str) -> impl Iterator<Item = &str> {
    let mut rest = Some(name);
    std::iter::from_fn(move || {
        let text = rest?;
        let from = split_hash(text).map_or(0, |(length, _)| length);
        let end = text[from..].find('/').map(|at| from + at);
        rest = end.map(|end| &text[end + 1..]);
        Some(&text[..end.unwrap_or(text.len())])
    })
}

/// The length and the digits of an `ab/cdef…` or an `ab/cd/ef01…`.
fn split_hash(text: &str) -> Option<(usize, u32)> {
    let digits = |from: usize| {
        text.bytes()
            .skip(from)
            .take_while(u8::is_ascii_hexdigit)
            .count()
    };
    let folders = [0, 3]
        .into_iter()
        .take_while(|at| text.as_bytes().get(at + 2) == Some(&b'/') && digits(*at) == 2)
        .count();
    let last = (folders > 0).then(|| digits(3 * folders))?;
    HASH_DIGITS
        .contains(&(2 * folders + last))
        .then_some((3 * folders + last, (2 * folders + last) as u32))
}

/// `is_new` is asked about each run of letters and digits that looks random. One that has been said before is no more
/// than a word, however odd it looks.
pub fn of<'a>(
    segments: impl Iterator<Item = &'a str>,
    mut exists: bool,
    mut is_new: impl FnMut(&'a [u8]) -> bool,
) -> Estimate {
    let mut tally = Tally::default();
    for segment in segments {
        let before = tally.opaque_bits;
        tally.segment(segment, &mut is_new);
        tally.ids += u32::from(tally.opaque_bits > before);
        tally.largest_id_bits = tally.largest_id_bits.max(tally.opaque_bits - before);
        // A reader of AWS's logs got the name from a listing or a notification, even if the read then failed.
        exists |= is_delivered_by_aws(segment);
    }
    let is_id = exists && tally.has_only_ids();
    let bits = tally
        .words
        .saturating_sub(if exists { FREE_WORDS.1 } else { FREE_WORDS.0 })
        * BITS_IN_A_WORD
        + tally.digits.saturating_sub(FREE_DIGITS) * 10 / 3
        + tally.hash_bits.saturating_sub(FREE_HASH_BITS)
        + if is_id { 0 } else { tally.opaque_bits };
    let has_several_ids = is_id && tally.opaque_bits > FREE_ID_BITS;
    Estimate {
        bytes: bits / 8,
        bytes_in_ids: if has_several_ids {
            tally.opaque_bits / 8
        } else {
            0
        },
    }
}

fn is_delivered_by_aws(segment: &str) -> bool {
    segment.split_once('_').is_some_and(|(account, rest)| {
        s3diode_types::is_account_id(account)
            && DELIVERIES.iter().any(|service| rest.starts_with(service))
    })
}

impl Tally {
    fn has_only_ids(&self) -> bool {
        let has_several = self.ids <= FREE_IDS
            && self.largest_id_bits <= FREE_ID_BITS
            && self.opaque_bits + self.hash_bits <= FREE_ID_BITS + FREE_HASH_BITS
            && !self.has_encoded_text;
        self.opaque_bits <= FREE_ID_BITS || has_several
    }

    fn segment<'a>(&mut self, segment: &'a str, is_new: &mut impl FnMut(&'a [u8]) -> bool) {
        let (length, digits) = split_hash(segment).unwrap_or_default();
        let mut rest = &segment[length..];
        self.hash_bits += 4 * digits;
        while let Some(first) = rest.chars().next() {
            let run = |is_like: fn(char) -> bool| rest.find(|c| !is_like(c)).unwrap_or(rest.len());
            let length = if starts_with_uuid(rest.as_bytes()) {
                self.hash_bits += 128;
                36
            } else if first.is_ascii_alphanumeric() {
                let length = rest.bytes().take_while(u8::is_ascii_alphanumeric).count();
                self.token(&rest.as_bytes()[..length], is_new);
                length
            } else if first.is_ascii() {
                let length = run(|c| c.is_ascii() && !c.is_ascii_alphanumeric());
                self.words += length.saturating_sub(2) as u32 / 2;
                length
            } else {
                // Six letters of an alphabet, or two characters of a larger script, make about a word.
                let length = run(|c| !c.is_ascii());
                let sixths = rest[..length]
                    .chars()
                    .map(|c| if c < '\u{800}' { 1 } else { 3 })
                    .sum::<u32>();
                match rest[..length].chars().count() > LONGEST_RUN {
                    true => self.opaque_bits += 7 * length as u32 / 2,
                    false => self.words += sixths.div_ceil(6),
                }
                length
            };
            rest = &rest[length..];
        }
    }

    fn token<'a>(&mut self, token: &'a [u8], is_new: &mut impl FnMut(&'a [u8]) -> bool) {
        let length = token.len() as u32;
        let (has_lower, has_upper) = (
            token.iter().any(u8::is_ascii_lowercase),
            token.iter().any(u8::is_ascii_uppercase),
        );
        let is_number = token.iter().all(u8::is_ascii_digit);
        let is_hex = token.iter().all(u8::is_ascii_hexdigit) && !(has_lower && has_upper);
        if is_number && token.len() <= LONGEST_NUMBER {
            self.digits += length;
        } else if is_hex && is_hex_id(token) || is_base32_id(token) {
            // However short, an id takes a quarter of what is free.
            self.hash_bits += (length * if is_hex { 4 } else { 5 }).max(128);
        } else if let Some((words, digits)) = as_words(token).filter(|_| length <= 5 || !is_hex) {
            self.words += words;
            self.digits += digits;
        } else if !is_new(token) {
            self.words += 1;
        } else {
            self.has_encoded_text |= is_base64_of_text(token);
            self.opaque_bits += match (is_number, is_hex, has_lower && has_upper) {
                (true, ..) => length * 10 / 3,
                (_, true, _) => length * 4,
                (.., false) => length * 5,
                (.., true) => length * 6,
            };
        }
    }
}

/// No id is all printable once it is decoded. The text may have been cut anywhere, so each alignment is tried.
fn is_base64_of_text(token: &[u8]) -> bool {
    let longest_id = (FREE_ID_BITS / 5) as usize;
    (0..4).any(|skip| {
        let rest = token.get(skip..).unwrap_or_default();
        let whole_groups = &rest[..rest.len() / 4 * 4];
        let is_printable = |byte: &u8| byte.is_ascii_graphic() || byte.is_ascii_whitespace();
        (SHORTEST_BASE64_TEXT..=longest_id).contains(&whole_groups.len())
            && STANDARD_NO_PAD
                .decode(whole_groups)
                .is_ok_and(|text| text.iter().all(is_printable))
    })
}

/// No hash is all printable once it is decoded.
fn is_hex_id(token: &[u8]) -> bool {
    let is_text = || {
        token
            .chunks(2)
            .all(|pair| (b'2'..=b'7').contains(&pair[0]) || pair.eq_ignore_ascii_case(b"0a"))
    };
    (6..=20).contains(&token.len()) || HASH_DIGITS.contains(&token.len()) && !is_text()
}

/// A ULID, or a hash of Nix. Each leaves out letters that other encodings have.
fn is_base32_id(token: &[u8]) -> bool {
    let is_without = |letters: &[u8], is_letter: fn(&u8) -> bool| {
        token
            .iter()
            .all(|one| one.is_ascii_digit() || is_letter(one) && !letters.contains(one))
    };
    match token.len() {
        26 => token.starts_with(b"01") && is_without(b"ILOU", u8::is_ascii_uppercase),
        32 | 52 => {
            is_without(b"eotu", u8::is_ascii_lowercase) && !token.iter().all(u8::is_ascii_hexdigit)
        }
        _ => false,
    }
}

fn starts_with_uuid(text: &[u8]) -> bool {
    let fits = |(at, byte): (usize, &u8)| match at {
        8 | 13 | 18 | 23 => matches!(byte, b'-' | b'_'),
        _ => byte.is_ascii_hexdigit(),
    };
    text.get(..36)
        .is_some_and(|start| start.iter().enumerate().all(fits))
        && !text.get(36).is_some_and(u8::is_ascii_alphanumeric)
}

/// Its words and digits, if most of it reads like `salesReport2026Q1` or `20260301T120000Z`.
fn as_words(token: &[u8]) -> Option<(u32, u32)> {
    let is_jumbled =
        token[1..].iter().any(u8::is_ascii_uppercase) && token.iter().any(u8::is_ascii_lowercase);
    if token.len() <= if is_jumbled { 3 } else { 5 } {
        return Some((1, 0));
    }
    let (mut words, mut digits, mut plain, mut start) = (0, 0, 0, 0);
    for end in 1..=token.len() {
        let last = token[end - 1];
        let is_break = token.get(end).is_none_or(|next| {
            let starts_a_word =
                last.is_ascii_lowercase() || token.get(end + 1).is_some_and(u8::is_ascii_lowercase);
            last.is_ascii_digit() != next.is_ascii_digit()
                || next.is_ascii_uppercase() && starts_a_word
        });
        if is_break {
            let piece = &token[std::mem::replace(&mut start, end)..end];
            let is_plain = match last.is_ascii_digit() {
                true => {
                    digits += piece.len() as u32;
                    piece.len() >= 2
                }
                false => {
                    words += piece.len().div_ceil(8) as u32;
                    is_pronounceable(piece)
                }
            };
            plain += if is_plain { piece.len() } else { 0 };
        }
    }
    (plain * 10 >= token.len() * 7).then_some((words, digits))
}

fn is_pronounceable(letters: &[u8]) -> bool {
    let is_vowel = |letter: &u8| b"aeiouy".contains(&letter.to_ascii_lowercase());
    let vowels = letters.iter().filter(|letter| is_vowel(letter)).count();
    letters.len() >= 3
        && vowels * (if letters.len() > 10 { 4 } else { 6 }) >= letters.len()
        && letters
            .split(is_vowel)
            .all(|consonants| consonants.len() <= 4)
}

#[cfg(test)]
mod tests {
    fn bytes(name: &str, exists: bool) -> u32 {
        super::of(super::segments(name), exists, |_| true).bytes
    }

    #[test]
    fn ordinary_names_carry_nothing() {
        for name in [
            "t/year=2026/month=03/part-00007-3f2b8c1e-9d4a-4b6f-8a21-0c5d7e9f1a3b-c000.snappy.parquet",
            "t/_delta_log/00000000000000000012.checkpoint.parquet",
            "cache/sha256/9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08",
            "out/_temporary/0/attempt_202603011200001234567890_0003_m_000001_0/",
            "exports/QuarterlySalesReport2026Q1_20260301T120000Z.xlsx",
            "files/md5/9e/107d9d372bb6826bd81d3542a419d6",
            "runs/01JN7Q8ZK3W5X9T2V4B6M8R0PC/0c7c96gikmzv87i7lv3vq5s1cmfjd6zf.narinfo",
            "отчёты/продажи за март.csv",
        ] {
            assert_eq!(bytes(name, false), 0, "{name}");
        }
    }

    #[test]
    fn an_id_is_free_only_for_an_object() {
        let name = "runs/2NxK7Q8zk3W5x9T2v4B6m8R0pCq/a.csv";
        assert_eq!((bytes(name, true), bytes(name, false)), (0, 20));
    }

    #[test]
    fn a_few_ids_are_free_unless_they_are_text() {
        let id = "2NxK7Q8zk3W5x9T2v4B6m/";
        assert_eq!(
            [2, 3, 4].map(|ids| bytes(&id.repeat(ids), true)),
            [0, 0, 63]
        );
        assert_eq!(
            bytes("dGhlIHBhc3N3b3JkIGlzI/Gh1bnRlcjIgYW5kIG1vcm", true),
            31
        );
    }

    #[test]
    fn a_disguise_is_free_only_so_far() {
        let many = |piece: &str| bytes(&piece.repeat(20), true);
        assert_eq!(many("3f2b8c1e-9d4a-4b6f-8a21-0c5d7e9f1a3b/"), 16 * 16);
        assert_eq!(many("2026-03-01/"), 40);
        assert_eq!(many("k=Zk9x0Qw7Lp2v/"), 180);
        assert_eq!(bytes(&"6e6f7420616e7921".repeat(4), true), 32);
        assert_eq!(
            bytes(&"7365637265742021".repeat(4), true),
            26,
            "hex without a letter reads as a number"
        );
        assert_eq!(many("ǄȘǩɃʭ"), 87);
        assert_eq!(many("correct horse battery "), 54);
    }
}
