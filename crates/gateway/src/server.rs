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
use crate::response::{self, Body, CHUNK_BYTES, Response};
#[cfg(target_os = "linux")]
use crate::sendfile::{FileQueue, SendfileStream};

/// This many connections past the limit are told why at a time. The rest wait in the kernel's
/// queue.
const REFUSING_AT_ONCE: usize = 16;
/// How long a connection past the limit stays open to be told why.
const REFUSING_TIME: Duration = Duration::from_secs(2);

impl Gateway {
    /// Serves until the future is dropped, which ends every connection.
    pub async fn serve(
        self: Arc<Self>,
        listener: TcpListener,
        max_connections: usize,
    ) -> Infallible {
        let permits = Arc::new(Semaphore::new(max_connections));
        let mut connections = JoinSet::new();
        loop {
            // Forget the connections that have ended.
            while connections.try_join_next().is_some() {}
            if connections.len() >= max_connections + REFUSING_AT_ONCE {
                connections.join_next().await;
            }
            let (stream, _) = accept(&listener).await;
            let gateway = self.clone();
            match permits.clone().try_acquire_owned() {
                Ok(permit) => connections.spawn(async move {
                    serve_tcp(stream, |request| gateway.answer(request)).await;
                    drop(permit);
                }),
                Err(_) => connections.spawn(async move {
                    let refuse =
                        |request| std::future::ready(gateway.refuse(request, max_connections));
                    let _ = tokio::time::timeout(REFUSING_TIME, serve_tcp(stream, refuse)).await;
                }),
            };
        }
    }

    fn refuse<B>(&self, request: Request<B>, limit: usize) -> Response {
        let (request, _) = request.into_parts();
        let target = Target::of_request(&request).unwrap_or_default();
        let error = too_many_connections(limit);
        self.journal.record("Connect", &Target::default(), &error);
        response::with(
            response::error(&error, &target),
            [(header::CONNECTION, "close")],
        )
    }
}

pub(crate) fn too_many_connections(limit: usize) -> S3Error {
    Code::SlowDown.because(format!(
        "The run is limited to {limit} connections by --max-connections."
    ))
}

/// The next connection, with Nagle's algorithm turned off. A failure to accept is retried.
pub async fn accept(listener: &TcpListener) -> (TcpStream, SocketAddr) {
    loop {
        if let Ok((stream, from)) = listener.accept().await {
            let _ = stream.set_nodelay(true);
            return (stream, from);
        }
        // The process is out of descriptors, or the connection was reset in the queue. Neither
        // lasts.
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

/// Answers the requests on a plain connection, and sends large bodies with `sendfile`.
#[cfg(target_os = "linux")]
pub(crate) async fn serve_tcp<F: Future<Output = Response>>(
    stream: TcpStream,
    answer: impl Fn(Request<hyper::body::Incoming>) -> F,
) {
    let files = FileQueue::default();
    let stream = SendfileStream {
        stream,
        files: files.clone(),
    };
    serve_http(stream, answer, |body| body.hand_over(&files)).await;
}

/// Answers the requests on a plain connection.
#[cfg(not(target_os = "linux"))]
pub(crate) async fn serve_tcp<F: Future<Output = Response>>(
    stream: TcpStream,
    answer: impl Fn(Request<hyper::body::Incoming>) -> F,
) {
    serve_stream(stream, answer).await;
}

/// Answers the requests on any stream, such as TLS. Bodies pass through memory, a chunk at a time.
pub(crate) async fn serve_stream<F: Future<Output = Response>>(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    answer: impl Fn(Request<hyper::body::Incoming>) -> F,
) {
    serve_http(stream, answer, |_| {}).await;
}

/// Speaks HTTP/1 on `stream`. `prepare_body` gets each response's body before hyper does.
async fn serve_http<F: Future<Output = Response>>(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    answer: impl Fn(Request<hyper::body::Incoming>) -> F,
    prepare_body: impl Fn(&mut Body),
) {
    let service = service_fn(|request| {
        let response = answer(request);
        async {
            let mut response = response.await;
            prepare_body(response.body_mut());
            Ok::<_, Infallible>(response)
        }
    });
    let mut http = http1::Builder::new();
    // The buffer's size also bounds a request's head.
    http.max_buf_size(CHUNK_BYTES);
    // A client may stop sending and still await its answer.
    http.half_close(true);
    // With vectored writes hyper never copies a body's bytes, which `sendfile` depends on.
    http.writev(true);
    // A client that breaks its own connection has nothing more to be told.
    let _ = http.serve_connection(TokioIo::new(stream), service).await;
}
