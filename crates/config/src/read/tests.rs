use s3diode_rules::{ColumnType, Content};
use s3diode_types::{ErrorKind, Result};
use serde_json::{Value, json};

use super::keys::ALL_TABLES;
use crate::{Config, Limits};

fn request(body: &Value) -> Result<Config> {
    Config::of_request(body.as_object().unwrap(), Limits::default())
}

fn request_with_rule(rule: Value) -> Value {
    json!({"output": [{"to": "s3://b/", "allow": [rule]}]})
}

fn load(text: impl AsRef<[u8]>) -> Result<Config> {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("c.toml"), text).unwrap();
    std::fs::write(dir.path().join("remote.json"), r#"{"$ref": "other.json"}"#).unwrap();
    Config::load(&dir.path().join("c.toml"))
}

#[test]
fn each_mistake_has_its_line_and_its_fix() {
    let rule = "[[output]]\nto = 's3://b/'\n[[output.allow]]\nname = 'a'\n";
    for (start, rest, line, fix) in [
        ("", "[[input]]\n\nform = 'x'", 3, "did you mean \"from\""),
        ("", "[[Inputs]]\nfrom = 'x'", 1, "did you mean \"input\""),
        ("", "hold = true\ntimeout = '1m'", 2, "belongs in [limits]"),
        ("", "\n[[input]]\nas = 's3://b/'", 2, "add from"),
        ("", "[[input]]\nfrom = 's3:/b'", 2, "write s3://"),
        (
            "",
            "[[input]]\nfrom = \"C:\\data\"",
            2,
            "write paths with /",
        ),
        ("", "[[input]]\nfrom = “x”", 2, "straight quotes"),
        (
            "",
            "[[input]]\nfrom = 'x'\nprofile = 'dev'",
            3,
            "leave it out",
        ),
        (
            "",
            "[[input]]\nfrom = 's3://b/'\nexpected_owner = 111122223333",
            3,
            "\"111122223333\"",
        ),
        (
            "",
            "[[input]]\nfrom = 's3://b/'\ninclude = []",
            3,
            "name a glob",
        ),
        ("", "[limits]\nmax_memory = '2 gigs'", 2, "1.5GiB"),
        ("", "[limits]\ntimeout = 0", 2, "large value"),
        ("", "hold = 'yes'", 1, "true or false"),
        ("", "version = 2", 1, "upgrade"),
        (
            "",
            "[[output]]\nto = 's3://b/'\nallow = []",
            3,
            "add a rule",
        ),
        (
            "",
            "[[output]]\nto = 's3://b/key'\nallow.name = 'other'",
            3,
            "with a slash",
        ),
        (
            "",
            "[[output]]\nto = 's3://b/'\nallow = [{name = '*'},\n{name = '*.json'}]",
            4,
            "narrower rule first",
        ),
        (rule, "hold = true", 5, "belongs in the top"),
        (rule, "delete = false", 5, "belongs in [[update]]"),
        (rule, "max-size = 1", 5, "\"max_size\""),
        (rule, "max_count = -1", 5, "0 or more"),
        (rule, "max_rows = 5", 5, "that takes"),
        (rule, "format = 'jsno'", 5, "\"json\""),
        (rule, "schema = 'missing.json'", 5, "check the path"),
        (rule, "schema = 'remote.json'", 5, "$defs"),
        (
            rule,
            "columns = [\n{ name = 'a', type = 'boolean', max = 1 }]",
            6,
            "that takes",
        ),
        (rule, "[[output.allow]]\nname = './a'", 6, "merge"),
        (
            rule,
            "[[output.allow]]\nname = 's3://b/a'",
            6,
            "below the output",
        ),
        (rule, "[[output.allow]]\nname = '['", 6, "write it like"),
    ] {
        let error = load([start, rest].concat()).unwrap_err();
        assert!(
            error.message.contains(&format!("c.toml:{line}: ")),
            "{rest}: {error}"
        );
        assert!(
            error.help.as_ref().unwrap().contains(fix),
            "{rest}: {error}"
        );
    }
    assert!(
        load(b"\n# caf\xe9")
            .unwrap_err()
            .message
            .contains("line 2 is not UTF-8")
    );
    assert!(
        load(" ".repeat(2 << 20))
            .unwrap_err()
            .message
            .contains("over 1 MiB")
    );
}

#[test]
fn a_rule_inherits_what_its_update_forbids() {
    let rights = |text: &str| {
        let rules = load(format!("[[update]]\nto = 's3://b/'\n{text}"))
            .unwrap()
            .updates
            .remove(0)
            .rules;
        Vec::from_iter(
            rules
                .iter()
                .map(|rule| (rule.name.clone(), rule.may_replace(), rule.may_delete())),
        )
    };
    assert_eq!(rights(""), []);
    assert_eq!(rights("delete = false"), [("**".into(), true, false)]);
    assert_eq!(
        rights(
            "replace = false\nallow = [{name = 'a', replace = true}, {name = 'b', delete = false}]"
        ),
        [("a".into(), true, true), ("b".into(), false, false)]
    );
}

