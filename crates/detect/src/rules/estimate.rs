//! How many bytes a name carries beyond what ordinary names do.
//!
//! Words, numbers, dates, partitions, UUIDs and hashes are free, but only so many of each in one
//! name. Otherwise data could be dressed up as any of them.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;

const FREE_HASH_BITS: u32 = 512;
/// The lengths of common hashes, in hex digits.
const HASH_DIGITS: [usize; 6] = [32, 40, 56, 64, 96, 128];
const FREE_DIGITS: u32 = 64;
const FREE_WORDS_IN_A_MISSING_NAME: u32 = 12;
const FREE_WORDS_IN_AN_OBJECTS_NAME: u32 = 24;
/// The size of one random id, such as a ULID or a temporary name. An id is free only in the name of
/// an object that exists.
const FREE_ID_BITS: u32 = 168;
/// A name may have this many ids, each in a segment of its own, as `chats/ID/ID.png` does. Those
/// past the first use up the free hash bits, so a name cannot hold more for having them.
const FREE_IDS: u32 = 3;
/// Random bytes are printable for this long once in several thousand ids.
const SHORTEST_BASE64_TEXT: usize = 12;
/// What AWS's own deliveries have in their names, after the account:
/// `111122223333_vpcflowlogs_us-east-1_…`.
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

/// The most characters outside ASCII that ordinary text has in a row, without a space or a stop.
const LONGEST_RUN: usize = 40;
const UUID_LENGTH: usize = 36;
const UUID_BITS: u32 = 128;

/// The data in one name.
#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    pub bytes: u32,
    /// The bytes that were excused because they look like several ids. Random data that is cut into
    /// folders looks the same.
    pub bytes_in_ids: u32,
}

/// What the segments of one name are made of.
#[derive(Debug, Default)]
struct Tally {
    words: u32,
    digits: u32,
    hash_bits: u32,
    /// The bits of everything that is not a word, a number or a hash.
    opaque_bits: u32,
    /// How many segments have opaque bits. Each may be an id.
    ids: u32,
    /// The most opaque bits in one segment.
    largest_id_bits: u32,
    has_encoded_text: bool,
}

/// The parts of a name between slashes. A hash whose first digits are folders, as caches have them,
/// stays one segment.
pub fn segments(name: &str) -> impl Iterator<Item = &str> {
    let mut rest = Some(name);
    std::iter::from_fn(move || {
        let text = rest.take()?;
        let hash_length = ShardedHash::at_start_of(text).map_or(0, |hash| hash.length);
        let Some(offset) = text[hash_length..].find('/') else {
            return Some(text);
        };
        let slash = hash_length + offset;
        rest = Some(&text[slash + 1..]);
        Some(&text[..slash])
    })
}

/// A hash that is written as `ab/cdef…` or `ab/cd/ef01…`.
struct ShardedHash {
    /// With the slashes.
    length: usize,
    digits: usize,
}

impl ShardedHash {
    fn at_start_of(text: &str) -> Option<Self> {
        let mut rest = text.as_bytes();
        let mut folders = 0;
        while folders < 2
            && let [first, second, b'/', after @ ..] = rest
            && first.is_ascii_hexdigit()
            && second.is_ascii_hexdigit()
        {
            folders += 1;
            rest = after;
        }
        if folders == 0 {
            return None;
        }
        let last_digits = rest
            .iter()
            .take_while(|byte| byte.is_ascii_hexdigit())
            .count();
        let digits = 2 * folders + last_digits;
        if !HASH_DIGITS.contains(&digits) {
            return None;
        }
        Some(Self {
            length: digits + folders,
            digits,
        })
    }
}

/// Estimates the data in the segments of one name. `exists` says whether an object has the name.
///
/// `is_new` is asked about each token (a run of letters and digits) that looks random. A token that
/// was used before counts as one word, however odd it looks.
pub fn of<'a>(
    segments: impl Iterator<Item = &'a str>,
    mut exists: bool,
    mut is_new: impl FnMut(&'a [u8]) -> bool,
) -> Estimate {
    let mut tally = Tally::default();
    for segment in segments {
        let bits_before = tally.opaque_bits;
        tally.add_segment(segment, &mut is_new);
        let id_bits = tally.opaque_bits - bits_before;
        if id_bits > 0 {
            tally.ids += 1;
            tally.largest_id_bits = tally.largest_id_bits.max(id_bits);
        }
        // A reader of AWS's logs got the name from a listing or a notification, even if the read
        // then failed.
        exists |= is_delivered_by_aws(segment);
    }
    tally.estimate(exists)
}

/// A decimal digit holds about 3⅓ bits.
fn bits_in_digits(digits: u32) -> u32 {
    digits * 10 / 3
}

