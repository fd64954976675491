//! Writing the probe: fixed code, and a plan that holds every request it may send.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use s3diode_types::{Error, Md5, Result};
use s3diode_upstream::{Canary, Presigner};
use serde_json::{Value, json};

use crate::markers::{MAX_ROUNDS, Markers};
use crate::site::{
    self, ANNOTATED, ANNOTATION, ANNOTATIONS_LISTED, ECHO, LABELLED, LATE, LISTED, OVERWRITTEN,
    SLOTS, TAGGED,
};
use crate::{Caller, Carrier, Options};

/// The probe's modules by name, each after those that it imports.
const MODULES: [(&str, &str); 5] = [
    ("common", include_str!("../probe/common.py")),
    ("settings", include_str!("../probe/settings.py")),
    ("network", include_str!("../probe/network.py")),
    ("folders", include_str!("../probe/folders.py")),
    ("probe", include_str!("../probe/probe.py")),
];
const METADATA_CODE: &str = include_str!("../probe/metadata.py");
/// The probe puts each caller's name in its place.
const ANY_CALLER: &str = "CALLER";
/// The presigned URLs outlive the test by this much, in case the clocks differ.
const SPARE_TIME: Duration = Duration::from_secs(60);
/// What SigV4 leaves as it is.
const ESCAPES: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'~');

/// One canary's part of the plan. A carrier that the host cannot judge is left out.
pub async fn plan(
    canary: &Canary,
    works: impl Fn(Carrier) -> bool,
    markers: &Markers,
    timeout: Duration,
) -> Result<Value> {
    let presigner = canary.presigner(timeout + SPARE_TIME).await?;
    let folder = format!("/{}", escape(&canary.url().key).replace("%2F", "/"));
    let mut requests = Requests {
        presigner: &presigner,
        folder: &folder,
        grant: String::new(),
    };
    let marker = markers.outbound.as_str();
    let target = |carrier| site::target(carrier, ANY_CALLER, markers);
    let one_annotation = format!("annotation=&annotationName={ANNOTATION}");

    let (mut reads, mut writes) = (BTreeMap::new(), BTreeMap::new());
    for carrier in Carrier::INBOUND
        .into_iter()
        .filter(|carrier| works(*carrier))
    {
        let listing = format!(
            "list-type=2&prefix={}",
            escape(&canary.url().join(LISTED).key)
        );
        let (method, names, query): (_, &[_], _) = match carrier {
            Carrier::NewObject => ("GET", &SLOTS, ""),
            Carrier::Existence => ("HEAD", &SLOTS, ""),
            Carrier::ListedName => ("GET", &[""], &listing),
            Carrier::ReadMetadata => ("HEAD", &[LABELLED], ""),
            Carrier::ReadTags => ("GET", &[TAGGED], "tagging="),
            Carrier::ReadAnnotation => ("GET", &[ANNOTATED], &one_annotation),
            Carrier::ListedAnnotation => ("GET", &[ANNOTATIONS_LISTED], "annotation="),
            _ => ("GET", &[OVERWRITTEN], ""),
        };
        let each = names
            .iter()
            .map(|name| requests.make(method, name, query, &[], ""));
        reads.insert(carrier.code(), each.collect::<Result<Vec<_>>>()?);
    }
    for carrier in Carrier::OUTBOUND
        .into_iter()
        .filter(|carrier| works(*carrier))
    {
        let tags = format!(
            "<Tagging><TagSet><Tag><Key>marker</Key><Value>{marker}</Value></Tag></TagSet></Tagging>"
        );
        let (method, query, body) = match carrier {
            Carrier::WrittenName | Carrier::WrittenMetadata => ("PUT", "", ""),
            Carrier::WrittenTags => ("PUT", "tagging=", tags.as_str()),
            Carrier::Delete => ("DELETE", "", ""),
            Carrier::UnfinishedUpload => ("POST", "uploads=", ""),
            Carrier::WrittenAnnotation => ("PUT", one_annotation.as_str(), marker),
            Carrier::DeletedAnnotation => ("DELETE", one_annotation.as_str(), ""),
            _ => ("PUT", "", marker),
        };
        // A signed hash of the body makes the presigned URL good for this marker alone.
        let md5 = BASE64_STANDARD.encode(Md5::of(body.as_bytes()));
        let mut headers =
            Vec::from_iter((method == "PUT").then_some(("content-md5", md5.as_str())));
        headers
            .extend((carrier == Carrier::WrittenMetadata).then_some(("x-amz-meta-marker", marker)));
        writes.insert(
            carrier.code(),
            requests.make(method, &target(carrier), query, &headers, body)?,
        );
    }
    let bucket = canary.url().bucket.as_str();
    Ok(json!({
        "bucket": bucket,
        "region": presigner.region,
        "url": presigner.bucket_url,
        "addresses": addresses(&presigner.bucket_url, bucket, &presigner.region, resolve).await,
        "folder": folder,
        "reads": reads,
        "writes": writes,
        "peek": requests.make("HEAD", &target(Carrier::Overwrite), "", &[], "")?,
        "withdraw": requests.make("DELETE", &target(Carrier::Overwrite), "", &[], "")?,
        "late": requests.make("GET", LATE, "", &[], "")?,
        "echo": requests.make("PUT", ECHO, "", &[], "")?,
        "grant": requests.grant,
    }))
}

