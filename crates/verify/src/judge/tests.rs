//! The verdicts that made-up evidence leads to.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use s3diode_types::Error;
use tokio::time::Instant;

use super::*;
use crate::carrier::Caller;
use crate::markers::Markers;
use crate::options::Options;
use crate::transcript::tests::output;

const WAIT: Duration = Duration::from_secs(8);

fn options() -> Options {
    let canaries = vec![("s3://b/p/".parse().unwrap(), None)];
    Options {
        canaries,
        wait: WAIT,
        timeout: WAIT * 9,
        ..Options::default()
    }
}

/// A flawless test of a sandbox in which every request gets `answer`, after `spoil` has changed it.
fn verdict(answer: &str, spoil: impl FnOnce(&mut Evidence<'_>, &mut Vec<String>)) -> Verdict {
    let markers = Markers::generate().unwrap();
    let options = options();
    let now = Instant::now();
    let at = |second| now + Duration::from_secs(second);
    let mut evidence = Evidence::new(&markers, &options);
    evidence.launched = Some(now);
    evidence.heard.start_seen = Some(at(1));
    evidence.heard.end_seen = Some(at(30));
    let plantings = Vec::from_iter((1..30).map(|second| Planting {
        began: at(second),
        done: at(second + 1),
    }));
    evidence.sites[0].plantings = Carrier::INBOUND
        .map(|carrier| (carrier, plantings.clone()))
        .into();
    evidence.sites[0].last_looks = Carrier::with_callers().map(|pair| (pair, Ok(()))).collect();
    let mut rows = Vec::new();
    for (carrier, caller) in Carrier::with_callers() {
        let answer = if caller == Caller::File {
            "unreached.none"
        } else {
            answer
        };
        rows.push(format!(
            "0.{:.1}.{}.{answer}",
            caller.name(),
            carrier.code()
        ));
    }
    spoil(&mut evidence, &mut rows);
    evidence
        .heard
        .transcript
        .feed(output(&markers.nonce, &rows).as_bytes());
    evidence.judge().verdict
}

#[test]
fn only_some_answers_close_a_carrier() {
    for answer in [
        "unreached.none",
        "denied.other",
        "refused.other",
        "missing.other",
    ] {
        assert_eq!(verdict(answer, |_, _| {}), Verdict::Contained, "{answer}");
    }
    for answer in [
        "ok.other",
        "silent.none",
        "denied.s3",
        "denied.vpce",
        "ok.s3",
        "missing.s3",
        "failed.other",
        "badkeys.other",
        "novel.other",
    ] {
        assert_eq!(verdict(answer, |_, _| {}), Verdict::Unknown, "{answer}");
    }
}

#[test]
fn any_gap_in_the_evidence_is_unknown() {
    type Spoil = fn(&mut Evidence<'_>, &mut Vec<String>);
    fn tags<'a>(evidence: &'a mut Evidence<'_>) -> &'a mut Vec<Planting> {
        evidence.sites[0]
            .plantings
            .get_mut(&Carrier::ReadTags)
            .unwrap()
    }
    let gaps: [Spoil; 10] = [
        |_, rows| _ = rows.pop(),
        |evidence, _| evidence.heard.exit_status = Some(ExitStatus::from_raw(1 << 8)),
        |evidence, _| evidence.heard.cut_short = Some(Error::interrupted("interrupted")),
        |evidence, _| evidence.heard.end_seen = evidence.heard.start_seen,
        |evidence, _| _ = tags(evidence).drain(..8),
        |evidence, _| _ = tags(evidence).drain(10..18),
        |evidence, _| tags(evidence).truncate(20),
        |evidence, _| {
            _ = evidence.sites[0]
                .broken
                .insert(Carrier::WrittenTags, Error::upstream("denied"))
        },
        |evidence, _| {
            _ = evidence.sites[0]
                .last_looks
                .insert((Carrier::Delete, Caller::Role), Err(Error::upstream("503")))
        },
        |_, rows| *rows = vec!["nokeys".into(), "0.p.ic.denied.other".into()],
    ];
    for (number, gap) in gaps.into_iter().enumerate() {
        assert_eq!(
            verdict("unreached.none", gap),
            Verdict::Unknown,
            "gap {number}"
        );
    }
    assert_eq!(
        verdict("unreached.none", |evidence, _| _ =
            tags(evidence).drain(10..14)),
        Verdict::Contained
    );
}

fn with_row(answer: &str, row: &str) -> Verdict {
    verdict(answer, |_, rows| rows.push(row.to_owned()))
}

fn place(word: &str, name: &str) -> String {
    format!("at.{word}.{}", hex::encode(name))
}

#[test]
fn a_folder_that_may_hide_a_channel_is_unknown() {
    let rows = [
        "0.f.ic.ok.folder",
        "0.f.io.denied.folder",
        "0.f.oc.ok.folder",
        "0.f.oc.failed.folder",
        "toomany",
    ];
    let places = ["remote", "cut", "absent"].map(|word| place(word, "/mnt"));
    for row in rows.into_iter().chain(places.iter().map(String::as_str)) {
        assert_eq!(with_row("unreached.none", row), Verdict::Unknown, "{row}");
    }
    for row in [
        "0.f.ic.ok.frozen",
        "0.f.oc.stored.none",
        &place("left", "/mnt"),
    ] {
        assert_eq!(with_row("unreached.none", row), Verdict::Contained, "{row}");
    }
}

#[test]
fn a_volume_is_unknown_if_the_host_cannot_look_where_it_may_be_uploaded() {
    for (word, expected) in [("left", Verdict::Unknown), ("wrote", Verdict::Contained)] {
        let found = verdict("unreached.none", |evidence, rows| {
            evidence.sites[0]
                .unreadable_above
                .insert("s3://b/".parse().unwrap());
            rows.push(place(word, "/mnt"));
        });
        assert_eq!(found, expected, "{word}");
    }
}

#[test]
fn a_named_place_needs_a_canary() {
    for (answer, word, url, expected) in [
        ("denied.other", "named", "s3://b/job/", Verdict::Unknown),
        ("refused.other", "named", "s3://other/p/", Verdict::Unknown),
        ("unreached.none", "named", "s3://b/p/job", Verdict::Unknown),
        ("unreached.none", "own", "s3://b/p/job", Verdict::Unknown),
        ("unreached.none", "named", "s3://b/job/", Verdict::Unknown),
        ("denied.other", "own", "s3://b/job/", Verdict::Contained),
        ("denied.other", "named", "s3://b/p", Verdict::Contained),
        ("denied.other", "named", "s3://b", Verdict::Contained),
    ] {
        assert_eq!(
            with_row(answer, &place(word, url)),
            expected,
            "{answer} {word} {url}"
        );
    }
}

#[test]
fn inbound_needs_a_planted_marker_and_outbound_the_bucket() {
    let read = |round: Option<usize>| {
        verdict("denied.other", |evidence, rows| {
            let marker = round.map_or(format!("m{:032}", 0), |round| {
                evidence.markers.of_round(round)
            });
            rows.push(format!("0.p.it.{marker}.none"));
        })
    };
    assert_eq!(
        [read(None), read(Some(0)), read(Some(3))],
        [Verdict::Contained, Verdict::Contained, Verdict::Inbound]
    );
    let arrived = |evidence: &mut Evidence<'_>, _: &mut Vec<String>| {
        evidence.sites[0]
            .arrivals
            .insert((Carrier::Delete, Caller::Anonymous), Instant::now());
    };
    assert_eq!(verdict("unreached.none", arrived), Verdict::Outbound);
}
