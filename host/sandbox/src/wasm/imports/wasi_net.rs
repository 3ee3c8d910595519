//! `wasi:http`, through the network capability; and `wasi:sockets`, which always refuses.

use http_body_util::BodyExt;
use tidecell_core::clock;
use wasmtime::StoreContextMut;
use wasmtime::component::{Linker, Resource};
use wasmtime_wasi::p2::bindings::sockets::ip_name_lookup::ResolveAddressStream;
use wasmtime_wasi::p2::bindings::sockets::network::{ErrorCode, IpAddressFamily, Network};
use wasmtime_wasi::p2::bindings::sockets::tcp::TcpSocket;
use wasmtime_wasi::p2::bindings::sockets::udp::UdpSocket;
use wasmtime_wasi_http::{
    Error, RequestOptions, WasiBody, WasiHttpCtxView, WasiHttpHooks, WasiHttpView,
};

use crate::capability::net::{NetAccess, NetError};
use crate::wasm::state::GuestState;

type Pending<T> = Box<dyn Future<Output = Result<T, Error>> + Send>;

impl WasiHttpView for GuestState {
    fn http(&mut self) -> WasiHttpCtxView<'_> {
        WasiHttpCtxView {
            ctx: &mut self.http,
            hooks: &mut self.net,
            table: &mut self.table,
        }
    }
}

impl From<NetError> for Error {
    fn from(error: NetError) -> Self {
        match error {
            NetError::Denied(_) => Self::HttpRequestDenied,
            NetError::Broken(why) => Self::InternalError(Some(why)),
        }
    }
}

impl WasiHttpHooks for NetAccess {
    fn send_request(
        &mut self,
        request: http::Request<WasiBody>,
        options: Option<RequestOptions>,
        _: Pending<()>,
    ) -> Pending<(http::Response<WasiBody>, Pending<()>)> {
        let sent = self
            .clone()
            .send(request.map(|body| body.map_err(NetError::broken).boxed_unsync()));
        let patience = options.and_then(|options| options.first_byte_timeout);
        Box::new(async move {
            let response = match patience {
                Some(patience) => clock::timeout(patience, sent)
                    .await
                    .ok_or(Error::ConnectionReadTimeout)??,
                // The call's own deadline bounds it.
                None => sent.await?,
            };
            let connection: Pending<()> = Box::new(async { Ok(()) });
            Ok((
                response.map(|body| body.map_err(Error::from).boxed_unsync()),
                connection,
            ))
        })
    }
}

pub(super) fn link(linker: &mut Linker<GuestState>) -> wasmtime::Result<()> {
    wasmtime_wasi_http::p2::add_only_http_to_linker_async(linker)?;
    // The WASI context refuses sockets too. These only add the report.
    let mut tcp = linker.instance("wasi:sockets/tcp-create-socket@0.2.12")?;
    tcp.func_wrap("create-tcp-socket", refuse::<(IpAddressFamily,), TcpSocket>)?;
    let mut udp = linker.instance("wasi:sockets/udp-create-socket@0.2.12")?;
    udp.func_wrap("create-udp-socket", refuse::<(IpAddressFamily,), UdpSocket>)?;
    let mut names = linker.instance("wasi:sockets/ip-name-lookup@0.2.12")?;
    names.func_wrap(
        "resolve-addresses",
        refuse::<(Resource<Network>, String), ResolveAddressStream>,
    )
}

fn refuse<Params, T: 'static>(
    store: StoreContextMut<GuestState>,
    _: Params,
) -> wasmtime::Result<(Result<Resource<T>, ErrorCode>,)> {
    store.data().monitor.refusals.deny(
        "open a socket",
        Err("raw sockets are never allowed; plugins use wasi:http".into()),
    );
    Ok((Err(ErrorCode::AccessDenied),))
}
