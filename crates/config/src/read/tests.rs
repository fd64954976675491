use serde_json::{Value, json};

use super::*;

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
        text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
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
    ];
    for (pointer, (_, keys)) in tables.into_iter().zip(TABLES) {
        let (table, mut keys) = (schema.pointer(pointer).unwrap(), keys.to_vec());
        keys.sort_unstable();
        assert_eq!(
            Vec::from_iter(table["properties"].as_object().unwrap().keys()),
            keys
        );
        assert_eq!(table["additionalProperties"], false);
    }
    let output = |rule| json!({"output": [{"to": "s3://b/", "allow": [rule]}]});
    assert!(jsonschema::is_valid(
        &schema,
        &output(json!({"name": "*.png", "max_size": "2 MiB", "format": "png"}))
    ));
    assert!(!jsonschema::is_valid(
        &schema,
        &output(json!({"name": "a", "max_count": "5"}))
    ));
}
