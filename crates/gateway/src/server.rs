//! Accepting connections, up to a limit.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use http::{Request, header};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use s3diode_wire::{Code, S3Error, Target};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use crate::Gateway;
use crate::line::{Files, Line};
use crate::response::{self, CHUNK_BYTES, Response};

/// Connections past the limit are told why, this many at a time. The rest wait in the kernel's queue.
const REFUSING_AT_ONCE: usize = 16;
const REFUSING_TIME: Duration = Duration::from_secs(2);

impl Gateway {
    /// Serves until the future is dropped, which ends every connection.
    pub async fn serve(
        self: Arc<Self>,
        listener: TcpListener,
        max_connections: usize,
    ) -> Infallible {
        let served = Arc::new(Semaphore::new(max_connections));
        let mut connections = JoinSet::new();
        loop {
            while connections.try_join_next().is_some() {}
            if connections.len() >= max_connections + REFUSING_AT_ONCE {
                connections.join_next().await;
            }
            let (stream, _) = accept(&listener).await;
            let gateway = self.clone();
            match served.clone().try_acquire_owned() {
                Ok(slot) => connections.spawn(async move {
                    converse(stream, |request| gateway.answer(request)).await;
                    drop(slot);
                }),
                Err(_) => connections.spawn(async move {
                    let refuse =
                        |request| std::future::ready(gateway.refuse(request, max_connections));
                    let _ = tokio::time::timeout(REFUSING_TIME, converse(stream, refuse)).await;
                }),
            };
        }
    }

    fn refuse<B>(&self, request: Request<B>, limit: usize) -> Response {
        let (request, _) = request.into_parts();
        let target = Target::of_request(&request).unwrap_or_default();
        let error = too_many(limit);
        self.journal.record("Connect", &Target::default(), &error);
        response::with(
            response::error(&error, &target),
            [(header::CONNECTION, "close")],
        )
    }
}

pub(crate) fn too_many(limit: usize) -> S3Error {
    Code::SlowDown.because(format!(
        "The run is limited to {limit} connections by --max-connections."
    ))
}

pub async fn accept(listener: &TcpListener) -> (TcpStream, SocketAddr) {
    loop {
        if let Ok((stream, from)) = listener.accept().await {
            let _ = stream.set_nodelay(true);
            return (stream, from);
        }
        // Out of descriptors, or reset while queued: neither lasts.
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

pub(crate) async fn converse<F: Future<Output = Response>>(
    stream: TcpStream,
    answer: impl Fn(Request<hyper::body::Incoming>) -> F,
) {
    let files = Files::default();
    converse_over(
        Line {
            stream,
            files: files.clone(),
        },
        Some(files),
        answer,
    )
    .await;
}

/// `files` is where the stream takes bodies from, if it sends them by itself.
pub(crate) async fn converse_over<F: Future<Output = Response>>(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    files: Option<Files>,
    answer: impl Fn(Request<hyper::body::Incoming>) -> F,
) {
    let service = service_fn(|request| {
        let response = answer(request);
        async {
            let mut response = response.await;
            files
                .iter()
                .for_each(|files| response.body_mut().hand_over(files));
            Ok::<_, Infallible>(response)
        }
    });
    let mut http = http1::Builder::new();
    // The buffer bounds a request's head too. A client may stop sending and still await its answer.
    http.max_buf_size(CHUNK_BYTES).half_close(true).writev(true);
    // A client that breaks its own connection has nothing more to be told.
    let _ = http.serve_connection(TokioIo::new(stream), service).await;
}
