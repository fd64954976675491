//! A gateway on a cache and an outbox of its own, and a way to send it requests.

use std::io::Write;
use std::time::SystemTime;

use bytes::Bytes;
use http::Request;
use http_body_util::{BodyExt, Full};
use s3diode_store::{Cache, Cached, Home, ManifestBuilder, Outbox, OutboxLimits};

use crate::{Gateway, Scope, Writable};

pub struct Fixture {
    pub gateway: Gateway,
    pub runtime: tokio::runtime::Runtime,
    _dir: tempfile::TempDir,
}

pub struct Answer {
    pub status: u16,
    pub headers: http::HeaderMap,
    pub body: String,
}

impl Answer {
    pub fn all(&self, element: &str) -> Vec<&str> {
        self.body
            .split(&format!("<{element}>"))
            .skip(1)
            .filter_map(|rest| rest.split('<').next())
            .collect()
    }

    pub fn error(&self) -> (u16, &str) {
        (
            self.status,
            self.all("Code").first().copied().unwrap_or_default(),
        )
    }
}

impl Fixture {
    /// Each input holds its own key. `b/out/` goes to a bucket, `dir` to a folder, and `b/table/`
    /// is updated.
    pub fn new<S: AsRef<str>>(inputs: impl IntoIterator<Item = S>) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let cache = Cache::open(&Home {
            state: dir.path().join("state"),
            cache: dir.path().join("cache"),
            cache_size: None,
        })
        .unwrap();
        let freezing = cache.begin_freeze().unwrap();
        let mut manifest = ManifestBuilder::default();
        for key in inputs {
            let key = key.as_ref();
            let mut incoming = freezing.incoming();
            incoming.write_all(key.as_bytes()).unwrap();
            let cached = Cached {
                version_id: None,
                sha256: freezing.keep(incoming).unwrap(),
                etag: "frozen".into(),
                attributes: vec![],
            };
            let index = manifest
                .list(&format!("b/{key}"), key.len() as u64, 1000, "")
                .unwrap();
            manifest.fill(index, cached).unwrap();
        }
        let outputs = [
            "s3://b/out/",
            "s3://b/deep/er/one.csv",
            "s3://dir/",
            "s3://b/table/",
        ]
        .map(|url| Writable {
            url: url.parse().unwrap(),
            is_folder: url == "s3://dir/",
            is_update: url == "s3://b/table/",
        });
        let scope = Scope::new([], outputs.into());
        let outbox = Outbox::create(
            &dir.path().join("outbox"),
            OutboxLimits {
                bytes: 12 << 20,
                objects: 50,
                memory: 256 << 20,
            },
        )
        .unwrap();
        let runtime = tokio::runtime::Builder::new_current_thread()
            .build()
            .unwrap();
        Self {
            gateway: Gateway::new(
                scope,
                manifest.finish().unwrap(),
                cache,
                SystemTime::now(),
                outbox,
            ),
            runtime,
            _dir: dir,
        }
    }

    pub fn send(&self, line: &str, headers: &[(&str, &str)], body: &str) -> Answer {
        self.send_body(
            line,
            headers,
            Full::new(Bytes::copy_from_slice(body.as_bytes())),
        )
    }

    pub fn send_body(
        &self,
        line: &str,
        headers: &[(&str, &str)],
        body: impl http_body::Body<Data = Bytes> + Unpin,
    ) -> Answer {
        let (method, uri) = line.split_once(' ').unwrap();
        let mut request = Request::builder().method(method).uri(uri);
        for (name, value) in headers {
            request = request.header(*name, *value);
        }
        request = match body.size_hint().exact() {
            Some(length) => request.header("content-length", length),
            None => request.header("transfer-encoding", "chunked"),
        };
        self.runtime.block_on(async {
            let (head, body) = self
                .gateway
                .answer(request.body(body).unwrap())
                .await
                .into_parts();
            let body = String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap();
            Answer {
                status: head.status.as_u16(),
                headers: head.headers,
                body,
            }
        })
    }

    pub fn ask(&self, line: &str) -> Answer {
        self.send(line, &[], "")
    }

    pub fn sealed(&self) -> Vec<String> {
        self.gateway
            .outbox
            .seal()
            .unwrap()
            .objects()
            .iter()
            .map(|object| object.url.to_string())
            .collect()
    }

    /// Uploads the parts, and gives the request line and body that would complete them.
    pub fn upload(&self, path: &str, parts: &[&str]) -> (String, String) {
        let id = self.ask(&format!("POST {path}?uploads")).all("UploadId")[0].to_owned();
        let mut list = String::new();
        for (number, part) in (1..).zip(parts) {
            let answer = self.send(
                &format!("PUT {path}?uploadId={id}&partNumber={number}"),
                &[],
                part,
            );
            let etag = answer.headers["etag"].to_str().unwrap();
            list += &format!("<Part><PartNumber>{number}</PartNumber><ETag>{etag}</ETag></Part>");
        }
        (
            format!("POST {path}?uploadId={id}"),
            format!("<CompleteMultipartUpload>{list}</CompleteMultipartUpload>"),
        )
    }
}
