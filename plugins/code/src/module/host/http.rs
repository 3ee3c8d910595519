//! Requests that run while JavaScript does.

use std::cell::RefCell;

use rquickjs::convert::List;
use rquickjs::{Ctx, Function, IntoJs, Object, Result, Value};
use tidecell_sdk::bindings::tidecell::tool::http::{self, Exchange, Head, Request, Update};

use super::handles::Handles;
use super::{Bytes, copy};

type Pairs = Vec<List<(String, String)>>;

thread_local! {
    static EXCHANGES: RefCell<Handles<Exchange>> = const { RefCell::new(Handles::new()) };
}

pub fn add(host: &Object) -> Result<()> {
    offer! {
        host,
        start: start,
        next: next,
        close: |number: u32| EXCHANGES.with_borrow_mut(|all| all.remove(number)),
        wait: wait,
    }
    Ok(())
}

fn start(method: String, url: String, headers: Pairs, body: Bytes) -> u32 {
    let exchange = http::start(&Request {
        method,
        url,
        headers: headers.into_iter().map(|List(pair)| pair).collect(),
        body: copy(&body),
    });
    EXCHANGES.with_borrow_mut(|all| all.add(exchange))
}

fn next(context: Ctx, number: u32) -> Result<Value> {
    let exchange = EXCHANGES.with_borrow(|all| all.get(number));
    match exchange.and_then(|exchange| exchange.next(Some(0))) {
        None => Ok(Value::new_undefined(context)),
        Some(Update::Head(Head { status, headers })) => {
            let headers: Pairs = headers.into_iter().map(List).collect();
            List(("head", status, headers)).into_js(&context)
        }
        Some(Update::Body(bytes)) => {
            List(("body", Bytes::new(context.clone(), bytes)?)).into_js(&context)
        }
        Some(Update::End) => List(("end",)).into_js(&context),
        Some(Update::Failed(why)) => List(("failed", why)).into_js(&context),
    }
}

fn wait(numbers: Vec<u32>, milliseconds: Option<f64>) {
    let held: Vec<_> = EXCHANGES.with_borrow(|all| {
        numbers
            .iter()
            .filter_map(|number| all.get(*number))
            .collect()
    });
    let exchanges: Vec<_> = held.iter().map(|exchange| &**exchange).collect();
    http::wait(&exchanges, milliseconds.map(|ms| ms.ceil() as u32));
}
