//! `tidecell:tool/locks`.

use std::fs::File;
use std::io;
use std::sync::Arc;

use tidecell_policy::files::locate_for_guest;
use wasmtime::component::Resource;

use crate::capability::files::{ByteRange, FileLock, is_locked, open_to_lock};
use crate::wasm::bindings::locks::{Host, HostLock, Range};
use crate::wasm::state::GuestState;

impl From<Range> for ByteRange {
    fn from(Range { start, length }: Range) -> Self {
        Self { start, length }
    }
}

impl GuestState {
    async fn open_to_lock(&mut self, path: &str, writes: bool) -> io::Result<Arc<File>> {
        let path = self.monitor.policy.base.workspace.join(path);
        let path = locate_for_guest(&self.monitor, path, false)?;
        self.open_files.make_room().await?;
        let opened = self
            .files
            .asking(|files| open_to_lock(files, &path, writes));
        let file = Arc::new(opened.await?);
        self.open_files.watch(&file);
        Ok(file)
    }
}

impl Host for GuestState {
    async fn try_lock(
        &mut self,
        path: String,
        range: Range,
        exclusive: bool,
    ) -> wasmtime::Result<Result<Option<Resource<FileLock>>, String>> {
        let file = self.open_to_lock(&path, exclusive).await;
        let lock = file.and_then(|file| FileLock::try_take(file, range.into(), exclusive));
        Ok(match lock {
            Ok(Some(lock)) => Ok(Some(self.table.push(lock)?)),
            Ok(None) => Ok(None),
            Err(error) => Err(format!("cannot lock {path}: {error}")),
        })
    }

    async fn is_locked(
        &mut self,
        path: String,
        range: Range,
    ) -> wasmtime::Result<Result<bool, String>> {
        let file = self.open_to_lock(&path, false).await;
        let found = file.and_then(|file| is_locked(&file, range.into()));
        Ok(found.map_err(|error| format!("cannot look at the locks of {path}: {error}")))
    }
}

impl HostLock for GuestState {
    fn drop(&mut self, lock: Resource<FileLock>) -> wasmtime::Result<()> {
        self.table.delete(lock)?;
        Ok(())
    }
}
