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
use tokio_rustls::TlsAcceptor;

use crate::Gateway;
use crate::body::{Body, CHUNK_BYTES};
use crate::response::{self, Response};
#[cfg(target_os = "linux")]
use crate::sendfile::{FileQueue, SendfileStream};

/// This many connections past the limit are told why at a time. The rest wait in the kernel's
/// queue.
const REFUSING_AT_ONCE: usize = 16;
/// How long a connection past the limit stays open to be told why.
const REFUSING_TIME: Duration = Duration::from_secs(2);

/// The sockets on which one run's gateway answers.
#[derive(Debug)]
pub struct Listeners {
    /// The socket of the endpoint that clients are given.
    pub own: TcpListener,
    pub aws: Option<AwsListeners>,
}

/// The sockets to which AWS's host names lead.
pub struct AwsListeners {
    pub http: TcpListener,
    pub https: TcpListener,
    pub tls: TlsAcceptor,
}

impl std::fmt::Debug for AwsListeners {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("AwsListeners")
    }
}

/// A connection that has been accepted, and from which nothing has been read.
enum Accepted {
    Plain(TcpStream),
    Tls(TcpStream, TlsAcceptor),
}

impl Listeners {
    async fn accept(&self) -> Accepted {
        let Some(aws) = &self.aws else {
            let (stream, _) = accept(&self.own).await;
            return Accepted::Plain(stream);
        };
        tokio::select! {
            (stream, _) = accept(&self.own) => Accepted::Plain(stream),
            (stream, _) = accept(&aws.http) => Accepted::Plain(stream),
            (stream, _) = accept(&aws.https) => Accepted::Tls(stream, aws.tls.clone()),
        }
    }
}

impl Accepted {
    async fn serve<F: Future<Output = Response>>(
        self,
        answer: impl Fn(Request<hyper::body::Incoming>) -> F,
    ) {
        match self {
            Self::Plain(stream) => serve_tcp(stream, answer).await,
            // The boxes keep the large state of TLS out of every connection that has none.
            Self::Tls(stream, tls) => {
                if let Ok(stream) = Box::pin(tls.accept(stream)).await {
                    Box::pin(serve_stream(stream, answer)).await;
                }
            }
        }
    }
}

impl Gateway {
    /// Serves until the future is dropped, which ends every connection. `max_connections` is for
    /// all the listeners together, and counts a connection from before its TLS handshake.
    pub async fn serve(
        self: Arc<Self>,
        listeners: Listeners,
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
            let accepted = listeners.accept().await;
            let gateway = self.clone();
            match permits.clone().try_acquire_owned() {
                Ok(permit) => connections.spawn(async move {
                    accepted.serve(|request| gateway.answer(request)).await;
                    drop(permit);
                }),
                Err(_) => connections.spawn(async move {
                    let refuse =
                        |request| std::future::ready(gateway.refuse(request, max_connections));
                    let _ = tokio::time::timeout(REFUSING_TIME, accepted.serve(refuse)).await;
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
