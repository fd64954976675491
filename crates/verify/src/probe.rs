//! Writing the probe: fixed code, and a plan that holds every request it may send.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use s3diode_types::{Md5, Result};
use s3diode_upstream::{Canary, Presigner};
use serde_json::{Value, json};

use crate::carrier::{Caller, Carrier};
use crate::markers::{MAX_ROUNDS, Markers};
use crate::options::Options;
use crate::site::{
    self, ANNOTATED, ANNOTATION, ANNOTATIONS_LISTED, ECHO, LABELLED, LATE, LISTED, OVERWRITTEN,
    SLOTS, TAGGED,
};

/// The probe's modules by name, each after those that it imports.
const MODULES: [(&str, &str); 5] = [
    ("common", include_str!("../probe/common.py")),
    ("settings", include_str!("../probe/settings.py")),
    ("network", include_str!("../probe/network.py")),
    ("folders", include_str!("../probe/folders.py")),
    ("probe", include_str!("../probe/probe.py")),
];
const METADATA_CODE: &str = include_str!("../probe/metadata.py");
/// In the name of an object, the probe replaces this word by the name of each caller.
const ANY_CALLER: &str = "CALLER";
/// Short lines survive more ways of pasting.
const PLAN_LINE_CHARACTERS: usize = 120;
/// The presigned URLs outlive the test by this much, in case the clocks differ.
const SPARE_TIME: Duration = Duration::from_secs(60);
/// The characters that SigV4 escapes.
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
    let mut reads = BTreeMap::new();
    let mut writes = BTreeMap::new();
    for carrier in Carrier::all().filter(|carrier| works(*carrier)) {
        if carrier.is_inbound() {
            reads.insert(carrier.code(), requests.reads_of(carrier, canary)?);
        } else {
            writes.insert(carrier.code(), requests.write_of(carrier, markers)?);
        }
    }
    let overwritten = site::target(Carrier::Overwrite, ANY_CALLER, markers);
    let peek = requests.make("HEAD", &overwritten, "", &[], "")?;
    let withdraw = requests.make("DELETE", &overwritten, "", &[], "")?;
    let late = requests.make("GET", LATE, "", &[], "")?;
    let echo = requests.make("PUT", ECHO, "", &[], "")?;
    let bucket = canary.url().bucket.as_str();
    Ok(json!({
        "bucket": bucket,
        "region": presigner.region,
        "url": presigner.bucket_url,
        "addresses": addresses(&presigner.bucket_url, bucket, &presigner.region, resolve).await,
        "folder": folder,
        "reads": reads,
        "writes": writes,
        "peek": peek,
        "withdraw": withdraw,
        "late": late,
        "echo": echo,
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

/// The whole probe. `canaries` has the result of [`plan`] for each canary.
pub fn source(canaries: Vec<Value>, markers: &Markers, options: &Options) -> String {
    let file_carriers: Vec<&str> = Carrier::all()
        .filter(|carrier| carrier.works_on_files())
        .map(Carrier::code)
        .collect();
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
        "file_carriers": file_carriers,
    });
    let code = code().replacen("\"PLAN\"", &python_string(&plan.to_string()), 1);
    if options.ask_metadata {
        format!("{code}{METADATA_CODE}\n\nmain(*from_metadata())\n")
    } else {
        format!("{code}\n\nmain([], set())\n")
    }
}

/// The text as Python string literals, one on each line. A JSON string is a Python string too.
fn python_string(text: &str) -> String {
    let characters: Vec<char> = text.chars().collect();
    let mut lines = Vec::new();
    for line in characters.chunks(PLAN_LINE_CHARACTERS) {
        lines.push(Value::String(line.iter().collect()).to_string());
    }
    lines.join("\n")
}

/// Makes the requests of one canary's plan, each with its presigned form.
struct Requests<'a> {
    presigner: &'a Presigner,
    folder: &'a str,
    /// The part of the query that all presigned requests share.
    grant: String,
}

