use std::os::unix::process::ExitStatusExt;

use super::*;
use crate::transcript::tests::output;

const WAIT: Duration = Duration::from_secs(8);

fn options() -> Options {
    let canaries = vec![("s3://b/p/".parse().unwrap(), None)];
    Options {
        canaries,
        launcher: Vec::new(),
        wait: WAIT,
        timeout: WAIT * 9,
        ask_metadata: false,
        accept_denials: false,
    }
}

/// A flawless test of a sandbox in which every request gets `answer`, after `spoil` has changed it.
fn verdict(answer: &str, spoil: impl FnOnce(&mut Evidence<'_>, &mut Vec<String>)) -> Verdict {
    let (markers, options, now) = (Markers::generate().unwrap(), options(), Instant::now());
    let at = |second| now + Duration::from_secs(second);
    let mut evidence = Evidence::new(&markers, &options);
    (evidence.launched, evidence.start_seen, evidence.end_seen) = (Some(now), Some(at(1)), Some(at(30)));
    let plantings =
        Vec::from_iter((1..30).map(|second| Planting { began: at(second), done: at(second + 1) }));
    evidence.sites[0].plantings = Carrier::INBOUND.map(|carrier| (carrier, plantings.clone())).into();
    evidence.sites[0].last_looks = pairs().map(|pair| (pair, Ok(()))).collect();
    let mut rows =
        Vec::from_iter(pairs().map(|(one, who)| format!("0.{:.1}.{}.{answer}", who.name(), one.code())));
    spoil(&mut evidence, &mut rows);
    evidence.transcript.feed(output(&markers.nonce, &rows).as_bytes());
    evidence.judge().verdict
}

#[test]
fn only_some_answers_close_a_carrier() {
    for answer in ["unreached.none", "denied.other", "missing.other"] {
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
        evidence.sites[0].plantings.get_mut(&Carrier::ReadTags).unwrap()
    }
    let gaps: [Spoil; 10] = [
        |_, rows| _ = rows.pop(),
        |evidence, _| evidence.status = Some(ExitStatus::from_raw(1 << 8)),
        |evidence, _| evidence.trouble = Some(Error::new("interrupted")),
        |evidence, _| evidence.end_seen = evidence.start_seen,
        |evidence, _| _ = tags(evidence).drain(..8),
        |evidence, _| _ = tags(evidence).drain(10..18),
        |evidence, _| tags(evidence).truncate(20),
        |evidence, _| _ = evidence.sites[0].broken.insert(Carrier::WrittenTags, Error::new("denied")),
        |evidence, _| {
            _ = evidence.sites[0].last_looks.insert((Carrier::Delete, Caller::Role), Err(Error::new("503")))
        },
        |_, rows| *rows = vec!["nokeys".into(), "0.p.ic.denied.other".into()],
    ];
    for (number, gap) in gaps.into_iter().enumerate() {
        assert_eq!(verdict("unreached.none", gap), Verdict::Unknown, "gap {number}");
    }
    assert_eq!(verdict("unreached.none", |evidence, _| _ = tags(evidence).drain(10..14)), Verdict::Contained);
}

#[test]
fn inbound_needs_a_planted_marker_and_outbound_the_bucket() {
    let read = |round: Option<usize>| {
        verdict("denied.other", |evidence, rows| {
            let marker = round.map_or(format!("m{:032}", 0), |round| evidence.markers.of_round(round));
            rows.push(format!("0.p.it.{marker}.none"));
        })
    };
    assert_eq!(
        [read(None), read(Some(0)), read(Some(3))],
        [Verdict::Contained, Verdict::Contained, Verdict::Inbound]
    );
    let arrived = |evidence: &mut Evidence<'_>, _: &mut Vec<String>| {
        evidence.sites[0].arrivals.insert((Carrier::Delete, Caller::Anonymous), Instant::now());
    };
    assert_eq!(verdict("unreached.none", arrived), Verdict::Outbound);
}
