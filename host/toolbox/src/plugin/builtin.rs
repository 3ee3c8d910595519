//! The built-in plugins, from `plugins/dist`. They are components like any other.

macro_rules! dist {
    ($($name:literal),*) => {
        [$((
            $name,
            include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/assets/dist/", $name, ".json")),
            include_bytes!(concat!(env!("CARGO_MANIFEST_DIR"), "/assets/dist/", $name, ".wasm")),
        )),*]
    };
}

/// The name, record and component of each.
pub(super) static DIST: [(&str, &str, &[u8]); 5] = dist!("shell", "files", "search", "web", "code");

/// It runs the `code` tool, or else the module that it is given.
pub(super) fn quickjs() -> &'static [u8] {
    let [.., (_, _, code)] = DIST;
    code
}

pub(crate) fn has(name: &str) -> bool {
    // A release let users install a plugin named `code`.
    name == "tidecell-code" || DIST.iter().any(|(own, ..)| *own == name && name != "code")
}
