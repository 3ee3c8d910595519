//! The built-in plugins, from `plugins/dist`. They are components on the public contract.

macro_rules! dist {
    ($($name:literal),*) => {
        &[$((
            $name,
            include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/assets/dist/", $name, ".json")),
            include_bytes!(concat!(env!("CARGO_MANIFEST_DIR"), "/assets/dist/", $name, ".wasm")),
        )),*]
    };
}

/// The name, record and component of each.
pub(super) static DIST: &[(&str, &str, &[u8])] = dist!("shell", "files", "search", "web", "code");

/// It runs the `code` tool, or else the module that it is given.
pub(super) fn quickjs() -> &'static [u8] {
    let code = DIST.iter().find(|(name, ..)| *name == "code");
    code.map_or(&[], |(_, _, component)| component)
}

pub fn has(name: &str) -> bool {
    // The `code` tool's plugin has a longer name, so that users can have their own named `code`.
    name == "tidecell-code"
        || DIST
            .iter()
            .any(|(builtin, ..)| *builtin == name && name != "code")
}
