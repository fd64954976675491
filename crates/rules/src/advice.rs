//! Warnings about objects that a reviewer may want to look at twice.
//!
//! A warning holds a run only if a rule says so, and hostile code can evade every one of them.

use std::collections::BTreeSet;
use std::io::{self, Read};
use std::sync::LazyLock;

use regex::bytes::Regex;

// The kinds of warning.
pub const CREDENTIAL: &str = "credential";
pub const COPY_OF_INPUT: &str = "copy-of-input";
pub const ENCODED_NAME: &str = "encoded-name";
pub const NOT_EXAMINED: &str = "not-examined";

const CHUNK_BYTES: u64 = 1 << 20;
/// How much of one chunk is searched again with the next. Every pattern below matches in fewer bytes.
const OVERLAP_BYTES: usize = 256;

const CREDENTIALS: [(&str, &str); 8] = [
    ("an AWS access key id", r"\b(?:AKIA|ASIA)[A-Z0-9]{16}\b"),
    (
        "an AWS secret key",
        r#"(?:[sS]ecret_?[aA]ccess_?[kK]ey|SECRET_ACCESS_KEY)["' :=]{1,6}[A-Za-z0-9/+]{40}"#,
    ),
    ("a presigned URL", r"X-Amz-Signature=[0-9a-f]{64}"),
    ("a private key", r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY"),
    ("a JSON Web Token", r"\beyJ[\w-]{10,200}\.eyJ[\w-]{10}"),
    (
        "a GitHub token",
        r"\b(?:gh[pousr]_[A-Za-z0-9]{36}|github_pat_\w{40})",
    ),
    ("a Slack token", r"\bxox[abps]-[0-9]{6}"),
    (
        "a password in a URL",
        r"://[\w.%-]{1,60}:[^\s:@/]{4,100}@[\w-]",
    ),
];

fn compile(pattern: &str) -> Option<Regex> {
    Regex::new(&format!("(?-u){pattern}")).ok()
}

/// The kinds of credential that some text in the contents is shaped like. The text itself is not
/// kept.
pub fn credentials(mut from: impl Read) -> io::Result<BTreeSet<&'static str>> {
    static SHAPES: LazyLock<Vec<(&str, Regex)>> = LazyLock::new(|| {
        CREDENTIALS
            .iter()
            .filter_map(|(kind, pattern)| Some((*kind, compile(pattern)?)))
            .collect()
    });
    let mut window = Vec::new();
    let mut found = BTreeSet::new();
    while from.by_ref().take(CHUNK_BYTES).read_to_end(&mut window)? > 0 {
        for (kind, shape) in SHAPES.iter() {
            if shape.is_match(&window) {
                found.insert(*kind);
            }
        }
        window.drain(..window.len().saturating_sub(OVERLAP_BYTES));
    }
    Ok(found)
}

/// Whether a name holds a long run of hex, base32 or base64, beyond the one UUID that table writers
/// use.
pub fn looks_encoded(name: &str) -> bool {
    static UUID: LazyLock<Option<Regex>> = LazyLock::new(|| {
        compile(r"\b[0-9a-f]{8}-?[0-9a-f]{4}-?[47][0-9a-f]{3}-?[89ab][0-9a-f]{3}-?[0-9a-f]{12}\b")
    });
    let rest = match &*UUID {
        Some(uuid) => uuid.replace(name.as_bytes(), b""),
        None => name.as_bytes().into(),
    };
    rest.split(|byte| !byte.is_ascii_alphanumeric() && *byte != b'+')
        .any(is_encoded_word)
}

/// Judges a part of a name that has only letters, digits and `+`.
fn is_encoded_word(word: &[u8]) -> bool {
    if word.len() >= 64 {
        return true;
    }
    if word.len() < 20 {
        return false;
    }
    // Table writers pad their version numbers with zeros.
    let is_hex = word.iter().all(u8::is_ascii_hexdigit) && !word.starts_with(b"00000000");
    let is_base32 = word
        .iter()
        .all(|byte| matches!(byte, b'A'..=b'Z' | b'2'..=b'7'));
    // Ordinary words seldom change between digits, capitals and small letters, while base64 does so
    // at about every other character.
    is_hex || is_base32 || class_changes(word) * 4 >= word.len()
}

