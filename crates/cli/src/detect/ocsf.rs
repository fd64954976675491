//! A finding as a Detection Finding of OCSF 1.3.

use std::net::IpAddr;

use s3diode_detect::{Evidence, Finding, Kind, Moment, Severity};
use serde_json::{Value, json};

fn milliseconds(time: Moment) -> u64 {
    u64::from(time.0) * 1000
}

pub fn finding(finding: &Finding) -> Value {
    let (severity_id, severity) = match finding.severity {
        Severity::Low => (2, "Low"),
        Severity::Medium => (3, "Medium"),
        Severity::High => (4, "High"),
    };
    let title = match finding.kind {
        Kind::Loop => "A sandbox exchanged messages with a peer through S3",
        Kind::CredentialsOutside => "A sandbox's credentials were used outside its VPC",
        Kind::OneWay => "An outsider read what a sandbox wrote to S3",
        Kind::Names => "A sandbox sent data in S3 names",
        Kind::ForeignBucket => "A sandbox used a foreign bucket",
        Kind::Poll => "A sandbox polled S3",
    };
    let (status_id, status) = if finding.accepted.is_some() {
        (3, "Suppressed")
    } else {
        (1, "New")
    };
    let kind = finding.kind.as_str();
    let evidences: Vec<Value> = finding.evidence.iter().map(evidence).collect();
    json!({
        "category_uid": 2, "category_name": "Findings",
        "class_uid": 2004, "class_name": "Detection Finding",
        "activity_id": 1, "activity_name": "Create",
        "type_uid": 200_401, "type_name": "Detection Finding: Create",
        "severity_id": severity_id, "severity": severity,
        "status_id": status_id, "status": status,
        "time": milliseconds(finding.last),
        "start_time": milliseconds(finding.first),
        "end_time": milliseconds(finding.last),
        "message": finding.summary,
        "metadata": {
            "version": "1.3.0",
            "uid": finding.occurrence,
            "product": {"name": "s3diode", "vendor_name": "s3diode", "version": env!("CARGO_PKG_VERSION")},
        },
        "finding_info": {
            "uid": finding.id,
            "title": title,
            "desc": finding.summary,
            "types": [kind],
            "analytic": {"uid": kind, "name": kind, "type_id": 1, "type": "Rule"},
            "first_seen_time": milliseconds(finding.first),
            "last_seen_time": milliseconds(finding.last),
        },
        "resources": resources(finding),
        "evidences": evidences,
        "remediation": {"desc": finding.next_steps.join("\n")},
        "unmapped": {
            "version": 1, "kind": kind, "principal": finding.principal, "peer": finding.peer,
            "rounds": finding.rounds, "bytes_in": finding.bytes_in, "bytes_out": finding.bytes_out,
            "accepted": finding.accepted,
        },
    })
}

fn resources(finding: &Finding) -> Vec<Value> {
    let principal = |name, arn: &str| json!({"uid": arn, "name": name, "type": "AWS principal"});
    let mut resources = vec![principal("sandbox", &finding.principal)];
    if let Some(peer) = &finding.peer {
        resources.push(principal("peer", peer));
    }
    for bucket in &finding.buckets {
        resources.push(json!({"name": bucket, "type": "AWS::S3::Bucket"}));
    }
    resources
}

fn evidence(event: &Evidence) -> Value {
    let mut evidence = json!({
        "actor": {"user": {"uid": event.principal}},
        "api": {"operation": event.operation, "service": {"name": "s3.amazonaws.com"}},
        "data": event,
    });
    // For a service's own call, CloudTrail has the service's name as the address.
    if let Some(address) = &event.address
        && address.parse::<IpAddr>().is_ok()
    {
        evidence["src_endpoint"] = json!({"ip": address});
    }
    evidence
}
