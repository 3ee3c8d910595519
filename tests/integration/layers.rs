//! The rules of `docs/architecture.md` on what may import what.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

const HOST: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/host");

type Module = Vec<String>;

/// The source of each module below a folder of `host`.
fn modules(folder: &str) -> BTreeMap<Module, String> {
    let mut found = BTreeMap::new();
    let mut paths = vec![Path::new(HOST).join(folder)];
    while let Some(path) = paths.pop() {
        if path.is_dir() {
            paths.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
            continue;
        }
        let name: PathBuf = path.strip_prefix(HOST).unwrap().with_extension("");
        if path.extension().is_none_or(|extension| extension != "rs") || name.iter().any(|part| part == "tests") {
            continue;
        }
        let parts = name.iter().map(|part| part.to_str().unwrap().to_owned()).filter(|part| part != "mod");
        found.insert(parts.collect(), std::fs::read_to_string(&path).unwrap());
    }
    found
}

fn resolve(module: &Module, spelled: &str) -> Module {
    let mut path = module.clone();
    for part in spelled.split("::") {
        match part {
            "crate" => path.clear(),
            "super" => drop(path.pop()),
            "self" => {}
            _ => path.push(part.into()),
        }
    }
    path
}

/// The paths that a module names, from the crate's root. Braces are not nested in this code.
fn imports(module: &Module, source: &str) -> Vec<Module> {
    let source = source.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let code: String =
        source.lines().filter(|line| !line.trim().starts_with("//")).flat_map(|line| [line, " "]).collect();
    // A visibility names a module, and imports nothing.
    let code = code.replace("pub(in crate::", "pub(in ");
    let mut paths = Vec::new();
    for statement in format!(" {code}").split(" use ").skip(1).map(|rest| rest.split(';').next().unwrap()) {
        let (stem, leaves) = statement.split_once('{').unwrap_or(("", statement));
        for leaf in leaves.trim_end_matches('}').split(',').filter_map(|leaf| leaf.split_whitespace().next()) {
            paths.push(resolve(module, &format!("{stem}{leaf}")));
        }
    }
    // A path that is spelled out where it is used, as in `super::name(…)` or `child::name(…)`.
    let outside_imports: String = code.split(';').filter(|statement| !statement.contains(" use ")).collect();
    let words = outside_imports.split(|c: char| !c.is_alphanumeric() && c != '_' && c != ':');
    paths.extend(words.filter(|word| word.contains("::")).map(|word| resolve(module, word)));
    paths
}

/// For each module, the others that it imports.
fn graph() -> BTreeMap<Module, BTreeSet<Module>> {
    let modules = modules("");
    let owner =
        |path: &Module| modules.keys().filter(|module| path.starts_with(module)).max_by_key(|module| module.len());
    let edges = |(module, source): (&Module, &String)| {
        let imported =
            imports(module, source).iter().filter_map(owner).filter(|other| *other != module).cloned().collect();
        (module.clone(), imported)
    };
    modules.iter().map(edges).collect()
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let mut left = graph();
    assert!(left.values().map(BTreeSet::len).sum::<usize>() > left.len(), "the imports were not found");
    while let Some(leaf) = left.keys().find(|module| left[*module].iter().all(|other| !left.contains_key(other))) {
        left.remove(&leaf.clone());
    }
    assert!(left.is_empty(), "there is a circle among {:#?}", left.keys().map(|path| path.join("::")));
}

#[test]
fn each_layer_of_the_sandbox_uses_only_those_before_it() {
    let forbidden: [(&str, &[&str]); 2] =
        [("sandbox/policy", &["capability::", "wasm::", "wasmtime"]), ("sandbox/capability", &["wasm::", "wasmtime"])];
    for (layer, names) in forbidden {
        for (module, source) in modules(layer) {
            let mut code = source.lines().filter(|line| !line.trim().starts_with("//"));
            assert_eq!(code.find(|line| names.iter().any(|name| line.contains(name))), None, "in {module:?}");
        }
    }
}
