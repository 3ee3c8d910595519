//! Where each package manager keeps its mirror settings.

use std::path::{Path, PathBuf};

/// In each list, a later file overrides an earlier one.
pub(super) struct SettingsFiles {
    pub pip: Vec<PathBuf>,
    pub uv: Vec<PathBuf>,
    pub npm: Vec<PathBuf>,
    pub go: Vec<PathBuf>,
    pub maven: Vec<PathBuf>,
    pub cargo: Vec<PathBuf>,
    pub cargo_credentials: PathBuf,
}

impl SettingsFiles {
    pub fn locate(home: &Path) -> Self {
        let config = path_variable("XDG_CONFIG_HOME").unwrap_or_else(|| home.join(".config"));
        let apple = home.join("Library/Application Support");
        let cargo = path_variable("CARGO_HOME").unwrap_or_else(|| home.join(".cargo"));
        let mut pip: Vec<PathBuf> = vec![
            "/etc/xdg/pip/pip.conf".into(),
            "/etc/pip.conf".into(),
            home.join(".pip/pip.conf"),
            apple.join("pip/pip.conf"),
            config.join("pip/pip.conf"),
        ];
        pip.extend(path_variable("PIP_CONFIG_FILE"));
        let user_uv = path_variable("UV_CONFIG_FILE").unwrap_or_else(|| config.join("uv/uv.toml"));
        let user_npm = path_variable("NPM_CONFIG_USERCONFIG")
            .or(path_variable("npm_config_userconfig"))
            .unwrap_or_else(|| home.join(".npmrc"));
        let user_go = path_variable("GOENV").unwrap_or_else(|| config.join("go/env"));
        Self {
            pip,
            uv: vec!["/etc/uv/uv.toml".into(), user_uv],
            npm: vec![
                "/etc/npmrc".into(),
                "/usr/etc/npmrc".into(),
                "/usr/local/etc/npmrc".into(),
                user_npm,
            ],
            go: vec![apple.join("go/env"), user_go],
            maven: vec![
                "/etc/maven/settings.xml".into(),
                home.join(".m2/settings.xml"),
            ],
            cargo: vec![cargo.join("config.toml"), cargo.join("config")],
            cargo_credentials: cargo.join("credentials.toml"),
        }
    }
}

fn path_variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name)
        .filter(|value| !value.is_empty())
        .map(PathBuf::from)
}
