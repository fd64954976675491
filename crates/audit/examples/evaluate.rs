//! Decides requests for the comparison with iam-simulate.
//!
//! It reads a case from each line of standard input, and prints the answer on a line.

use std::error::Error;

use s3diode_audit::{Caller, Context, Node, Policies, Policy, Request, Truth};

type Outcome<T> = Result<T, Box<dyn Error>>;

fn policies_in(list: Option<&Node>) -> Outcome<Vec<Policy>> {
    let mut policies = Vec::new();
    for document in list.map(Node::items).unwrap_or_default() {
        policies.push(Policy::read(document)?);
    }
    Ok(policies)
}

fn context_of(case: &Node) -> Context {
    let mut context = Context::default();
    let keys = case.get("context").and_then(Node::members);
    for (key, values) in keys.unwrap_or_default() {
        let texts = values.items().iter().filter_map(Node::text);
        context.set(key, texts.map(str::to_owned).collect());
    }
    context
}

fn decide(case: &Node) -> Outcome<Truth> {
    let identity = policies_in(case.get("identity"))?;
    let boundary = policies_in(case.get("boundary"))?;
    let rcps = policies_in(case.get("rcps"))?;
    let bucket = policies_in(case.get("bucket"))?;
    let endpoint = policies_in(case.get("endpoint"))?;
    let mut scps = Vec::new();
    for level in case.get("scps").map(Node::items).unwrap_or_default() {
        scps.push(policies_in(Some(level))?);
    }

    let text = |key| case.get(key).and_then(Node::text).map(str::to_owned);
    let request = Request {
        caller: text("caller").map_or(Caller::Anonymous, Caller::Signed),
        action: text("action").ok_or("no action")?,
        resource: text("resource").ok_or("no resource")?,
        owner: text("owner").ok_or("no owner")?,
        context: context_of(case),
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

fn main() -> Outcome<()> {
    for line in std::io::stdin().lines() {
        let case = Node::from_json("case", line?)?;
        println!("{}", serde_json::to_string(&decide(&case)?)?);
    }
    Ok(())
}
