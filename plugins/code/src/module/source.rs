//! A plugin's module, as a call finds it: as text, or as far loaded as a snapshot can hold it.

use std::cell::RefCell;
use std::collections::HashMap;

use rquickjs::{Function, Module, Object, Persistent, Promise, Result, WriteOptions};

use super::built_in::load;
use super::interpreter::{Interpreter, run_jobs, wait};

/// `js/preload.js` defines the function.
const PAUSE: &str = "await tidecellPause();";

thread_local! {
    static PRELOADED: RefCell<Option<Source>> = const { RefCell::new(None) };
}

pub struct Source {
    file: String,
    text: String,
    bytecode: Option<Vec<u8>>,
    paused: Option<Started>,
}

/// A module that has begun to run. Its values must be dropped before their interpreter.
struct Started {
    namespace: Persistent<Object<'static>>,
    loaded: Persistent<Promise<'static>>,
    interpreter: Interpreter,
}

impl Source {
    pub fn of_call() -> Option<Self> {
        PRELOADED.take().or_else(|| {
            let text = std::io::read_to_string(std::io::stdin()).ok();
            Some(Self {
                text: text.filter(|text| !text.is_empty())?,
                file: std::env::args().next().unwrap_or("plugin.js".into()),
                bytecode: None,
                paused: None,
            })
        })
    }

    /// It must not touch WASI's streams, files or variables, as the C library would keep those.
    pub fn preload(file: String, text: String) {
        PRELOADED.set(Some(Self {
            bytecode: compile(&file, &text).ok(),
            paused: load_packages(&file, &text).ok().flatten(),
            file,
            text,
        }));
    }

    /// Calls a method of the module's `tools`, and gives its result as JSON.
    pub fn run(
        mut self,
        method: &str,
        name: &str,
        arguments: &str,
    ) -> std::result::Result<String, String> {
        let variables: HashMap<_, _> = std::env::vars().collect();
        let (interpreter, started) = match self.paused.take() {
            Some(paused) if resume(&paused.interpreter, &variables).unwrap_or(false) => {
                (paused.interpreter, Some((paused.namespace, paused.loaded)))
            }
            unused => {
                // Its memory serves the new one.
                drop(unused);
                (Interpreter::new().map_err(|error| error.to_string())?, None)
            }
        };
        let answer = interpreter.with(|context, host| {
            if started.is_none() {
                host.set("env", variables)?;
            }
            let driver: Object = load(&host, "driver")?;
            let answer = || {
                let (namespace, loaded) = match started {
                    Some((namespace, loaded)) => {
                        (namespace.restore(&context)?, loaded.restore(&context)?)
                    }
                    None => {
                        let (module, loaded) = self.declare(context.clone())?.eval()?;
                        (module.namespace()?, loaded)
                    }
                };
                wait(&driver, &loaded)?;
                let run: Function = driver.get("run")?;
                wait(&driver, &run.call((namespace, method, name, arguments))?)?.get::<String>()
            };
            match answer() {
                Err(error) if error.is_exception() => {
                    let thrown = context.catch();
                    let explain: Function = driver.get("explain")?;
                    explain.call((thrown, &*self.file, &*self.text)).map(Err)
                }
                other => other.map(Ok),
            }
        });
        // The instance is thrown away whole, which is quicker than freeing each object.
        std::mem::forget(interpreter);
        answer.map_err(|error| error.to_string())?
    }

    fn declare<'js>(&self, context: rquickjs::Ctx<'js>) -> Result<Module<'js>> {
        match &self.bytecode {
            // SAFETY: this same instance has written it, and it is kept until the call ends.
            Some(bytecode) => unsafe { Module::load(context, bytecode) },
            None => Module::declare(context, &*self.file, &*self.text),
        }
    }
}

fn compile(file: &str, text: &str) -> Result<Vec<u8>> {
    Interpreter::new()?.with(|context, host| {
        load::<Object>(&host, "preload")?;
        Module::declare(context, file, text)?.write(WriteOptions::default())
    })
}

/// Runs the module up to its pause. Gives none if that has needed anything of a call.
fn load_packages(file: &str, text: &str) -> Result<Option<Started>> {
    let interpreter = Interpreter::new()?;
    let started = interpreter.with(|context, host| {
        let watcher: Object = load(&host, "preload")?;
        load::<Object>(&host, "driver")?;
        let (module, loaded) = Module::declare(context.clone(), file, with_pause(text))?.eval()?;
        run_jobs(&context);
        let is_clean: bool = watcher.get::<_, Function>("isClean")?.call(())?;
        context.run_gc();
        let namespace = Persistent::save(&context, module.namespace()?);
        Ok(is_clean.then_some((namespace, Persistent::save(&context, loaded))))
    })?;
    Ok(started.map(|(namespace, loaded)| Started {
        namespace,
        loaded,
        interpreter,
    }))
}

/// Says whether what has been loaded holds for a call with these variables.
fn resume(interpreter: &Interpreter, variables: &HashMap<String, String>) -> Result<bool> {
    interpreter.with(|_, host| {
        let watcher: Object = load(&host, "preload")?;
        watcher
            .get::<_, Function>("resume")?
            .call((variables.clone(),))
    })
}

/// The pause comes between a bundle's packages and its author's code, or else at the end.
///
/// esbuild starts each file with a comment that holds its path. The pause shares that line, so that
/// the source map stays true. In any other place it is never reached, and the attempt is dropped.
fn with_pause(text: &str) -> String {
    const FILE_START: &str = "\n\n// ";
    let is_package = |start: &usize| {
        let comment = text[start + 2..].lines().next().unwrap_or_default();
        comment.contains("node_modules/")
    };
    let starts: Vec<_> = text
        .match_indices(FILE_START)
        .map(|(start, _)| start)
        .collect();
    let last_package = starts.iter().rposition(is_package);
    match last_package.and_then(|index| starts.get(index + 1)) {
        Some(start) => format!("{}{PAUSE}{}", &text[..start + 2], &text[start + 2..]),
        None => format!("{text}\n;{PAUSE}"),
    }
}
