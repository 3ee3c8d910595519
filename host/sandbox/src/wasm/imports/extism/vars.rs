//! An Extism plugin's variables. They outlive a call, so each is a file in its private folder.

use std::io::{self, ErrorKind};
use std::path::PathBuf;

use sha2::{Digest, Sha256};
use tidecell_core::event::Effect;
use tidecell_core::limit::Limit;

use crate::capability::files::{read_file, replace_file};
use crate::wasm::state::GuestState;

impl GuestState {
    /// A call that cannot write the private folder keeps its own in the scratch folder.
    fn var_files(&self, key: &[u8]) -> Vec<PathBuf> {
        let monitor = &self.monitor;
        let lasting = monitor.policy.data.as_deref();
        let may_write = !monitor.policy.base.read_only && monitor.scope.effect != Effect::Reads;
        let own = (!may_write || lasting.is_none()).then(|| monitor.scratch.path());
        let name = format!("extism-var-{:x}", Sha256::digest(key));
        let folders = own.into_iter().chain(lasting);
        folders.map(|folder| folder.join(&name)).collect()
    }

    /// It is empty if it is not set.
    pub(super) async fn read_var(&mut self, key: &[u8]) -> io::Result<Vec<u8>> {
        for file in self.var_files(key) {
            match read_file(&self.files, &file.to_string_lossy()).await {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                read => return Ok(read?.contents),
            }
        }
        Ok(Vec::new())
    }

    pub(super) async fn write_var(&mut self, key: &[u8], value: Vec<u8>) -> wasmtime::Result<()> {
        let meter = &self.monitor.meter;
        meter.charge(Limit::WriteMb, value.len() as u64)?;
        if let Some(file) = self.var_files(key).first() {
            replace_file(&self.files, &file.to_string_lossy(), value, None).await?;
        }
        Ok(())
    }
}