fn is_delivered_by_aws(segment: &str) -> bool {
    segment.split_once('_').is_some_and(|(account, rest)| {
        s3diode_types::is_account_id(account)
            && DELIVERIES.iter().any(|service| rest.starts_with(service))
    })
}

impl Tally {
    /// Counts what goes beyond the free amounts.
    fn estimate(&self, exists: bool) -> Estimate {
        let free_words = if exists {
            FREE_WORDS_IN_AN_OBJECTS_NAME
        } else {
            FREE_WORDS_IN_A_MISSING_NAME
        };
        let mut bits = self.words.saturating_sub(free_words) * BITS_IN_A_WORD;
        bits += bits_in_digits(self.digits.saturating_sub(FREE_DIGITS));
        bits += self.hash_bits.saturating_sub(FREE_HASH_BITS);
        let mut bits_in_ids = 0;
        if !exists || !self.has_only_ids() {
            bits += self.opaque_bits;
        } else if self.opaque_bits > FREE_ID_BITS {
            bits_in_ids = self.opaque_bits;
        }
        Estimate {
            bytes: bits / 8,
            bytes_in_ids: bits_in_ids / 8,
        }
    }

    /// Whether all the opaque bits can pass for one id, or for a few.
    fn has_only_ids(&self) -> bool {
        let has_several = self.ids <= FREE_IDS
            && self.largest_id_bits <= FREE_ID_BITS
            && self.opaque_bits + self.hash_bits <= FREE_ID_BITS + FREE_HASH_BITS
            && !self.has_encoded_text;
        self.opaque_bits <= FREE_ID_BITS || has_several
    }

    fn add_segment<'a>(&mut self, segment: &'a str, is_new: &mut impl FnMut(&'a [u8]) -> bool) {
        let mut rest = segment;
        if let Some(hash) = ShardedHash::at_start_of(segment) {
            self.hash_bits += 4 * hash.digits as u32;
            rest = &segment[hash.length..];
        }
        while let Some(first) = rest.bytes().next() {
            let piece;
            if starts_with_uuid(rest.as_bytes()) {
                piece = &rest[..UUID_LENGTH];
                self.hash_bits += UUID_BITS;
            } else if first.is_ascii_alphanumeric() {
                piece = leading(rest, |byte| byte.is_ascii_alphanumeric());
                self.add_token(piece.as_bytes(), is_new);
            } else if first.is_ascii() {
                // Two marks of punctuation in a row are free, and each two more count as a word.
                piece = leading(rest, |byte| {
                    byte.is_ascii() && !byte.is_ascii_alphanumeric()
                });
                self.words += piece.len().saturating_sub(2) as u32 / 2;
            } else {
                piece = leading(rest, |byte| !byte.is_ascii());
                self.add_non_ascii(piece);
            }
            rest = &rest[piece.len()..];
        }
    }

    fn add_non_ascii(&mut self, run: &str) {
        if run.chars().count() > LONGEST_RUN {
            // Each byte counts as 3½ bits.
            self.opaque_bits += 7 * run.len() as u32 / 2;
            return;
        }
        // Six letters of an alphabet, or two characters of a larger script, make about a word.
        let sixths: u32 = run.chars().map(|c| if c < '\u{800}' { 1 } else { 3 }).sum();
        self.words += sixths.div_ceil(6);
    }

    fn add_token<'a>(&mut self, token: &'a [u8], is_new: &mut impl FnMut(&'a [u8]) -> bool) {
        let length = token.len() as u32;
        let has_both_cases = has_lower_case(token) && has_upper_case(token);
        let is_number = token.iter().all(u8::is_ascii_digit);
        let is_hex = token.iter().all(u8::is_ascii_hexdigit) && !has_both_cases;
        let may_be_words = length <= 5 || !is_hex;
        if is_number && token.len() <= LONGEST_NUMBER {
            self.digits += length;
        } else if (is_hex && is_hex_id(token)) || is_base32_id(token) {
            let bits = if is_hex { length * 4 } else { length * 5 };
            // However short, an id takes a quarter of what is free.
            self.hash_bits += bits.max(FREE_HASH_BITS / 4);
        } else if may_be_words && let Some(phrase) = Phrase::of(token) {
            self.words += phrase.words;
            self.digits += phrase.digits;
        } else if !is_new(token) {
            self.words += 1;
        } else {
            self.has_encoded_text |= is_base64_of_text(token);
            // The token counts as decimal, hex, base64 or base32.
            self.opaque_bits += if is_number {
                bits_in_digits(length)
            } else if is_hex {
                length * 4
            } else if has_both_cases {
                length * 6
            } else {
                length * 5
            };
        }
    }
}

/// The start of a text, for as long as its bytes pass a test. The test has to treat all bytes
/// outside ASCII alike, so that no character is cut.
fn leading(text: &str, passes: impl Fn(u8) -> bool) -> &str {
    let length = text.bytes().take_while(|byte| passes(*byte)).count();
    &text[..length]
}