#[test]
fn a_file_saved_on_windows_reads_the_same() {
    let text = "hold = true\n\n[env]\nA = 'é'\n[limits]\ntimeout = 90\n[[output]]\nto = 's3://b/'\nallow.name = 'a'\n";
    let read = |bytes: Vec<u8>| {
        let Config {
            hold,
            variables,
            limits,
            outputs,
            ..
        } = load(bytes).unwrap();
        (
            hold,
            variables,
            limits.timeout.as_secs(),
            outputs[0].rules[0].name.clone(),
        )
    };
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    for bytes in [
        text.into(),
        windows.clone().into_bytes(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
    ] {
        assert_eq!(read(bytes), (true, vec!["A=é".into()], 90, "a".into()));
    }
}

#[test]
fn the_schema_for_editors_has_exactly_the_keys_that_are_read() {
    let schema: Value =
        serde_json::from_str(include_str!("../../../../docs/config.schema.json")).unwrap();
    let tables = [
        "",
        "/properties/limits",
        "/$defs/input",
        "/$defs/output",
        "/$defs/rule",
        "/$defs/column",
        "/$defs/update",
        "/$defs/update_rule",
        "/$defs/stage",
        "/properties/budget",
        "/properties/conversations",
    ];
    for (pointer, kind) in tables.into_iter().zip(ALL_TABLES) {
        let table = schema.pointer(pointer).unwrap();
        let mut keys = kind.keys.to_vec();
        keys.sort_unstable();
        assert_eq!(
            Vec::from_iter(table["properties"].as_object().unwrap().keys()),
            keys
        );
        assert_eq!(table["additionalProperties"], false);
    }
    let right = request_with_rule(json!({"name": "*.png", "max_size": "2 MiB", "format": "png"}));
    assert!(jsonschema::is_valid(&schema, &right));
    let wrong = request_with_rule(json!({"name": "a", "max_count": "5"}));
    assert!(!jsonschema::is_valid(&schema, &wrong));
}

#[test]
fn a_missing_file_is_not_found() {
    let dir = tempfile::tempdir().unwrap();
    let error = Config::load(&dir.path().join("missing.toml")).unwrap_err();
    assert_eq!(error.kind, ErrorKind::NotFound);
}

#[test]
fn a_request_is_read_from_its_json() {
    let schema = json!({"properties": {"mounts": {"const": null}}});
    let column = json!({"name": "n", "type": "number", "min": -1, "max": 2.5});
    let config = request(&json!({
        "hold": true,
        "update": null,
        "limits": {"timeout": 90, "max_outbox_size": "1KiB"},
        "input": {"from": "s3://b/in/", "include": "*.csv", "region": "EU-west-1"},
        "output": [{"to": "s3://b/out/", "allow": [
            {"name": "a.json", "schema": schema},
            {"name": "a.csv", "columns": [column]},
        ]}],
    }))
    .unwrap();
    assert!(config.hold);
    assert_eq!(config.limits.timeout.as_secs(), 90);
    assert_eq!(config.limits.outbox_bytes, 1024);
    let input = &config.inputs[0];
    assert_eq!(input.label, "s3://b/in/ (input)");
    assert_eq!(input.include, ["*.csv"]);
    assert_eq!(input.access.region.as_deref(), Some("eu-west-1"));
    let rules = &config.outputs[0].rules;
    assert!(matches!(&rules[0].content, Content::Json { schema: read } if *read == schema));
    let Content::Csv { columns, .. } = &rules[1].content else {
        panic!("the second rule is not for CSV");
    };
    assert!(matches!(
        columns[0].kind,
        ColumnType::Number {
            min: -1.0,
            max: 2.5,
            ..
        }
    ));
}

#[test]
fn each_mistake_in_a_request_has_its_position() {
    let with_input = |key: &str, value: Value| json!({"input": [{"from": "s3://b/", key: value}]});
    let with_rule = |key: &str, value: Value| request_with_rule(json!({"name": "a", key: value}));
    let cases = [
        (
            json!({"mounts": ["/"]}),
            "the request: mounts cannot be part",
        ),
        (json!({"env": ["HOME"]}), "the request: env cannot be part"),
        (
            json!({"release_on_close": true}),
            "the request: release_on_close cannot be part",
        ),
        (
            json!({"limits": {"max_memory": 1}}),
            "limits: max_memory cannot be part",
        ),
        (json!({"inputs": []}), "the request: unknown key \"inputs\""),
        (json!({"version": 2}), "the request: version is not 1"),
        (json!({"hold": "yes"}), "the request: hold is not a boolean"),
        (
            json!({"input": [[{"from": "s3://b/", "profile": "p"}]]}),
            "the request: input is not a table",
        ),
        (
            json!({"input": {"from": "s3://b/", "profile": "p"}}),
            "input: profile cannot be part",
        ),
        (
            with_input("endpoint", json!(null)),
            "input[0]: endpoint cannot be part",
        ),
        (
            with_input("region", json!("a.example/")),
            "input[0]: region is not valid",
        ),
        (
            with_input("include", json!(null)),
            "input[0]: include is empty",
        ),
        (
            with_rule("schema", json!("schema.json")),
            "output[0].allow[0]: schema: it is no schema",
        ),
        (
            with_rule("max_size", json!(null)),
            "output[0].allow[0]: max_size is not a string",
        ),
        (
            with_rule("max_count", json!(1.0)),
            "output[0].allow[0]: max_count is not a whole number",
        ),
        (
            with_rule("max_count", json!(u64::MAX)),
            "output[0].allow[0]: max_count is not a whole number",
        ),
        (
            with_rule("delete", json!(true)),
            "output[0].allow[0]: unknown key \"delete\"",
        ),
    ];
    for (body, start) in cases {
        let error = request(&body).unwrap_err();
        assert!(error.message.starts_with(start), "{body}: {error}");
        assert_eq!(error.kind, ErrorKind::Invalid, "{body}");
    }
}

#[test]
fn a_request_cannot_raise_a_limit() {
    for limits in [
        json!({"timeout": "1d"}),
        json!({"max_outbox_size": "1TiB"}),
        json!({"max_outbox_objects": 1_000_000}),
        json!({"max_connections": 1_000_000}),
    ] {
        let error = request(&json!({"limits": limits})).unwrap_err();
        assert!(
            error.message.contains("above this server's limit"),
            "{error}"
        );
        assert_eq!(error.kind, ErrorKind::Invalid);
    }
}
