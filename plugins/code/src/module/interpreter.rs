//! One QuickJS, with the runtime of `js/` in it.

use rquickjs::{Context, Ctx, Exception, Function, Object, Promise, Result, Runtime, Value};

use super::built_in::{self, BuiltIn};
use super::host;

pub struct Interpreter(Context);

impl Interpreter {
    pub fn new() -> Result<Self> {
        let runtime = Runtime::new()?;
        runtime.set_loader(BuiltIn, BuiltIn);
        let context = Context::full(&runtime)?;
        context.with(|context| built_in::install(host::functions(&context)?))?;
        Ok(Self(context))
    }

    /// `work` gets the host's object.
    pub fn with<T>(
        &self,
        work: impl for<'js> FnOnce(Ctx<'js>, Object<'js>) -> Result<T>,
    ) -> Result<T> {
        self.0
            .with(|context| work(context.clone(), built_in::host(&context)?))
    }
}

pub fn run_jobs(context: &Ctx) {
    // A job that throws outside a promise has nobody to tell.
    while context.drain_jobs().is_err() {}
}

/// Runs the event loop until the promise is settled.
pub fn wait<'js>(driver: &Object<'js>, promise: &Promise<'js>) -> Result<Value<'js>> {
    loop {
        run_jobs(driver.ctx());
        if let Some(result) = promise.result() {
            return result;
        }
        if !driver.get::<_, Function>("turn")?.call::<_, bool>(())? {
            let why = "it awaits something that can never happen";
            return Err(Exception::throw_message(driver.ctx(), why));
        }
    }
}
