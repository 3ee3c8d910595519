//! Reads the user's config file, and changes it while keeping its comments and layout.

use std::fs::File;
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result};
use tidecell_core::event::text;
use tidecell_core::grant::Grant;
use tidecell_core::home::{Home, create_private_dir, write_atomically};
use toml_edit::{Array, DocumentMut, Item, Table, TableLike, value};

use super::project::names_folder;
use crate::same_name;

pub(super) fn read(home: &Home) -> Result<String> {
    match std::fs::read(home.config_file()) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(String::new()),
        bytes => Ok(text::decode(&bytes?).into()),
    }
}

pub(super) fn edit(home: &Home, change: impl FnOnce(&mut DocumentMut) -> Result<()>) -> Result<()> {
    // Several answers can come at once, and from several processes.
    create_private_dir(home.state())?;
    let lock = File::create(home.state().join("config.lock"))?;
    lock.lock()?;
    let mut document: DocumentMut = read(home)?.parse()?;
    let before = document.to_string();
    change(&mut document)?;
    let after = document.to_string();
    // Many people keep the file itself in a repository, and a link to it here.
    let path = home
        .config_file()
        .canonicalize()
        .unwrap_or(home.config_file());
    if after == before {
        Ok(())
    } else {
        write_atomically(&path, after.as_bytes())
    }
}

/// One table of the file. The default is its top.
#[derive(Clone, Copy, Default)]
pub(super) struct Place<'a> {
    pub project: Option<&'a Path>,
    pub plugin: Option<&'a str>,
}

impl Place<'_> {
    pub fn add_grant(self, document: &mut DocumentMut, grant: &Grant) -> Result<()> {
        let allow = self.table(document)?.entry("allow");
        let allow = allow.or_insert(value(Array::new())).as_array_mut();
        allow
            .context("`allow` in the config file is not a list")?
            .push(grant.to_string());
        Ok(())
    }

    pub fn remove_grant(self, document: &mut DocumentMut, grant: &Grant) {
        let allow = self.table(document).ok().and_then(|it| it.get_mut("allow"));
        if let Some(allow) = allow.and_then(Item::as_array_mut) {
            allow.retain(|entry| {
                let listed: Option<Grant> = entry.as_str().and_then(|text| text.parse().ok());
                listed.as_ref() != Some(grant)
            });
        }
    }

    /// A table that has to be made is written only once it has a value.
    pub fn table(self, document: &mut DocumentMut) -> Result<&mut dyn TableLike> {
        let mut table: &mut dyn TableLike = document.as_table_mut();
        if let Some(root) = self.project {
            let name = root.to_str().context("the project's path is not UTF-8")?;
            table = inner(table, "projects", |key| key == "projects")?;
            table = inner(table, name, |key| names_folder(key.as_ref(), root))?;
        }
        if let Some(name) = self.plugin {
            table = inner(table, "plugins", |key| key == "plugins")?;
            table = inner(table, name, |key| same_name(key, name))?;
        }
        Ok(table)
    }
}

fn inner<'a>(
    table: &'a mut dyn TableLike,
    name: &str,
    is_meant: impl Fn(&str) -> bool,
) -> Result<&'a mut dyn TableLike> {
    let spelled = table.iter().map(|(key, _)| key).find(|key| is_meant(key));
    let key = spelled.unwrap_or(name).to_owned();
    if !table.contains_key(&key) {
        let mut new = Table::new();
        new.set_implicit(true);
        table.insert(&key, new.into());
    }
    let item = table.get_mut(&key).and_then(Item::as_table_like_mut);
    item.with_context(|| format!("`{key}` in the config file is not a table"))
}

pub(super) fn remove_from_projects(document: &mut DocumentMut, plugin: &str) {
    let projects = document.get_mut("projects");
    let projects = projects.and_then(Item::as_table_like_mut);
    for (_, project) in projects.into_iter().flat_map(TableLike::iter_mut) {
        let plugins = project.as_table_like_mut();
        let plugins = plugins.and_then(|it| it.get_mut("plugins")?.as_table_like_mut());
        let Some(plugins) = plugins else { continue };
        let mut names = plugins.iter().map(|(name, _)| name.to_owned());
        let name = names.find(|name| same_name(name, plugin));
        drop(names);
        if let Some(name) = name {
            plugins.remove(&name);
        }
    }
}