fn has_lower_case(token: &[u8]) -> bool {
    token.iter().any(u8::is_ascii_lowercase)
}

fn has_upper_case(token: &[u8]) -> bool {
    token.iter().any(u8::is_ascii_uppercase)
}

/// Whether a token of an id's length decodes to printable text, which a real id does not. The text
/// may have been cut anywhere, so each alignment is tried.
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

/// Whether hex digits are a short id, or a hash. A real hash does not decode to printable text.
fn is_hex_id(token: &[u8]) -> bool {
    if (6..=20).contains(&token.len()) {
        return true;
    }
    HASH_DIGITS.contains(&token.len()) && !token.chunks(2).all(is_hex_of_printable)
}

/// Whether two hex digits spell a byte from 0x20 to 0x7f, or a line feed.
fn is_hex_of_printable(pair: &[u8]) -> bool {
    (b'2'..=b'7').contains(&pair[0]) || pair.eq_ignore_ascii_case(b"0a")
}

/// Whether a token is a ULID, or a hash of Nix. Each leaves out letters that other encodings have.
fn is_base32_id(token: &[u8]) -> bool {
    let is_in_ulid =
        |byte: &u8| byte.is_ascii_digit() || (byte.is_ascii_uppercase() && !b"ILOU".contains(byte));
    let is_in_nix_hash =
        |byte: &u8| byte.is_ascii_digit() || (byte.is_ascii_lowercase() && !b"eotu".contains(byte));
    match token.len() {
        26 => token.starts_with(b"01") && token.iter().all(is_in_ulid),
        32 | 52 => token.iter().all(is_in_nix_hash) && !token.iter().all(u8::is_ascii_hexdigit),
        _ => false,
    }
}

fn starts_with_uuid(text: &[u8]) -> bool {
    let Some((uuid, after)) = text.split_at_checked(UUID_LENGTH) else {
        return false;
    };
    let is_well_formed = uuid.iter().enumerate().all(|(index, byte)| match index {
        8 | 13 | 18 | 23 => matches!(byte, b'-' | b'_'),
        _ => byte.is_ascii_hexdigit(),
    });
    is_well_formed && !after.first().is_some_and(u8::is_ascii_alphanumeric)
}

/// A token that reads as words and numbers, like `salesReport2026Q1` or `20260301T120000Z`.
#[derive(Default)]
struct Phrase {
    words: u32,
    digits: u32,
}

impl Phrase {
    /// `None` unless the token is short, or 70% of it is pronounceable words and numbers of several
    /// digits.
    fn of(token: &[u8]) -> Option<Self> {
        let is_mixed_case = has_upper_case(&token[1..]) && has_lower_case(token);
        let longest_abbreviation = if is_mixed_case { 3 } else { 5 };
        if token.len() <= longest_abbreviation {
            return Some(Self {
                words: 1,
                digits: 0,
            });
        }
        let mut phrase = Self::default();
        let mut readable_bytes = 0;
        let mut start = 0;
        for end in 1..=token.len() {
            if !is_end_of_piece(token, end) {
                continue;
            }
            let piece = &token[start..end];
            start = end;
            let is_readable = if piece[0].is_ascii_digit() {
                phrase.digits += piece.len() as u32;
                piece.len() >= 2
            } else {
                phrase.words += piece.len().div_ceil(8) as u32;
                is_pronounceable(piece)
            };
            if is_readable {
                readable_bytes += piece.len();
            }
        }
        if readable_bytes * 10 < token.len() * 7 {
            return None;
        }
        Some(phrase)
    }
}

/// Whether a word or a number ends before `token[end]`: at the token's end, between a letter and a
/// digit, or before a capital that starts a word.
fn is_end_of_piece(token: &[u8], end: usize) -> bool {
    let Some(next) = token.get(end) else {
        return true;
    };
    let last = token[end - 1];
    if last.is_ascii_digit() != next.is_ascii_digit() {
        return true;
    }
    let lower_case_follows = token.get(end + 1).is_some_and(u8::is_ascii_lowercase);
    next.is_ascii_uppercase() && (last.is_ascii_lowercase() || lower_case_follows)
}

fn is_pronounceable(letters: &[u8]) -> bool {
    let is_vowel = |letter: &u8| b"aeiouy".contains(&letter.to_ascii_lowercase());
    let vowels = letters.iter().filter(|letter| is_vowel(letter)).count();
    let letters_for_a_vowel = if letters.len() > 10 { 4 } else { 6 };
    letters.len() >= 3
        && vowels * letters_for_a_vowel >= letters.len()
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
            "t/year=2026/month=03/part-00007-3f2b8c1e-9d4a-4b6f-8a21-0c5d7e9f1a3b\
             -c000.snappy.parquet",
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
        assert_eq!(bytes(name, true), 0);
        assert_eq!(bytes(name, false), 20);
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
