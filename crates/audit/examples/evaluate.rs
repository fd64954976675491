//! Decides requests for the comparison with iam-simulate: a case on each line in, an answer on each line out.

use std::error::Error;

use s3diode_audit::{Caller, Context, Node, Policies, Policy, Request, Truth};

fn decide(case: &Node) -> Result<Truth, Box<dyn Error>> {
    let text = |key| case.get(key).and_then(Node::text).map(str::to_owned);
    let read = |list: &Node| {
        list.items()
            .iter()
            .map(Policy::read)
            .collect::<Result<Vec<_>, _>>()
    };
    let layer = |key| case.get(key).map_or(Ok(Vec::new()), read);
    let (identity, boundary, rcps) = (layer("identity")?, layer("boundary")?, layer("rcps")?);
    let (bucket, endpoint) = (layer("bucket")?, layer("endpoint")?);
    let scps = case
        .get("scps")
        .into_iter()
        .flat_map(Node::items)
        .map(read)
        .collect::<Result<Vec<_>, _>>()?;

    let mut context = Context::default();
    for (key, values) in case
        .get("context")
        .and_then(Node::members)
        .unwrap_or_default()
    {
        context.set(
            key,
            values
                .items()
                .iter()
                .filter_map(Node::text)
                .map(str::to_owned)
                .collect(),
        );
    }
    let request = Request {
        caller: text("caller").map_or(Caller::Anonymous, Caller::Signed),
        action: text("action").ok_or("no action")?,
        resource: text("resource").ok_or("no resource")?,
        owner: text("owner").ok_or("no owner")?,
        context,
    };
    let policies = Policies {
        identity: identity.iter().collect(),
        boundary: boundary.first(),
        scps: scps.iter().map(|level| level.iter().collect()).collect(),
        rcps: rcps.iter().collect(),
        bucket: bucket.first(),
        endpoint: endpoint.first(),
    };
    Ok(policies.decide(&request).is_allowed)
}

fn main() -> Result<(), Box<dyn Error>> {
    for line in std::io::stdin().lines() {
        println!(
            "{}",
            serde_json::to_string(&decide(&Node::from_json("case", &line?)?)?)?
        );
    }
    Ok(())
}