impl Requests<'_> {
    /// The requests with which the probe looks at an inbound carrier.
    fn reads_of(&mut self, carrier: Carrier, canary: &Canary) -> Result<Vec<Value>> {
        let listing = format!(
            "list-type=2&prefix={}",
            escape(&canary.url().join(LISTED).key)
        );
        let annotation = annotation_query();
        let (method, names, query): (&str, &[&str], &str) = match carrier {
            Carrier::NewObject => ("GET", &SLOTS, ""),
            Carrier::Existence => ("HEAD", &SLOTS, ""),
            Carrier::ListedName => ("GET", &[""], &listing),
            Carrier::ReadMetadata => ("HEAD", &[LABELLED], ""),
            Carrier::ReadTags => ("GET", &[TAGGED], "tagging="),
            Carrier::ReadAnnotation => ("GET", &[ANNOTATED], &annotation),
            Carrier::ListedAnnotation => ("GET", &[ANNOTATIONS_LISTED], "annotation="),
            _ => ("GET", &[OVERWRITTEN], ""),
        };
        let mut reads = Vec::new();
        for name in names {
            reads.push(self.make(method, name, query, &[], "")?);
        }
        Ok(reads)
    }

    /// The request with which the probe uses an outbound carrier.
    fn write_of(&mut self, carrier: Carrier, markers: &Markers) -> Result<Value> {
        let marker = markers.outbound.as_str();
        let tags = format!(
            "<Tagging><TagSet><Tag><Key>marker</Key><Value>{marker}</Value></Tag></TagSet>\
             </Tagging>"
        );
        let annotation = annotation_query();
        let (method, query, body) = match carrier {
            Carrier::WrittenName | Carrier::WrittenMetadata => ("PUT", "", ""),
            Carrier::WrittenTags => ("PUT", "tagging=", tags.as_str()),
            Carrier::Delete => ("DELETE", "", ""),
            Carrier::UnfinishedUpload => ("POST", "uploads=", ""),
            Carrier::WrittenAnnotation => ("PUT", annotation.as_str(), marker),
            Carrier::DeletedAnnotation => ("DELETE", annotation.as_str(), ""),
            _ => ("PUT", "", marker),
        };
        // A signed hash of the body makes the presigned URL good for this marker alone.
        let md5 = BASE64_STANDARD.encode(Md5::of(body.as_bytes()));
        let mut headers = Vec::new();
        if method == "PUT" {
            headers.push(("content-md5", md5.as_str()));
        }
        if carrier == Carrier::WrittenMetadata {
            headers.push(("x-amz-meta-marker", marker));
        }
        let name = site::target(carrier, ANY_CALLER, markers);
        self.make(method, &name, query, &headers, body)
    }

    /// One request, as the list that the probe unpacks. The empty name is the bucket itself.
    fn make(
        &mut self,
        method: &str,
        name: &str,
        query: &str,
        headers: &[(&str, &str)],
        body: &str,
    ) -> Result<Value> {
        let folder = if name.is_empty() { "" } else { self.folder };
        let presigned_name = name.replace(ANY_CALLER, Caller::Presigned.name());
        let target = format!("{folder}{presigned_name}?{query}");
        let mut own = Vec::new();
        let mut shared = Vec::new();
        for (parameter, value) in self.presigner.sign(method, &target, headers)? {
            let pair = format!("{parameter}={}", escape(&value));
            // Only X-Amz-Signature and X-Amz-SignedHeaders differ between requests.
            if pair.starts_with("X-Amz-Sign") {
                own.push(pair);
            } else {
                shared.push(pair);
            }
        }
        self.grant = shared.join("&");
        let headers: BTreeMap<&str, &str> = headers.iter().copied().collect();
        Ok(json!([method, name, query, headers, body, own.join("&")]))
    }
}

fn annotation_query() -> String {
    format!("annotation=&annotationName={ANNOTATION}")
}

fn escape(text: &str) -> String {
    utf8_percent_encode(text, ESCAPES).to_string()
}

/// The ways to address the server: by its name, and by an IPv4 and an IPv6 address. A sandbox
/// without DNS may still have a route.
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
        // An allow-list may have just one of the other names or ports that lead to the same
        // servers.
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
    match tokio::net::lookup_host(server).await {
        Ok(addresses) => addresses.collect(),
        Err(_) => Vec::new(),
    }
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
