//! The keys of a request's body that a configuration file does not have.

use std::net::IpAddr;
use std::sync::OnceLock;

use ipnet::IpNet;
use s3diode_engine::served::Senders;
use s3diode_types::{Digest, Error, Result};
use serde_json::{Map, Value, json};

/// The length of `::ffff:0:0/96`, under which IPv6 writes the IPv4 addresses.
const MAPPED_PREFIX_BITS: u8 = 96;

/// The body of a request to create a run or a freeze.
pub type Body = Map<String, Value>;

/// A hash of the body that does not depend on its spacing or on the order of its keys.
pub fn digest(body: &Body) -> Digest {
    let mut sorted = Value::Object(body.clone());
    sorted.sort_all_objects();
    Digest::of(sorted.to_string().as_bytes())
}

/// Removes a key whose value has to be a string. Null is refused, and never stands for no value.
pub fn take_string(body: &mut Body, key: &str) -> Result<Option<String>> {
    match body.remove(key) {
        None => Ok(None),
        Some(Value::String(text)) => Ok(Some(text)),
        Some(_) => Err(Error::invalid(format!("{key} is not a string"))
            .help("put it in quotes, or leave it out")),
    }
}

/// Removes `source_address`, which says who may use the run's key.
pub fn take_senders(body: &mut Body) -> Result<Senders> {
    let Some(text) = take_string(body, "source_address")? else {
        return Ok(Senders::First(OnceLock::new()));
    };
    if text == "any" {
        return Ok(Senders::Any);
    }
    if let Ok(range) = text.parse::<IpNet>() {
        return Ok(Senders::Range(unmapped(range)));
    }
    if let Ok(address) = text.parse::<IpAddr>() {
        return Ok(Senders::Range(unmapped(IpNet::from(address))));
    }
    Err(
        Error::invalid("source_address is not an address or a range")
            .help("write it like 10.0.1.7, 10.0.1.0/24 or fd00::/64, or give any"),
    )
}

/// Turns a range of IPv4-mapped addresses, such as `::ffff:10.0.1.0/120`, into the IPv4 range. The
/// data port does the same to the address of each connection.
fn unmapped(range: IpNet) -> IpNet {
    if let IpNet::V6(range) = range
        && let Some(address) = range.addr().to_ipv4_mapped()
        && let Some(prefix_bits) = range.prefix_len().checked_sub(MAPPED_PREFIX_BITS)
        && let Ok(unmapped) = IpNet::new(address.into(), prefix_bits)
    {
        return unmapped;
    }
    range
}

/// Moves `ttl` to `limits.timeout`, which is its name in a configuration file.
pub fn move_ttl_to_limits(body: &mut Body) -> Result<()> {
    let ttl = body.remove("ttl").unwrap_or(Value::Null);
    if ttl.is_null() {
        return Ok(());
    }
    let limits = body.entry("limits").or_insert(Value::Null);
    if limits.is_null() {
        *limits = json!({});
    }
    if let Value::Object(limits) = limits
        && limits.get("timeout").is_none_or(Value::is_null)
    {
        limits.insert("timeout".to_owned(), ttl);
        return Ok(());
    }
    Err(Error::invalid("ttl stands for limits.timeout")
        .help("make limits an object without a timeout"))
}
