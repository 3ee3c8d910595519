//! How a toolbox hands a call to the workers.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use async_trait::async_trait;
use tidecell_core::event::Effect;
use tidecell_plugin::Plugin;
use tidecell_toolbox::remote::{RemoteRunner, Returned};
use tidecell_toolbox::{CallContext, ResolvedCall};

use crate::client::Workers;
use crate::link::SECRET_VARIABLES;
use crate::protocol::{MAX_ORDER_BYTES, Order, PluginOutline};
use crate::remote_call::RemoteCall;

#[async_trait]
impl RemoteRunner for Workers {
    fn secret_variables(&self) -> &[&str] {
        &SECRET_VARIABLES
    }

    async fn run(
        &self,
        plugin: &Plugin,
        settings: &BTreeMap<String, String>,
        call: &ResolvedCall,
        context: &CallContext,
    ) -> Result<Returned> {
        let tool = &plugin.export(&call.tool)?.tool;
        let order = serde_json::to_vec(&Order {
            call: call.clone(),
            export: tool.name.clone(),
            settings: settings.clone(),
            workspace: context.workspace().to_string_lossy().into(),
        })?;
        let most = MAX_ORDER_BYTES >> 20;
        ensure!(
            order.len() <= MAX_ORDER_BYTES,
            "A worker takes at most {most} MiB of arguments. Send less at once."
        );

        let connection = self.connection().await?;
        let remote = RemoteCall {
            mailbox: connection.mailbox(),
            connection,
            plugin,
            outline: PluginOutline {
                name: call.plugin.clone(),
                sha256: plugin.sha256().into(),
                file_name: plugin.file_name().into(),
                grants: call.grants.clone(),
            },
            order: order.into(),
            may_repeat: tool.effect == Effect::Reads,
            context,
        };
        remote.run().await
    }
}
