use s3diode_types::{ErrorKind, Guarded, Result, Sensitivity};

use super::*;
use crate::Config;

fn plan_with(inputs: &[&str], outputs: &[&str], guarded: &[Guarded]) -> Result<Plan> {
    let mut config = Config::default();
    for input in inputs {
        config.add_input(input)?;
    }
    for output in outputs {
        config.add_output(output)?;
    }
    Plan::new(&config, None, &"r1".parse().unwrap(), guarded)
}

fn plan(inputs: &[&str], outputs: &[&str]) -> Result<Plan> {
    plan_with(inputs, outputs, &[])
}

#[test]
fn the_code_sees_each_place_under_a_url() {
    for (output, location, url) in [
        ("s3://b/out/", "s3://b/out/", "s3://b/out/"),
        ("s3://b/{run}/x/", "s3://b/r1/x/", "s3://b/r1/x/"),
        ("s3://b/{run}/::s3://results", "s3://b/r1/", "s3://results/"),
        ("s3://b/o/::s3://v/p", "s3://b/o/", "s3://v/p/"),
        ("s3://b/o/k.csv::s3://v/", "s3://b/o/k.csv", "s3://v/k.csv"),
        (
            "s3://b/o/{run}.csv::s3://v/x",
            "s3://b/o/r1.csv",
            "s3://v/x",
        ),
        ("/nowhere/results", "/nowhere/results/", "s3://results/"),
        ("/nowhere/results/./", "/nowhere/results/", "s3://results/"),
        (
            "/nowhere/results/x/..",
            "/nowhere/results/",
            "s3://results/",
        ),
        (
            "/nowhere/results/run-{run}/x",
            "/nowhere/results/run-r1/x/",
            "s3://results/run-r1/x/",
        ),
        (
            "/nowhere/my results::s3://v/p/",
            "/nowhere/my results/",
            "s3://v/p/",
        ),
    ] {
        let found = &plan(&[], &[output]).unwrap().destinations[0];
        assert_eq!(
            (found.location.to_string(), found.url.to_string()),
            (location.into(), url.into())
        );
    }
    assert!(
        plan(&[], &["/nowhere/my results"])
            .unwrap_err()
            .help
            .unwrap()
            .contains("::s3://name/")
    );
}

#[test]
fn an_output_inside_an_input_is_left_out() {
    for (output, left_out, kept) in [
        ("s3://b/in/out/", "out/a", "output"),
        ("s3://b/in/out/{run}/", "out/earlier/a", "out.csv"),
        ("s3://b/in/run-{run}.csv", "run-earlier.csv", "runner"),
        ("s3://b/in/key", "key", "key2"),
        ("s3://b/in/out/::s3://elsewhere/", "out/a", "a"),
        ("s3://other/::s3://b/in/out/", "out/a", "a"),
    ] {
        let plan = plan(&["s3://b/in/"], &[output]).unwrap();
        let filter = &plan.sources[0].filter;
        assert!(
            filter.leaves_out(left_out) && !filter.leaves_out(kept),
            "{output}"
        );
        assert_eq!(plan.notices.len(), 1);
    }
    for (input, output) in [
        ("s3://b/in/", "s3://b/{run}/"),
        ("s3://b/in", "s3://b/in/"),
        ("s3://b/r0/", "s3://b/{run}/"),
    ] {
        assert!(
            plan(&[input], &[output]).unwrap().notices.is_empty(),
            "{input} {output}"
        );
    }
}

#[test]
fn refuses_every_other_overlap() {
    for (inputs, outputs, cause) in [
        (
            &["s3://b/out/in/"][..],
            &["s3://b/out/"][..],
            "is inside it",
        ),
        (&["s3://b/x/"], &["s3://b/x/"], "is inside it"),
        (&["s3://b/key"], &["s3://b/key"], "is inside it"),
        (
            &["s3://b/out/in/::s3://v/"],
            &["s3://b/out/"],
            "is inside it",
        ),
        (&["s3://b/"], &["s3://b/{run}/"], "anywhere in the input"),
        (
            &["s3://a/::s3://v/in/"],
            &["s3://b/::s3://v/"],
            "would see it as",
        ),
        (&[], &["s3://b/", "s3://b/x/::s3://v/"], "overlaps"),
        (
            &[],
            &["/nowhere/a/out", "/nowhere/b/out"],
            "would see it as",
        ),
    ] {
        let error = plan(inputs, outputs).unwrap_err();
        assert!(error.message.contains(cause), "{inputs:?} {outputs:?}");
        assert_eq!(error.kind, ErrorKind::Invalid);
    }
}

#[test]
fn a_missing_local_input_is_not_found() {
    let error = plan(&["/nowhere/data"], &[]).unwrap_err();
    assert_eq!(error.kind, ErrorKind::NotFound);
}

#[test]
fn an_update_is_a_source_and_a_destination() {
    let plan = |input: &str, update: &str| {
        let mut config = Config::default();
        config.add_input(input)?;
        config.add_update(update)?;
        Plan::new(&config, None, &"r1".parse().unwrap(), &[])
    };
    let Plan {
        sources,
        destinations,
        ..
    } = plan("s3://b/", "s3://b/table/").unwrap();
    assert!(
        sources[0].filter.leaves_out("table/a") && sources[1].is_update && destinations[0].update
    );
    assert!(
        plan("s3://b/table/a", "s3://b/table/")
            .unwrap_err()
            .message
            .contains("is inside it")
    );
    assert!(
        plan("s3://a/", "s3://b/{run}/")
            .unwrap_err()
            .message
            .contains("nothing to update")
    );
}

#[test]
fn a_link_does_not_hide_an_overlap_or_a_secret() {
    let dir = tempfile::tempdir().unwrap();
    let root = dir.path().canonicalize().unwrap();
    std::fs::create_dir_all(root.join("data/.aws")).unwrap();
    std::os::unix::fs::symlink("data", root.join("link")).unwrap();
    let at = |name: &str| root.join(name).display().to_string();
    let guarded = [Guarded {
        path: root.join("data/.aws"),
        what: "keys",
        sensitivity: Sensitivity::Throughout,
    }];

    let plan = plan_with(&[&at("link")], &[&at("data/out")], &guarded).unwrap();
    let Source { url, filter, .. } = &plan.sources[0];
    assert_eq!(url.to_string(), "s3://link/");
    assert!(
        filter.leaves_out("out/")
            && filter.leaves_out(".aws/config")
            && !filter.leaves_out(".aws2")
    );
    assert!(
        plan_with(&[&at("data")], &[&at("link")], &[])
            .unwrap_err()
            .message
            .contains("is inside it")
    );
    assert!(
        plan_with(&[&at("link/.aws")], &[], &guarded)
            .unwrap_err()
            .message
            .contains("part of keys")
    );
}

#[test]
fn only_a_double_star_crosses_a_slash() {
    let include = ["*.csv".into(), "./2026/**/*.parquet".into(), "raw/".into()];
    let filter = Filter::new(&include, &[]).unwrap();
    for name in ["a.csv", "2026/a.parquet", "2026/01/02/a.parquet", "raw/x/y"] {
        assert!(filter.includes(name), "{name}");
    }
    for name in ["sub/a.csv", "a.csv.bak", "2025/a.parquet", "rawer"] {
        assert!(!filter.includes(name), "{name}");
    }
    assert!(Filter::new(&["[".into()], &[]).is_err());
}