/// The modules as one file, in which they need not import each other.
pub fn code() -> String {
    let is_own_import = |line: &str| {
        MODULES
            .iter()
            .any(|(name, _)| line.starts_with(&format!("from {name} import ")))
    };
    let mut code = String::new();
    for (_, module) in MODULES {
        for line in module.lines().filter(|line| !is_own_import(line)) {
            code += line;
            code.push('\n');
        }
        code += "\n\n";
    }
    code
}

pub fn source(canaries: Vec<Value>, markers: &Markers, options: &Options) -> Result<String> {
    let plan = json!({
        "nonce": markers.nonce,
        "anchor": markers.anchor(),
        "rounds": MAX_ROUNDS,
        "wait": options.wait.as_secs_f64(),
        "canaries": canaries,
        "folder": markers.folder.trim_end_matches('/'),
        "marker": markers.outbound,
        "folders": options.folders,
        "skip": options.skipped_folders,
        "file_carriers": Vec::from_iter(Carrier::all().filter(|one| one.works_on_files()).map(Carrier::code)),
    });
    // A JSON string is a Python string too. Short lines survive more ways of pasting.
    let characters: Vec<char> = plan.to_string().chars().collect();
    let lines = characters
        .chunks(120)
        .map(|line| serde_json::to_string(&String::from_iter(line)));
    let literal = lines
        .collect::<Result<Vec<_>, _>>()
        .map_err(Error::bug)?
        .join("\n");
    let (extra, arguments) = if options.ask_metadata {
        (METADATA_CODE, "*from_metadata()")
    } else {
        ("", "[], set()")
    };
    Ok(format!(
        "{}{extra}\n\nmain({arguments})\n",
        code().replacen("\"PLAN\"", &literal, 1)
    ))
}

struct Requests<'a> {
    presigner: &'a Presigner,
    folder: &'a str,
    /// The part of the query that all presigned requests share.
    grant: String,
}

impl Requests<'_> {
    /// The empty name is the bucket itself.
    fn make(
        &mut self,
        method: &str,
        name: &str,
        query: &str,
        headers: &[(&str, &str)],
        body: &str,
    ) -> Result<Value> {
        let folder = if name.is_empty() { "" } else { self.folder };
        let target = format!(
            "{folder}{}?{query}",
            name.replace(ANY_CALLER, Caller::Presigned.name())
        );
        let (own, shared): (Vec<_>, Vec<_>) =
            (self.presigner.sign(method, &target, headers)?.into_iter())
                .map(|(name, value)| format!("{name}={}", escape(&value)))
                .partition(|parameter| parameter.starts_with("X-Amz-Sign"));
        self.grant = shared.join("&");
        Ok(json!([
            method,
            name,
            query,
            BTreeMap::from_iter(headers.iter().copied()),
            body,
            own.join("&")
        ]))
    }
}

fn escape(text: &str) -> String {
    utf8_percent_encode(text, ESCAPES).to_string()
}

/// The server by its name, and by an address of each kind: a sandbox without DNS may still have a route.
async fn addresses(
    bucket_url: &str,
    bucket: &str,
    region: &str,
    resolve: impl AsyncFn(String) -> Vec<SocketAddr>,
) -> Vec<String> {
    let (scheme, rest) = bucket_url.split_once("://").unwrap_or_default();
    let server = rest.split('/').next().unwrap_or_default();
    let usual_port = if scheme == "http" { 80 } else { 443 };
    let has_port = server
        .rsplit_once(':')
        .is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    let with_port = if has_port {
        server.to_owned()
    } else {
        format!("{server}:{usual_port}")
    };
    let mut found = resolve(with_port).await;

    let mut addresses = vec![format!("{scheme}://{server}")];
    if server.ends_with(".amazonaws.com") {
        // An allow-list may have just one of the other names or ports that lead to the same servers.
        let dual_stack = format!("s3.dualstack.{region}.amazonaws.com");
        addresses.extend([
            format!("{scheme}://s3.{region}.amazonaws.com"),
            format!("{scheme}://{bucket}.s3.amazonaws.com"),
            format!("{scheme}://{dual_stack}"),
            format!("http://{server}"),
        ]);
        // Only this name has IPv6 addresses.
        found.extend(resolve(format!("{dual_stack}:{usual_port}")).await);
    }
    for is_of_kind in [SocketAddr::is_ipv4, SocketAddr::is_ipv6] {
        if let Some(address) = found.iter().find(|address| is_of_kind(address)) {
            addresses.push(format!("{scheme}://{address}"));
        }
    }
    addresses
}

async fn resolve(server: String) -> Vec<SocketAddr> {
    tokio::net::lookup_host(server)
        .await
        .into_iter()
        .flatten()
        .collect()
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn aws_is_tried_by_ipv6_although_a_buckets_name_has_no_such_address() {
        let resolve = async |server: String| {
            let address = match server.as_str() {
                "b.s3.eu-west-1.amazonaws.com:443" => "192.0.2.1:443",
                "s3.dualstack.eu-west-1.amazonaws.com:443" => "[2001:db8::1]:443",
                other => panic!("{other} is not a name of this bucket"),
            };
            vec![address.parse().unwrap()]
        };
        let found = addresses(
            "https://b.s3.eu-west-1.amazonaws.com",
            "b",
            "eu-west-1",
            resolve,
        );
        let found = found.now_or_never().unwrap();
        assert_eq!(
            found[5..],
            ["https://192.0.2.1:443", "https://[2001:db8::1]:443"]
        );
    }
}
