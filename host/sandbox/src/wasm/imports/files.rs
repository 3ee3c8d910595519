//! `tidecell:tool/files`.

use tidecell_core::limit::Limit;

use crate::capability::files::{WholeFile, read_file, replace_file};
use crate::wasm::bindings::files::{Host, Snapshot};
use crate::wasm::state::GuestState;

impl Host for GuestState {
    async fn read(&mut self, path: String) -> wasmtime::Result<Result<Snapshot, String>> {
        Ok(match read_file(&self.files, &path).await {
            Ok(WholeFile { contents, stamp }) => Ok(Snapshot { contents, stamp }),
            Err(error) => Err(format!("cannot read {path}: {error}")),
        })
    }

    async fn replace(
        &mut self,
        path: String,
        contents: Vec<u8>,
        stamp: Option<String>,
    ) -> wasmtime::Result<Result<(), String>> {
        self.monitor
            .meter
            .charge(Limit::WriteMb, contents.len() as u64)?;
        let replaced = replace_file(&self.files, &path, contents, stamp);
        Ok(replaced
            .await
            .map_err(|error| format!("cannot write {path}: {error}")))
    }
}
