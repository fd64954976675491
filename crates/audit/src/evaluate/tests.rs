//! What the comparison with iam-simulate cannot cover: errors, positions, and the undecidable.

use serde_json::{Value, json};

use super::*;
use crate::{Context, Node};

const ROLE: &str = "arn:aws:iam::111122223333:role/path/exec";

fn read(text: &str) -> s3diode_types::Result<Policy> {
    Policy::read(&Node::from_json("p.json", text)?)
}

fn request(key: &str) -> Request {
    let mut context = Context::default();
    context.set("aws:PrincipalTag/Team", vec!["*".into()]);
    context.set("aws:SourceIp", vec!["192.0.2.7".into()]);
    context.set("aws:EpochTime", vec!["86400".into()]);
    context.set("aws:TagKeys", vec!["a".into(), "b".into()]);
    Request {
        caller: Caller::Signed(ROLE.into()),
        action: "s3:GetObject".into(),
        resource: format!("arn:aws:s3:::b/{key}"),
        owner: "111122223333".into(),
        context,
    }
}

fn statement(effect: &str, extra: &Value) -> Value {
    let mut statement =
        json!({"Effect": effect, "Principal": "*", "Action": "s3:*", "Resource": "*"});
    statement
        .as_object_mut()
        .unwrap()
        .extend(extra.as_object().unwrap().clone());
    statement
}

fn decide(version: &str, statements: &[Value], key: &str) -> Truth {
    let policy = read(&json!({"Version": version, "Statement": statements}).to_string()).unwrap();
    Policies {
        bucket: Some(&policy),
        ..Policies::default()
    }
    .decide(&request(key))
    .is_allowed
}

#[test]
fn what_cannot_be_decided_neither_surely_allows_nor_denies() {
    for extra in [
        json!({"Condition": {"StringSounds": {"aws:PrincipalTag/Team": "x"}}}),
        json!({"Condition": {"StringEquals": {"aws:TagKeys": "a"}}}),
        json!({"Condition": {"NumericLessThan": {"aws:PrincipalTag/Team": "<limit>"}}}),
        json!({"Condition": {"ForAnyValue:StringEqualsIfExists": {"aws:CalledVia": "a"}}}),
        json!({"Condition": {"StringNotEquals": {"aws:PrincipalTag/Team": "${aws:username}"}}}),
        json!({"Condition": {"ArnNotLike": {"aws:PrincipalTag/Team": "*"}}}),
        json!({"Condition": {"BinaryEquals": {"aws:PrincipalTag/Team": "Kg=="}}}),
        json!({"Condition": {"NumericLessThan": {"aws:EpochTime": "1e9"}}}),
        json!({"Condition": {"NumericEquals": {"aws:EpochTime": "${aws:EpochTime}"}}}),
        json!({"Principal": {"AWS": "arn:aws:iam::111122223333:role/Exec"}}),
        json!({"Resource": "arn:aws:s3"}),
        json!({"Principal": {"AWS": "<my-account>"}}),
        json!({"Principal": {"AWS": "arn:aws:sts::111122223333:assumed-role/exec/one"}}),
        json!({"Resource": "arn:aws:s3:::b/${aws:TagKeys}"}),
    ] {
        assert_eq!(
            decide("2012-10-17", &[statement("Allow", &extra)], "k"),
            Truth::Maybe,
            "{extra}"
        );
        let denied = [statement("Allow", &json!({})), statement("Deny", &extra)];
        assert_eq!(decide("2012-10-17", &denied, "k"), Truth::Maybe, "{extra}");
    }
}

