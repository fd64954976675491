use serde_json::json;

use super::*;
use crate::ColumnType;

fn rewritten(content: &Content, bytes: impl AsRef<[u8]>) -> Result<Vec<u8>, String> {
    let mut out = Vec::new();
    match Format::new(content).unwrap().rewrite(
        bytes.as_ref(),
        &mut out,
        Some(1000),
        &mut Allowance::default(),
    ) {
        Ok(()) => Ok(out),
        Err(Fault::Invalid(reason)) => Err(reason),
        Err(Fault::Io(cause)) => panic!("{cause}"),
    }
}

fn all_become(content: &Content, canonical: &str, spellings: &[&str]) {
    for spelling in spellings.iter().chain([&canonical]) {
        assert_eq!(
            rewritten(content, spelling).map(String::from_utf8),
            Ok(Ok(canonical.into())),
            "{spelling}"
        );
    }
}

fn all_refused(content: &Content, cases: &[(&str, &str)]) {
    for (text, reason) in cases {
        let refusal = rewritten(content, text).unwrap_err();
        assert!(refusal.contains(reason), "{refusal}");
    }
}

#[test]
fn json_has_one_spelling() {
    let any = Content::Json {
        schema: json!(true),
    };
    all_become(
        &any,
        "{\"a\":[0,100,0.5,\"é/\"],\"b\":true}\n",
        &[
            "\u{feff} {\"b\" :true,\r\n\t\"a\":[-0, 1e2, 5e-1, \"\\u00e9\\/\"]}\n\n",
            r#"{"a":"a message","\u0061":[-0.0,100.000,0.50000000000000000000000001,"é/"],"b":true}"#,
        ],
    );
    all_become(
        &any,
        "[18446744073709551615,10000000000000000000,1e+300]\n",
        &["[18446744073709551615,1e19,10e299]"],
    );
    all_refused(&any, &[("[-9223372036854775809]", "over 64 bits")]);
    all_become(&any, "\"\\\"99999999999999999999\"\n", &[]);
    let deep = "[".repeat(200);
    all_refused(
        &any,
        &[
            ("NaN", "not JSON"),
            ("1 2", "not JSON"),
            ("\"\\ud800\"", "not JSON"),
            ("", "not JSON"),
            (&deep, "not JSON"),
        ],
    );
    all_refused(
        &any,
        &[(
            &format!("[{}1e19]", "1e19,".repeat(100)),
            "canonical form is over",
        )],
    );
}

