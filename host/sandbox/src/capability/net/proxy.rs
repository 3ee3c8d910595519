//! A confined command's only way out: an HTTP proxy that applies its plugin's grants.

use std::convert::Infallible;
use std::net::SocketAddr;

use http::{Method, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::client::legacy::connect::{HttpConnector, proxy as outer_proxy};
use hyper_util::rt::{TokioIo, TokioTimer};
use tidecell_core::event::Access;
use tidecell_core::grant::Origin;
use tokio::io::{AsyncRead, AsyncWrite, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tower_service::Service;

use super::access::{Body, NetAccess};
use super::authority::Authority;
use super::error::NetError;
use super::listener::serve_each;

/// Serves until it is dropped.
pub(crate) async fn serve(listener: TcpListener, net: NetAccess) {
    serve_each(listener, net, 1, serve_client).await
}

pub(super) async fn serve_client(client: TcpStream, net: NetAccess) {
    let service = hyper::service::service_fn(|request| answer(request, net.clone()));
    // A client may hang up at any time. The timer ends one that never finishes its headers.
    let _ = hyper::server::conn::http1::Builder::new()
        .timer(TokioTimer::new())
        .serve_connection(TokioIo::new(client), service)
        .with_upgrades()
        .await;
}

async fn answer(
    mut request: Request<Incoming>,
    net: NetAccess,
) -> Result<Response<Body>, Infallible> {
    let answer = if request.method() == Method::CONNECT {
        tunnel(request, net).await
    } else {
        // A client that knows of no proxy names the server in a header alone.
        if request.uri().host().is_none()
            && let Some(Ok(host)) = request
                .headers()
                .get(header::HOST)
                .map(|host| host.to_str())
            && let Ok(uri) = format!("http://{host}{}", request.uri()).parse()
        {
            *request.uri_mut() = uri;
        }
        request.headers_mut().remove("proxy-connection");
        request.headers_mut().remove(header::PROXY_AUTHORIZATION);
        net.send(request.map(boxed_body)).await
    };
    Ok(answer.unwrap_or_else(refusal))
}

fn boxed_body(body: Incoming) -> Body {
    body.map_err(NetError::broken).boxed_unsync()
}

fn refusal(failure: NetError) -> Response<Body> {
    let status = if matches!(failure, NetError::Denied(_)) {
        StatusCode::FORBIDDEN
    } else {
        StatusCode::BAD_GATEWAY
    };
    reply(status, format!("{failure}\n"))
}

/// The far side of a command's connection to one origin.
pub(super) enum Tunnel {
    Raw(TcpStream),
    /// The host answers in the server's place, judges each request, and sends it on with its
    /// secrets.
    Intercepted(NetAccess, Origin),
}

impl Tunnel {
    pub async fn to(net: &NetAccess, origin: &Origin) -> Result<Self, NetError> {
        let (_, addresses) = net.route(origin, None).await?;
        if !net.monitor.policy.latest().must_read_requests_to(origin) {
            net.monitor.audit.accessed(Access::connection(origin));
            return connect(net, origin, &addresses).await.map(Self::Raw);
        }
        let unmetered = NetAccess {
            is_metered: false,
            ..net.clone()
        };
        Ok(Self::Intercepted(unmetered, origin.clone()))
    }

    /// It follows no proxy of the user's, as those carry HTTP.
    #[cfg(target_os = "linux")]
    pub async fn plain(net: &NetAccess, server: &tidecell_core::grant::TcpServer) -> Option<Self> {
        net.monitor.audit.accessed(Access::connection(server));
        let known = server.addresses().into_iter();
        let known: Vec<_> = known
            .map(|it| std::net::SocketAddr::new(it, server.port))
            .collect();
        let connected = if known.is_empty() {
            TcpStream::connect((server.host.to_string(), server.port)).await
        } else {
            TcpStream::connect(&*known).await
        };
        // The command sees only that its connection has closed.
        let stream = connected
            .inspect_err(|error| {
                net.monitor.observer.note(&format!(
                    "[{server} is granted, but cannot be reached: {error}]"
                ));
            })
            .ok()?;
        stream.set_nodelay(true).ok()?;
        Some(Self::Raw(stream))
    }

    /// It ends when either side hangs up, which needs no report.
    pub async fn carry(
        self,
        mut client: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ) -> Option<()> {
        match self {
            Self::Raw(mut server) => {
                copy_bidirectional(&mut client, &mut server).await.ok()?;
                Some(())
            }
            Self::Intercepted(net, origin) if origin.https => {
                let authority = Authority::shared().ok()?;
                let config = authority.server_for(&origin.host.to_string()).ok()?;
                let decrypted = TlsAcceptor::from(config).accept(client).await.ok()?;
                serve_as(origin, decrypted, net).await
            }
            Self::Intercepted(net, origin) => serve_as(origin, client, net).await,
        }
    }
}

async fn serve_as(
    origin: Origin,
    client: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    net: NetAccess,
) -> Option<()> {
    let pass_on = |mut request: Request<Incoming>| {
        // Whatever host it names, it goes to the one that the tunnel was for.
        let path = request
            .uri()
            .path_and_query()
            .map(|path| path.as_str())
            .filter(|path| path.starts_with('/'));
        let uri = format!("{origin}{}", path.unwrap_or("/")).parse();
        let net = net.clone();
        async move {
            let sent = async {
                *request.uri_mut() = uri.map_err(NetError::broken)?;
                net.send(request.map(boxed_body)).await
            };
            let mut response = sent.await.unwrap_or_else(refusal);
            *response.version_mut() = http::Version::HTTP_11;
            Ok::<_, Infallible>(response)
        }
    };
    let mut server = hyper::server::conn::http1::Builder::new();
    server
        .timer(TokioTimer::new())
        .serve_connection(TokioIo::new(client), hyper::service::service_fn(pass_on))
        .await
        .ok()
}

async fn tunnel(request: Request<Incoming>, net: NetAccess) -> Result<Response<Body>, NetError> {
    let url = format!("https://{}", request.uri())
        .parse()
        .map_err(NetError::broken)?;
    let secure = Origin::of(&url)
        .ok_or_else(|| NetError::Broken("CONNECT needs a host and a port".into()))?;
    // Some clients tunnel plain HTTP too.
    let policy = net.monitor.policy.latest();
    let plain = Origin {
        https: false,
        ..secure.clone()
    };
    let is_plain =
        policy.reach(&plain, None).is_some() || policy.base.registries.origins.contains(&plain);
    let origin = if is_plain { plain } else { secure };
    let descriptors = net.spare.take(2).await.map_err(NetError::broken)?;
    let tunnel = Tunnel::to(&net, &origin).await?;
    tokio::spawn(async move {
        if let Ok(client) = hyper::upgrade::on(request).await {
            tunnel.carry(TokioIo::new(client)).await;
        }
        drop(descriptors);
    });
    Ok(reply(StatusCode::OK, String::new()))
}

async fn connect(
    net: &NetAccess,
    origin: &Origin,
    addresses: &[SocketAddr],
) -> Result<TcpStream, NetError> {
    let Some(proxy) = net.clients.proxy(origin) else {
        return TcpStream::connect(addresses)
            .await
            .map_err(NetError::broken);
    };
    let mut tunnel = outer_proxy::Tunnel::new(proxy.uri().clone(), HttpConnector::new());
    if let Some(credentials) = proxy.basic_auth() {
        tunnel = tunnel.with_auth(credentials.clone());
    }
    let destination = format!("https://{}:{}", origin.host, origin.port)
        .parse()
        .map_err(NetError::broken)?;
    tunnel
        .call(destination)
        .await
        .map(TokioIo::into_inner)
        .map_err(NetError::broken)
}

fn reply(status: StatusCode, text: String) -> Response<Body> {
    let mut response = Response::new(
        Full::from(text)
            .map_err(|never| match never {})
            .boxed_unsync(),
    );
    *response.status_mut() = status;
    response
}

/// The variables that send clients to the proxy at this port. Java announces its options, so it
/// gets them only if there are `java_options` to add to.
pub(crate) fn variables(port: u16, java_options: Option<&str>) -> Vec<(&'static str, String)> {
    let url = format!("http://127.0.0.1:{port}");
    let mut variables: Vec<_> = ["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"]
        .map(|name| (name, url.clone()))
        .into();
    variables.extend(
        ["no_proxy", "NO_PROXY"].map(|name| (name, "localhost,127.0.0.1,::1,0.0.0.0".into())),
    );
    if let Some(others) = java_options {
        let options = ["http", "https"]
            .map(|scheme| format!("-D{scheme}.proxyHost=127.0.0.1 -D{scheme}.proxyPort={port}"));
        variables.push((
            "JAVA_TOOL_OPTIONS",
            format!("{} {others}", options.join(" ")).trim_end().into(),
        ));
    }
    variables
}