#[test]
fn wildcards_and_variables_mean_what_the_version_says() {
    for (version, resource, key, is_allowed) in [
        ("2012-10-17", "b/a*z", "a\n/z", true),
        ("2012-10-17", "b/?", "é", true),
        ("2012-10-17", "b/${*}", "x", false),
        ("2012-10-17", "b/${*}", "*", true),
        ("2012-10-17", "b/${aws:principaltag/team}", "x", false),
        ("2012-10-17", "b/${aws:principaltag/team}", "*", true),
        ("2008-10-17", "b/${aws:principaltag/team}", "*", false),
        ("2008-10-17", "b/${aws:username}", "${aws:username}", true),
        (
            "2012-10-17",
            &format!("b/{}b", "*a".repeat(200)),
            &"a".repeat(1000),
            false,
        ),
    ] {
        let allow = statement(
            "Allow",
            &json!({"Resource": format!("arn:aws:s3:::{resource}")}),
        );
        assert_eq!(
            decide(version, &[allow], key),
            is_allowed.into(),
            "{version} {resource} {key}"
        );
    }
}

#[test]
fn values_may_be_spelled_in_every_documented_way() {
    for (operator, key, value, holds) in [
        ("IpAddress", "aws:SourceIp", json!("0.0.0.0/0"), true),
        ("IpAddress", "aws:SourceIp", json!("192.0.2.7"), true),
        ("IpAddress", "aws:SourceIp", json!("::/0"), false),
        ("DateEquals", "aws:EpochTime", json!("1970-01-02"), true),
        (
            "DateLessThan",
            "aws:EpochTime",
            json!("1970-01-02T01:00:00+02:00"),
            false,
        ),
        ("NumericEquals", "aws:EpochTime", json!(86400.0), true),
        ("Null", "aws:username", json!(true), true),
        ("BinaryEquals", "aws:EpochTime", json!("86400"), true),
        (
            "ArnNotLike",
            "aws:PrincipalTag/Team",
            json!("arn:*:*:*:*:*"),
            true,
        ),
    ] {
        let allow = statement("Allow", &json!({"Condition": {operator: {key: value}}}));
        assert_eq!(
            decide("2012-10-17", &[allow], "k"),
            holds.into(),
            "{operator} {value}"
        );
    }
}

#[test]
fn a_decision_names_its_statements_by_line() {
    let text = "{\"Statement\": [\n{\"Effect\": \"Allow\", \"Action\": \"s3:Get*\"},\r\n\n\
                {\"Effect\": \"Deny\", \"Action\": \"*\", \"Resource\": \"arn:aws:s3:::b/secret\"}]}";
    let policy = read(text).unwrap();
    for (key, is_allowed, position) in [
        ("open", Truth::Yes, "p.json:2"),
        ("secret", Truth::No, "p.json:4"),
    ] {
        let decision = Policies {
            identity: vec![&policy],
            ..Policies::default()
        }
        .decide(&request(key));
        let positions = Vec::from_iter(
            decision
                .statements
                .iter()
                .map(|statement| statement.origin.as_ref().unwrap().to_string()),
        );
        assert_eq!(decision.is_allowed, is_allowed);
        assert_eq!(positions, [position]);
    }
}

#[test]
fn a_malformed_policy_is_an_error_with_its_line() {
    let deep = format!("\"Sid\": {}{}", "[".repeat(200), "]".repeat(200));
    for (line, cause) in [
        (r#""Resources": "*""#, "unknown here"),
        (r#""Action": "s3:*""#, "repeated"),
        (r#""NotAction": "s3:*""#, "both Action and NotAction"),
        (r#""Resource": [null]"#, "not a string"),
        (r#""Principal": "111122223333""#, "not an object"),
        (
            r#""Condition": {"Bool": {}, "Bool": {"a": true}}"#,
            "repeated",
        ),
        (r#""Sid": 'a'"#, "expected value"),
        (&deep, "recursion limit"),
    ] {
        let error = read(&format!(
            "{{\"Statement\": {{\n\"Effect\": \"Deny\", \"Action\": \"*\",\n{line}}}}}"
        ))
        .unwrap_err();
        assert!(
            error.message.starts_with("p.json:3: ") && error.message.contains(cause),
            "{error}"
        );
    }
}
