//! The bindings of `wit/tool.wit`.

wasmtime::component::bindgen!({
    path: "wit",
    world: "plugin",
    imports: {
        "tidecell:tool/files": async | trappable,
        "tidecell:tool/scan": async | trappable,
        "tidecell:tool/http.send": async | trappable,
        "tidecell:tool/http.wait": async | trappable,
        "tidecell:tool/http.[method]exchange.next": async | trappable,
        "tidecell:tool/locks.try-lock": async | trappable,
        "tidecell:tool/locks.is-locked": async | trappable,
        "tidecell:tool/process.spawn": async | trappable,
        "tidecell:tool/process.spawn-outside": async | trappable,
        "tidecell:tool/process.[method]child.next": async | trappable,
        "tidecell:tool/calls.next": async | trappable,
        default: trappable,
    },
    exports: { default: async },
    with: {
        "tidecell:tool/http.exchange": super::imports::Exchange,
        "tidecell:tool/locks.lock": crate::capability::files::FileLock,
        "tidecell:tool/process.child": crate::capability::process::Child,
    },
});

pub use self::tidecell::tool::*;