#[test]
fn the_value_that_leaves_is_the_one_that_was_checked() {
    let schema =
        json!({"properties": {"n": {"type": "integer", "maximum": 9}, "day": {"format": "date"}}});
    let content = Content::Json { schema };
    all_become(&content, "{\"n\":1}\n", &[r#"{"n":"message","n":1.0}"#]);
    all_refused(
        &content,
        &[
            (r#"{"n":1,"n":10}"#, "/n breaks the schema"),
            (r#"{"day":"message"}"#, "/day"),
        ],
    );
}

#[test]
fn a_schema_refers_to_its_own_parts_alone_and_never_in_a_circle() {
    for schema in [
        json!({"$ref": "http://127.0.0.1:9/schema.json"}),
        json!({"$ref": "file:///dev/null"}),
        json!({"$ref": "other.json"}),
        json!({"$schema": "https://json-schema.org/draft/2020-12/meta/core"}),
        json!({"type": "integr"}),
        json!({"items": {"$ref": "#"}}),
        json!({"$ref": "#/$defs/a", "$defs": {"a": {"items": {"$ref": "#/$defs/b"}}, "b": {"not": {"$ref": "#/$defs/a"}}}}),
        json!({"$dynamicAnchor": "a", "items": {"$dynamicRef": "#a"}}),
    ] {
        assert!(
            Format::new(&Content::Json {
                schema: schema.clone()
            })
            .is_err(),
            "{schema}"
        );
    }
}

#[test]
fn json_lines_are_checked_one_by_one() {
    let content = Content::Jsonl {
        schema: json!({"type": "integer"}),
        max_rows: Some(2),
    };
    all_become(&content, "1\n2\n", &["\n 1.0\r\n\r\n2"]);
    let long = " ".repeat(2 << 20);
    all_refused(
        &content,
        &[
            ("1\n\n2.5", "line 3"),
            ("1\n2\n3", "more than 2 rows"),
            (&long, "over 1 MiB"),
        ],
    );
}

#[test]
fn csv_has_one_spelling() {
    let columns = [
        ("n", true, ColumnType::Integer { min: -5, max: 9 }),
        (
            "p",
            false,
            ColumnType::Number {
                min: 0.0,
                max: 1.0,
                decimals: Some(2),
            },
        ),
        ("ok", false, ColumnType::Boolean),
        ("day", false, ColumnType::Date),
        (
            "kind",
            false,
            ColumnType::Enum {
                values: vec!["-a".into()],
            },
        ),
        (
            "note",
            false,
            ColumnType::String {
                max_length: Some(3),
                formulas: false,
            },
        ),
    ];
    let columns = columns
        .map(|(name, nullable, kind)| Column {
            name: name.into(),
            nullable,
            kind,
        })
        .into();
    let content = Content::Csv {
        columns,
        max_rows: Some(2),
    };
    all_become(
        &content,
        "n,p,ok,day,kind,note\n7,0.00,true,2026-01-31,-a,\"é,\"\n,0.33,false,2024-02-29,-a,x\n",
        &[
            "\u{feff}note, P,N,ok,day,\"kind\"\r\n\r\n\"é,\",-0.001,+007.0,True, 2026-01-31, -a\r\n\"x\",3.3333e-1, ,0,2024-02-29,-a",
        ],
    );
    let header = "n,p,ok,day,kind,note\n";
    let row = "1,1,1,2026-01-31,-a,x\n";
    for (from, to, reason) in [
        ("1,1,1", "10,1,1", "row 1: n is above 9"),
        ("1,1,1", "1.5,1,1", "not an integer"),
        ("1,1,1", "1,nan,1", "not a number"),
        ("1,1,1", "1,,1", "not nullable"),
        ("01-31", "02-30", "not a date"),
        ("01-31", "01-31T10", "not a date"),
        ("-a", "b", "not one of"),
        (",x", ",long", "3 characters"),
        (",x", ", =1", "formula"),
        (",x", ",x,extra", "has 7 cells"),
        (",x", ",\"x", "never closed"),
        (",x", ",\"x\"y", "after a closing quote"),
        ("1,1,1", "1,9007199254740993,1", "too many digits"),
        (",x", &format!(",\"{}", "x".repeat(2 << 20)), "over 1 MiB"),
    ] {
        all_refused(
            &content,
            &[(&format!("{header}{}", row.replace(from, to)), reason)],
        );
    }
    all_refused(
        &content,
        &[
            (&format!(",{header}"), "index=False"),
            ("", "first line"),
            (&[header, row, row, row].concat(), "2 rows"),
        ],
    );
}

#[test]
fn a_blank_line_is_a_null_in_a_table_of_one_column() {
    let kind = ColumnType::String {
        max_length: None,
        formulas: false,
    };
    let content = Content::Csv {
        columns: vec![Column {
            name: "x".into(),
            nullable: true,
            kind,
        }],
        max_rows: None,
    };
    all_become(
        &content,
        "x\n\"\"\n\"a\r\n\n\"\"\"\n\"\"\n",
        &["x\r\n\r\n\"a\r\n\n\"\"\"\r\n\r\n"],
    );
}

fn png(
    color: png::ColorType,
    pixels: &[u8],
    decorate: impl FnOnce(&mut png::Encoder<'_, &mut Vec<u8>>),
) -> Vec<u8> {
    let mut file = Vec::new();
    let mut encoder = png::Encoder::new(&mut file, 2, 1);
    encoder.set_color(color);
    decorate(&mut encoder);
    let mut writer = encoder.write_header().unwrap();
    writer
        .write_chunk(png::chunk::ChunkType(*b"prVt"), b"message")
        .unwrap();
    writer.write_image_data(pixels).unwrap();
    writer.finish().unwrap();
    [&file[..], b"message"].concat()
}

#[test]
fn a_png_keeps_its_pixels_and_nothing_else() {
    use png::ColorType::{Grayscale, GrayscaleAlpha, Indexed, Rgb, Rgba};
    let content = Content::Png {
        max_width: 2,
        max_height: 1,
    };
    let decoded = |file: &[u8]| {
        let mut reader = png::Decoder::new(io::Cursor::new(file))
            .read_info()
            .unwrap();
        let mut pixels = vec![0; reader.output_buffer_size().unwrap()];
        reader.next_frame(&mut pixels).map(|_| pixels).unwrap()
    };
    let opaque = [
        png(Grayscale, &[9, 200], |png| {
            png.add_text_chunk("k".into(), "message".into()).unwrap()
        }),
        png(Rgb, &[9, 9, 9, 200, 200, 200], |png| {
            png.set_compression(png::Compression::NoCompression)
        }),
        png(Rgba, &[9, 9, 9, 255, 200, 200, 200, 255], |png| {
            png.set_filter(png::Filter::Paeth)
        }),
        png(Indexed, &[2, 0], |png| {
            png.set_palette(&b"\xc8\xc8\xc8mes\x09\x09\x09"[..])
        }),
    ];
    let hidden = [
        png(Rgba, b"mes\0\x09\x09\x09\x80", |_| {}),
        png(GrayscaleAlpha, &[77, 0, 9, 128], |_| {}),
    ];
    for (files, pixels) in [
        (&opaque[..], &[9, 9, 9, 200, 200, 200][..]),
        (&hidden, &[0, 0, 0, 0, 9, 9, 9, 128]),
    ] {
        let canonical = rewritten(&content, &files[0]).unwrap();
        assert_eq!(decoded(&canonical), pixels);
        assert!(
            !canonical
                .windows(4)
                .any(|bytes| [b"mess", b"tEXt", b"prVt"].contains(&bytes.try_into().unwrap()))
        );
        assert!(
            files
                .iter()
                .chain([&canonical])
                .all(|file| rewritten(&content, file).as_ref() == Ok(&canonical))
        );
    }
    let deep = png(Grayscale, &[0, 1, 0, 7], |png| {
        png.set_depth(png::BitDepth::Sixteen)
    });
    assert!(rewritten(&content, deep).unwrap_err().contains("16 bits"));
    assert!(
        rewritten(&content, &opaque[0][..60])
            .unwrap_err()
            .contains("not a PNG")
    );
    assert!(
        rewritten(
            &Content::Png {
                max_width: 1,
                max_height: 1
            },
            &opaque[0]
        )
        .unwrap_err()
        .contains("2x1")
    );
}
