//! The plugins that a worker has fetched and compiled, by digest.

use std::path::Path;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use hashlink::LruCache;
use tidecell_core::home::Home;
use tidecell_core::sync::lock;
use tidecell_plugin::Loader;
use tidecell_plugin::Plugins;
use tidecell_sandbox::capability::process::LazyConfiner;
use tidecell_toolbox::Config;
use tidecell_toolbox::remote::{WasmSource, Workspace};
use tokio::runtime::Handle;
use tokio::sync::OnceCell;

use super::allowance::Allowance;
use super::components;
use super::link::Link;
use super::protocol::{NoticeKind, PluginOutline};

const MAX_PLUGINS: usize = 64;

type Slot = Arc<OnceCell<Arc<WasmSource>>>;

pub struct PluginCache {
    plugins: Plugins,
    loader: Arc<Loader>,
    workspace: Arc<Workspace>,
    slots: Mutex<LruCache<String, Slot>>,
}

impl PluginCache {
    pub fn new(home: &Home, config: &Config, workspace: &Path) -> Result<Self> {
        let plugins = Plugins::new(home, config);
        let loader = Arc::new(plugins.loader()?);
        let workspace = Workspace::open(workspace, &config.host)?;
        Ok(Self {
            plugins,
            loader,
            workspace,
            slots: Mutex::new(LruCache::new(MAX_PLUGINS)),
        })
    }

    /// Where guests run.
    pub fn runtime(&self) -> &'static Handle {
        self.workspace.sandbox.runtime()
    }

    /// Fails with what the client should be told. What the plugin offers is read from the file, and
    /// not from the client.
    pub async fn get(
        &self,
        link: &Link,
        plugin: &PluginOutline,
        allowance: &Allowance,
    ) -> Result<Arc<WasmSource>, NoticeKind> {
        let load = async {
            let fetched = components::download(link, &plugin.sha256, &self.workspace.limits).await;
            let bytes =
                fetched.map_err(|error| NoticeKind::NeedsComponent(format!("{error:#}")))?;
            let unable = |error: anyhow::Error| NoticeKind::Unable {
                why: format!("{error:#}"),
                withheld: allowance.withheld(plugin),
            };
            let grants = allowance.shared(&plugin.name, &plugin.grants);
            let plugin = self
                .plugins
                .inspect_copy(bytes, &plugin.file_name, &grants)
                .await
                .map_err(unable)?;
            let source = WasmSource::new(
                plugin,
                LazyConfiner::default(),
                self.loader.clone(),
                self.workspace.clone(),
            );
            source.loaded().await.map_err(unable)?;
            Ok(Arc::new(source))
        };
        self.slot(&plugin.sha256)
            .get_or_try_init(|| Box::pin(load))
            .await
            .cloned()
    }

    fn slot(&self, digest: &str) -> Slot {
        let mut slots = lock(&self.slots);
        let slot = slots.remove(digest).unwrap_or_default();
        slots.insert(digest.into(), slot.clone());
        slot
    }
}