/// How often digits, capitals and small letters follow each other. A small letter after a capital
/// does not count.
fn class_changes(word: &[u8]) -> usize {
    let class = |byte: &u8| (byte.is_ascii_digit(), byte.is_ascii_uppercase());
    let mut changes = 0;
    for [first, second] in word.array_windows() {
        let is_capitalised = first.is_ascii_uppercase() && second.is_ascii_lowercase();
        if class(first) != class(second) && !is_capitalised {
            changes += 1;
        }
    }
    changes
}

/// What the first bytes say that the contents are, whatever the name says.
pub fn sniff(head: &[u8]) -> &'static str {
    let magic: [(&[u8], _); 16] = [
        (b"\x89PNG\r\n\x1a\n", "png"),
        (b"\xff\xd8\xff", "jpeg"),
        (b"GIF8", "gif"),
        (b"PAR1", "parquet"),
        (b"ARROW1", "arrow"),
        (b"PK\x03\x04", "zip"),
        (b"\x1f\x8b", "gzip"),
        (b"\x28\xb5\x2f\xfd", "zstd"),
        (b"BZh", "bzip2"),
        (b"\xfd7zXZ\0", "xz"),
        (b"\x04\x22\x4d\x18", "lz4"),
        (b"7z\xbc\xaf\x27\x1c", "7z"),
        (b"ORC", "orc"),
        (b"Obj\x01", "avro"),
        (b"%PDF-", "pdf"),
        (b"\x7fELF", "executable"),
    ];
    let is_utf8 = match str::from_utf8(head) {
        Ok(_) => true,
        // The head may end in the middle of a character.
        Err(cause) => cause.error_len().is_none(),
    };
    let is_text = is_utf8 && !head.contains(&0);
    match magic.into_iter().find(|(start, _)| head.starts_with(start)) {
        // Of these formats only a PDF can start with nothing but text.
        Some((_, kind)) if !is_text || kind == "pdf" => kind,
        _ if head.is_empty() => "empty",
        _ if is_text => "text",
        _ => "binary",
    }
}

/// Whether what [`sniff`] has found usually holds its text compressed, where a search of the bytes
/// misses it.
pub fn is_compressed(kind: &str) -> bool {
    [
        "7z", "arrow", "avro", "bzip2", "gzip", "lz4", "orc", "parquet", "pdf", "xz", "zip", "zstd",
    ]
    .contains(&kind)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_each_shape_also_across_a_chunks_end() {
        let x = |count| "x".repeat(count);
        let samples = [
            format!("AKIA{}", "A".repeat(16)),
            format!("aws_secret_access_key = {}", x(40)),
            format!("X-Amz-Signature={}", "0".repeat(64)),
            ["-----BEGIN RSA", "PRIVATE KEY-----"].join(" "),
            format!("eyJ{}.eyJ{}", x(20), x(20)),
            format!("ghp_{}", x(36)),
            format!("xoxb-{}", "1".repeat(10)),
            format!("db://user:{}@host", x(8)),
        ];
        for ((kind, _), sample) in CREDENTIALS.iter().zip(samples) {
            let text = " ".repeat(CHUNK_BYTES as usize - 5) + &sample;
            assert_eq!(credentials(text.as_bytes()).unwrap(), [*kind].into());
        }
        assert!(
            credentials(&b"region,ASIA PACIFIC,https://host:8080/a@b"[..])
                .unwrap()
                .is_empty()
        );
    }

    #[test]
    fn tells_encodings_from_ordinary_names() {
        for name in [
            "c2VjcmV0IG1lc3NhZ2UgaGVyZQ.csv",
            "x/736563726574206d657373616765",
            "ONSWG4TFOQQG2ZLTONQWOZI2",
            &"a".repeat(70),
        ] {
            assert!(looks_encoded(name), "{name}");
        }
        for name in [
            "charts/QuarterlyRevenueByRegion2026.png",
            "t/region=east/part-00000-3f2b8c1e-9a4d-4e6f-8b1a-2c3d4e5f6a7b-c000.snappy.parquet",
            "t/9f1c2b3a4d5e4f60a1b2c3d4e5f60718-0.parquet",
            "t/_delta_log/00000000000000000001.json",
        ] {
            assert!(!looks_encoded(name), "{name}");
        }
    }
}
