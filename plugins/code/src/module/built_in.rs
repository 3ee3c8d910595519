//! The runtime's own files, and the modules that a plugin can import with no bundler.

use include_dir::{Dir, include_dir};
use rquickjs::loader::{ImportAttributes, Loader, Resolver};
use rquickjs::{Ctx, Error, Exception, FromJs, Function, Module, Object, Result};

use crate::named;

/// Each is a function of the host's object, which gives what the file exports.
static FILES: Dir = include_dir!("$CARGO_MANIFEST_DIR/src/module/js");
const SDK: &str = include_str!("../../../templates/js/tidecell.js");
const SDK_NAME: &str = "tidecell.js";
const LOAD: &str = "(host, evaluate) => {
    const loaded = new Map();
    host.load = (name) => {
        if (!loaded.has(name)) loaded.set(name, evaluate(name)(host));
        return loaded.get(name);
    };
}";

/// Gives the host's object its `load`, which runs a file on its first use, and keeps the object.
pub fn install<'js>(host: Object<'js>) -> Result<()> {
    let context = host.ctx().clone();
    let evaluate = |context: Ctx<'js>, name: String| {
        let file = FILES.get_file(format!("{name}.js"));
        let file = file.ok_or_else(|| Exception::throw_message(&context, &name))?;
        context.eval_with_options::<Function, _>(file.contents(), named("prelude"))
    };
    let add: Function = context.eval_with_options(LOAD, named("prelude"))?;
    add.call::<_, ()>((host.clone(), Function::new(context.clone(), evaluate)?))?;
    context.store_userdata(host)?;
    Ok(())
}

pub fn host<'js>(context: &Ctx<'js>) -> Result<Object<'js>> {
    let host = context.userdata::<Object>().ok_or(Error::Unknown)?;
    Ok(host.clone())
}

pub fn load<'js, T: FromJs<'js>>(host: &Object<'js>, name: &str) -> Result<T> {
    host.get::<_, Function>("load")?.call((name,))
}

fn driver<'js>(context: &Ctx<'js>) -> Result<Object<'js>> {
    load(&host(context)?, "driver")
}

pub struct BuiltIn;

impl Resolver for BuiltIn {
    fn resolve<'js>(
        &mut self,
        context: &Ctx<'js>,
        _: &str,
        name: &str,
        _: Option<ImportAttributes<'js>>,
    ) -> Result<String> {
        if name == "./tidecell.js" {
            return Ok(SDK_NAME.into());
        }
        let builtins: Vec<String> = driver(context)?.get("builtins")?;
        let bare = name.strip_prefix("node:").unwrap_or(name);
        if builtins.iter().any(|known| known == bare) {
            return Ok(format!("node:{bare}"));
        }
        let why = if bare == name {
            "it is not built in. Install a project's folder, which is bundled".into()
        } else {
            format!("of Node's modules there are only {}", builtins.join(", "))
        };
        let message = format!("cannot import `{name}`: {why}");
        Err(Exception::throw_message(context, &message))
    }
}

impl Loader for BuiltIn {
    fn load<'js>(
        &mut self,
        context: &Ctx<'js>,
        name: &str,
        _: Option<ImportAttributes<'js>>,
    ) -> Result<Module<'js>> {
        if name == SDK_NAME {
            return Module::declare(context.clone(), name, SDK);
        }
        let builtin: Function = driver(context)?.get("builtin")?;
        let exports: Object = builtin.call((name,))?;
        let mut source = String::from("const { all } = import.meta; export default all;");
        for (number, key) in exports.keys::<String>().enumerate() {
            let key = key?;
            if key != "default" {
                source +=
                    &format!("const _{number} = all['{key}']; export {{ _{number} as '{key}' }};");
            }
        }
        let module = Module::declare(context.clone(), name, source)?;
        module.meta()?.set("all", exports)?;
        Ok(module)
    }
}
