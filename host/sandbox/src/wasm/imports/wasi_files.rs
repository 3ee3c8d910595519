//! `wasi:filesystem`, with every path put to the policy.
//!
//! A folder's descriptor is only its path. Open files, and operations on one name in a folder that
//! the capability has opened, are left to wasmtime.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tidecell_policy::Stopped;
use tidecell_policy::files::{Intent, leads_to_grant, locate_for_guest};
use wasmtime::component::{HasSelf, Linker, Resource};
use wasmtime_wasi::filesystem::{self as real, Descriptor, WasiFilesystemCtxView};
use wasmtime_wasi::p2::bindings::filesystem::preopens;
use wasmtime_wasi::p2::bindings::filesystem::types::{
    self, DescriptorType, DirectoryEntry, DirectoryEntryStream, ErrorCode,
};
use wasmtime_wasi::p2::{FsError, FsResult};
use wasmtime_wasi::{FsPerms, OpenMode};

use super::writer::Writer;
use crate::capability::files::FolderEntry;
use crate::wasm::state::GuestState;

pub(super) type Fd = Resource<Descriptor>;

pub(super) struct Folder(pub PathBuf);
pub(super) struct Listing(
    pub cap_primitives::fs::ReadDir,
    #[expect(dead_code, reason = "counts the listing as an open file")] pub Arc<File>,
);

pub(super) fn link(linker: &mut Linker<GuestState>) -> wasmtime::Result<()> {
    types::add_to_linker::<_, HasSelf<_>>(linker, |state| state)?;
    preopens::add_to_linker::<_, HasSelf<_>>(linker, |state| state)
}

/// The table checks types when an entry is used, so a handle may stand for one of our own.
pub(super) fn cast<A: 'static, B: 'static>(handle: &Resource<A>) -> Resource<B> {
    Resource::new_own(handle.rep())
}

impl GuestState {
    pub(super) fn inner(&mut self) -> WasiFilesystemCtxView<'_> {
        WasiFilesystemCtxView {
            ctx: self.wasi.filesystem(),
            table: &mut self.table,
        }
    }

    pub(super) fn folder(&self, fd: &Fd) -> Option<&Path> {
        self.table
            .get::<Folder>(&cast(fd))
            .ok()
            .map(|folder| &*folder.0)
    }

    pub(super) fn absolute(&self, fd: &Fd, path: &str) -> FsResult<PathBuf> {
        let folder = self.folder(fd).ok_or(ErrorCode::NotDirectory)?;
        let spelled = folder.join(path);
        let is_granted = || {
            let mut grants = self.monitor.granted_paths().iter();
            grants.any(|granted| spelled.starts_with(&granted.path))
                || self.monitor.scratch.holds(&spelled)
        };
        // A guest takes `/` for its current folder, unless it enters the workspace as the built-in
        // tools do.
        if !self.monitor.policy.is_builtin && folder == Path::new("/") && !is_granted() {
            let workspace = &self.monitor.policy.base.workspace;
            let first = Path::new(path).iter().next().unwrap_or_default();
            let is_in_workspace = || workspace.join(first).exists() || !folder.join(first).exists();
            if first == "." || (!spelled.starts_with(workspace) && is_in_workspace()) {
                return Ok(workspace.join(path));
            }
        }
        Ok(locate_for_guest(&self.monitor, spelled, false)?)
    }

    /// Puts the folder that holds a path into the table, and gives the path's last name and where
    /// it lies.
    pub(super) async fn lend(
        &mut self,
        fd: &Fd,
        path: &str,
        follow: bool,
        intent: Intent,
    ) -> FsResult<(Fd, String, FolderEntry)> {
        let path = self.absolute(fd, path)?;
        let entry = self
            .files
            .asking(|files| files.locate(&path, follow, intent))
            .await?;
        let name = entry
            .name
            .clone()
            .into_string()
            .map_err(|_| ErrorCode::IllegalByteSequence)?;
        let folder = real::Dir::new(
            entry.folder.try_clone()?,
            FsPerms::ReadWrite,
            OpenMode::READ,
            true,
        );
        Ok((self.table.push(Descriptor::Dir(folder))?, name, entry))
    }

    pub(super) fn leads_to_grant(&self, fd: &Fd, path: &str) -> FsResult<bool> {
        let absolute = self.absolute(fd, path)?;
        let real = self.monitor.policy.base.resolve(&absolute, false)?;
        Ok(leads_to_grant(&self.monitor, &real))
    }

    pub(super) fn writer(&self, fd: &Fd, offset: Option<u64>) -> FsResult<Writer> {
        match self.table.get(fd) {
            Ok(Descriptor::File(open)) if open.open_mode.contains(OpenMode::WRITE) => {
                let is_data = self
                    .data_files
                    .iter()
                    .any(|file| file.as_ptr() == Arc::as_ptr(&open.file));
                Ok(Writer {
                    monitor: self.monitor.clone(),
                    file: open.file.clone(),
                    offset,
                    is_data,
                })
            }
            _ => Err(ErrorCode::BadDescriptor.into()),
        }
    }

    /// `fd`, if it is an open file.
    pub(super) fn file(&self, fd: Fd) -> FsResult<Fd> {
        if self.folder(&fd).is_some() {
            Err(ErrorCode::IsDirectory.into())
        } else {
            Ok(fd)
        }
    }
}

impl preopens::Host for GuestState {
    /// `/` gives no access. It makes the guest's library bring every other path here, to be judged.
    fn get_directories(&mut self) -> wasmtime::Result<Vec<(Fd, String)>> {
        let granted = self.monitor.granted_paths().iter();
        let folders = granted.filter(|granted| {
            granted.is_folder && !granted.is_private && granted.path.parent().is_some()
        });
        let mut preopens = Vec::new();
        for path in folders.map(|folder| &*folder.path).chain([Path::new("/")]) {
            let folder = self.table.push(Folder(path.into()))?;
            preopens.push((cast(&folder), path.to_string_lossy().into()));
        }
        Ok(preopens)
    }
}

impl types::Host for GuestState {
    fn convert_error_code(&mut self, error: FsError) -> wasmtime::Result<ErrorCode> {
        if self.monitor.meter.breach().is_some() {
            Err(Stopped.into())
        } else {
            error.downcast()
        }
    }

    fn filesystem_error_code(
        &mut self,
        error: Resource<wasmtime::Error>,
    ) -> wasmtime::Result<Option<ErrorCode>> {
        self.inner().filesystem_error_code(error)
    }
}

impl types::HostDirectoryEntryStream for GuestState {
    async fn read_directory_entry(
        &mut self,
        stream: Resource<DirectoryEntryStream>,
    ) -> FsResult<Option<DirectoryEntry>> {
        for entry in &mut self.table.get_mut::<Listing>(&cast(&stream))?.0 {
            let entry = entry?;
            // A guest could not name such a file, and an error would hide all the others.
            let Ok(name) = entry.file_name().into_string() else {
                continue;
            };
            let type_ = match entry.file_type()? {
                kind if kind.is_file() => DescriptorType::RegularFile,
                kind if kind.is_dir() => DescriptorType::Directory,
                kind if kind.is_symlink() => DescriptorType::SymbolicLink,
                _ => DescriptorType::Unknown,
            };
            return Ok(Some(DirectoryEntry { type_, name }));
        }
        Ok(None)
    }

    fn drop(&mut self, stream: Resource<DirectoryEntryStream>) -> wasmtime::Result<()> {
        self.table.delete::<Listing>(cast(&stream))?;
        Ok(())
    }
}
