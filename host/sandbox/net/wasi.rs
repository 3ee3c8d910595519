//! `wasi:http`, through the [`Gate`]; and `wasi:sockets`, which always refuses.

use http_body_util::BodyExt;
use wasmtime::StoreContextMut;
use wasmtime::component::{Linker, Resource};
use wasmtime_wasi::p2::bindings::sockets::network::{ErrorCode, IpAddressFamily, Network};
use wasmtime_wasi::p2::bindings::sockets::{ip_name_lookup::ResolveAddressStream, tcp::TcpSocket, udp::UdpSocket};
use wasmtime_wasi_http::{Error, RequestOptions, WasiBody, WasiHttpCtx, WasiHttpCtxView, WasiHttpHooks, WasiHttpView};

use super::{Failure, Gate};
use crate::sandbox::cell::State;

type Pending<T> = Box<dyn Future<Output = Result<T, Error>> + Send>;

pub(crate) struct Http {
    ctx: WasiHttpCtx,
    pub gate: Gate,
}

impl Http {
    pub fn new(gate: Gate) -> Self {
        Self { ctx: WasiHttpCtx::new(), gate }
    }
}

impl WasiHttpView for State {
    fn http(&mut self) -> WasiHttpCtxView<'_> {
        WasiHttpCtxView { ctx: &mut self.http.ctx, hooks: &mut self.http.gate, table: &mut self.table }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Denied(_) => Self::HttpRequestDenied,
            Failure::Broken(why) => Self::InternalError(Some(why)),
        }
    }
}

impl WasiHttpHooks for Gate {
    fn send_request(
        &mut self,
        request: http::Request<WasiBody>,
        options: Option<RequestOptions>,
        _: Pending<()>,
    ) -> Pending<(http::Response<WasiBody>, Pending<()>)> {
        let sent = self.clone().send(request.map(|body| body.map_err(Failure::broken).boxed_unsync()));
        // The call's own deadline bounds everything else.
        let patience = options.and_then(|options| options.first_byte_timeout).unwrap_or(std::time::Duration::MAX);
        Box::new(async move {
            let response = tokio::time::timeout(patience, sent).await.map_err(|_| Error::ConnectionReadTimeout)??;
            Ok((
                response.map(|body| body.map_err(Error::from).boxed_unsync()),
                Box::new(async { Ok(()) }) as Pending<()>,
            ))
        })
    }
}

pub(crate) fn link(linker: &mut Linker<State>) -> wasmtime::Result<()> {
    wasmtime_wasi_http::p2::add_only_http_to_linker_async(linker)?;
    // The WASI context refuses sockets too. These only add the report.
    let mut tcp = linker.instance("wasi:sockets/tcp-create-socket@0.2.12")?;
    tcp.func_wrap("create-tcp-socket", refuse::<(IpAddressFamily,), TcpSocket>)?;
    let mut udp = linker.instance("wasi:sockets/udp-create-socket@0.2.12")?;
    udp.func_wrap("create-udp-socket", refuse::<(IpAddressFamily,), UdpSocket>)?;
    let mut names = linker.instance("wasi:sockets/ip-name-lookup@0.2.12")?;
    names.func_wrap("resolve-addresses", refuse::<(Resource<Network>, String), ResolveAddressStream>)
}

fn refuse<Params, T: 'static>(
    store: StoreContextMut<State>,
    _: Params,
) -> wasmtime::Result<(Result<Resource<T>, ErrorCode>,)> {
    store.data().monitor.deny("open a socket", Err("raw sockets are never allowed; plugins use wasi:http".into()));
    Ok((Err(ErrorCode::AccessDenied),))
}
