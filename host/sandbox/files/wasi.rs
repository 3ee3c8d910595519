//! `wasi:filesystem`, with every path put to the [`Judge`].
//!
//! A folder's descriptor is only its path. Open files, and operations on one name in a folder that
//! the judge has opened, are left to wasmtime.

use std::fs::File;
use std::path::{Path, PathBuf};

use cap_fs_ext::FollowSymlinks;
use wasmtime::component::{HasSelf, Linker, Resource};
use wasmtime_wasi::filesystem::{self as real, Descriptor, WasiFilesystemCtxView};
use wasmtime_wasi::p2::bindings::filesystem::preopens;
use wasmtime_wasi::p2::bindings::filesystem::types::{
    self, Advice, DescriptorFlags, DescriptorStat, DescriptorType, DirectoryEntry, DirectoryEntryStream, ErrorCode,
    HostDescriptor, MetadataHashValue, NewTimestamp, OpenFlags, PathFlags,
};
use wasmtime_wasi::p2::{DynInputStream, DynOutputStream, FsError, FsResult};
use wasmtime_wasi::{FsPerms, OpenMode};

use super::writer::Writer;
use super::{Intent, Judge, options, resolve};
use crate::sandbox::cell::State;

type Fd = Resource<Descriptor>;

struct Folder(PathBuf);
struct Listing(
    cap_primitives::fs::ReadDir,
    #[expect(dead_code, reason = "counts the listing as an open file")] std::sync::Arc<File>,
);

pub(crate) fn link(linker: &mut Linker<State>) -> wasmtime::Result<()> {
    types::add_to_linker::<_, HasSelf<_>>(linker, |state| state)?;
    preopens::add_to_linker::<_, HasSelf<_>>(linker, |state| state)
}

/// The table checks types when an entry is used, so a handle may stand for one of our own.
fn cast<A: 'static, B: 'static>(handle: &Resource<A>) -> Resource<B> {
    Resource::new_own(handle.rep())
}

fn follows(flags: PathFlags) -> bool {
    flags.contains(PathFlags::SYMLINK_FOLLOW)
}

/// Has wasmtime carry out `$operation` on `$name` in the folder `$at`, once the judge allows it.
macro_rules! at {
    ($state:ident, $fd:expr, $path:expr, $follow:expr, $intent:expr, |$at:ident, $name:ident| $operation:expr) => {{
        let (lent, $name) = $state.lend(&$fd, &$path, $follow, $intent)?;
        let $at: Fd = cast(&lent);
        let result = $operation;
        $state.table.delete(lent)?;
        result
    }};
}

impl State {
    fn inner(&mut self) -> WasiFilesystemCtxView<'_> {
        WasiFilesystemCtxView { ctx: self.wasi.filesystem(), table: &mut self.table }
    }

    fn folder(&self, fd: &Fd) -> Option<&Path> {
        self.table.get::<Folder>(&cast(fd)).ok().map(|folder| &*folder.0)
    }

    fn absolute(&self, fd: &Fd, path: &str) -> FsResult<PathBuf> {
        let folder = self.folder(fd).ok_or(ErrorCode::NotDirectory)?;
        if self.files.is_command && folder == Path::new("/") {
            let workspace = &self.monitor.access.ground.workspace;
            let first = Path::new(path).iter().next().unwrap_or_default();
            let (inside, outside) = (workspace.join(first), folder.join(first));
            if first == "." || (!folder.join(path).starts_with(workspace) && (inside.exists() || !outside.exists())) {
                return Ok(workspace.join(path));
            }
        }
        Ok(folder.join(path))
    }

    /// Puts the folder that holds a path into the table, and gives the path's last name.
    fn lend(&mut self, fd: &Fd, path: &str, follow: bool, intent: Intent) -> FsResult<(Fd, String)> {
        let spot = Judge(&self.monitor).locate(&self.absolute(fd, path)?, follow, intent)?;
        let name = spot.name.into_string().map_err(|_| ErrorCode::IllegalByteSequence)?;
        let folder = real::Dir::new(spot.folder, FsPerms::ReadWrite, OpenMode::READ, true);
        Ok((self.table.push(Descriptor::Dir(folder))?, name))
    }

    fn is_on_the_way(&self, fd: &Fd, path: &str) -> FsResult<bool> {
        Ok(Judge(&self.monitor).is_on_the_way(&resolve(&self.absolute(fd, path)?, false)?))
    }

    fn writer(&self, fd: &Fd, offset: Option<u64>) -> FsResult<Writer> {
        match self.table.get(fd) {
            Ok(Descriptor::File(open)) if open.open_mode.contains(OpenMode::WRITE) => {
                Ok(Writer { monitor: self.monitor.clone(), file: open.file.clone(), offset })
            }
            _ => Err(ErrorCode::BadDescriptor.into()),
        }
    }

    /// `fd`, if it is an open file.
    fn file(&self, fd: Fd) -> FsResult<Fd> {
        if self.folder(&fd).is_some() { Err(ErrorCode::IsDirectory.into()) } else { Ok(fd) }
    }
}

impl preopens::Host for State {
    /// `/` gives no access. It makes the guest's library bring every other path here, to be judged.
    fn get_directories(&mut self) -> wasmtime::Result<Vec<(Fd, String)>> {
        let folders = self.monitor.access.places.iter().filter(|place| place.is_folder()).map(|place| &*place.path);
        let mut preopen =
            |path: &Path| Ok((cast(&self.table.push(Folder(path.into()))?), path.to_string_lossy().into()));
        folders.filter(|path| path.parent().is_some()).chain([Path::new("/")]).map(&mut preopen).collect()
    }
}

impl types::Host for State {
    fn convert_error_code(&mut self, error: FsError) -> wasmtime::Result<ErrorCode> {
        if self.monitor.breach().is_some() { Err(crate::sandbox::monitor::Stopped.into()) } else { error.downcast() }
    }

    fn filesystem_error_code(&mut self, error: Resource<wasmtime::Error>) -> wasmtime::Result<Option<ErrorCode>> {
        self.inner().filesystem_error_code(error)
    }
}

impl types::HostDirectoryEntryStream for State {
    async fn read_directory_entry(
        &mut self,
        stream: Resource<DirectoryEntryStream>,
    ) -> FsResult<Option<DirectoryEntry>> {
        for entry in &mut self.table.get_mut::<Listing>(&cast(&stream))?.0 {
            let entry = entry?;
            // A guest could not name such a file, and an error would hide all the others.
            let Ok(name) = entry.file_name().into_string() else { continue };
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
        Ok(self.table.delete::<Listing>(cast(&stream)).map(drop)?)
    }
}

impl HostDescriptor for State {
    async fn open_at(
        &mut self,
        fd: Fd,
        links: PathFlags,
        path: String,
        how: OpenFlags,
        mode: DescriptorFlags,
    ) -> FsResult<Fd> {
        let path = self.absolute(&fd, &path)?;
        self.files.make_room(&self.spare).await?;
        let judge = Judge(&self.monitor);
        let writes = mode.contains(DescriptorFlags::WRITE) || how.intersects(OpenFlags::CREATE | OpenFlags::TRUNCATE);
        let reads = mode.contains(DescriptorFlags::READ) || !writes;
        let (file, metadata) = if writes {
            let exclusive = how.contains(OpenFlags::CREATE | OpenFlags::EXCLUSIVE);
            let mut options = options(FollowSymlinks::No);
            options.read(reads).write(true).truncate(how.contains(OpenFlags::TRUNCATE));
            options.create(how.contains(OpenFlags::CREATE)).create_new(exclusive);
            judge.refuse_special(
                &path,
                judge.locate(&path, follows(links) && !exclusive, Intent::Write)?.open(&options),
            )?
        } else {
            judge.open(&path, follows(links))?
        };
        if metadata.is_dir() {
            return Ok(cast(&self.table.push(Folder(resolve(&path, true)?))?));
        }
        if how.contains(OpenFlags::DIRECTORY) {
            return Err(ErrorCode::NotDirectory.into());
        }
        let mut mode = OpenMode::empty();
        mode.set(OpenMode::READ, reads);
        mode.set(OpenMode::WRITE, writes);
        let file = real::File::new(file, if writes { FsPerms::ReadWrite } else { FsPerms::ReadOnly }, mode, true);
        self.files.watch(&file.file);
        Ok(self.table.push(Descriptor::File(file))?)
    }

    async fn read_directory(&mut self, fd: Fd) -> FsResult<Resource<DirectoryEntryStream>> {
        self.files.make_room(&self.spare).await?;
        let folder = std::sync::Arc::new(Judge(&self.monitor).open(&self.absolute(&fd, ".")?, true)?.0);
        self.files.watch(&folder);
        Ok(cast(&self.table.push(Listing(cap_primitives::fs::read_base_dir(&folder)?, folder))?))
    }

    async fn stat_at(&mut self, fd: Fd, links: PathFlags, path: String) -> FsResult<DescriptorStat> {
        let absolute = self.absolute(&fd, &path)?;
        let judge = Judge(&self.monitor);
        if judge.is_on_the_way(&absolute)
            && !self.monitor.access.places.iter().any(|place| absolute.starts_with(&place.path))
        {
            return Ok(DescriptorStat {
                type_: DescriptorType::Directory,
                link_count: 1,
                size: 0,
                data_access_timestamp: None,
                data_modification_timestamp: None,
                status_change_timestamp: None,
            });
        }
        // Tools probe every folder for files such as `.gitignore`, and judging a path takes a call for each name in it.
        if self.monitor.access.places.iter().any(|place| place.lacks(&absolute)) {
            return Err(ErrorCode::NoEntry.into());
        }
        at!(self, fd, path, follows(links), Intent::Look, |at, name| self
            .inner()
            .stat_at(at, PathFlags::empty(), name)
            .await)
    }

    /// A path identifies a file well enough, and needs no system call for each entry of a listing.
    async fn metadata_hash_at(&mut self, fd: Fd, links: PathFlags, path: String) -> FsResult<MetadataHashValue> {
        let absolute = self.absolute(&fd, &path)?;
        if follows(links) && !Judge(&self.monitor).is_on_the_way(&absolute) {
            return at!(self, fd, path, true, Intent::Look, |at, name| self
                .inner()
                .metadata_hash_at(at, PathFlags::empty(), name)
                .await);
        }
        let lower = std::hash::BuildHasher::hash_one(
            &std::hash::BuildHasherDefault::<std::hash::DefaultHasher>::new(),
            absolute,
        );
        Ok(MetadataHashValue { lower, upper: 0 })
    }

    async fn readlink_at(&mut self, fd: Fd, path: String) -> FsResult<String> {
        if self.is_on_the_way(&fd, &path)? {
            return Err(ErrorCode::Invalid.into());
        }
        at!(self, fd, path, false, Intent::Look, |at, name| self.inner().readlink_at(at, name).await)
    }

    async fn create_directory_at(&mut self, fd: Fd, path: String) -> FsResult<()> {
        let real = resolve(&self.absolute(&fd, &path)?, false)?;
        if self.is_on_the_way(&fd, &path)? || self.monitor.access.places.iter().any(|place| place.path == real) {
            return Err(ErrorCode::Exist.into());
        }
        at!(self, fd, path, false, Intent::Relink, |at, name| self.inner().create_directory_at(at, name).await)
    }

    async fn remove_directory_at(&mut self, fd: Fd, path: String) -> FsResult<()> {
        at!(self, fd, path, false, Intent::Relink, |at, name| self.inner().remove_directory_at(at, name).await)
    }

    async fn unlink_file_at(&mut self, fd: Fd, path: String) -> FsResult<()> {
        at!(self, fd, path, false, Intent::Relink, |at, name| self.inner().unlink_file_at(at, name).await)
    }

    async fn symlink_at(&mut self, fd: Fd, target: String, path: String) -> FsResult<()> {
        at!(self, fd, path, false, Intent::Relink, |at, name| self.inner().symlink_at(at, target, name).await)
    }

    async fn rename_at(&mut self, fd: Fd, path: String, to_fd: Fd, to_path: String) -> FsResult<()> {
        at!(self, fd, path, false, Intent::Relink, |at, name| {
            async {
                at!(self, to_fd, to_path, false, Intent::Relink, |to, new| self
                    .inner()
                    .rename_at(at, name, to, new)
                    .await)
            }
            .await
        })
    }

    /// A second name for a file is a way to change it, so the first must be writable too.
    async fn link_at(&mut self, fd: Fd, links: PathFlags, path: String, to_fd: Fd, to_path: String) -> FsResult<()> {
        at!(self, fd, path, follows(links), Intent::Write, |at, name| {
            let plain = PathFlags::empty();
            async {
                at!(self, to_fd, to_path, false, Intent::Relink, |to, new| self
                    .inner()
                    .link_at(at, plain, name, to, new)
                    .await)
            }
            .await
        })
    }

    async fn set_times_at(
        &mut self,
        fd: Fd,
        links: PathFlags,
        path: String,
        read: NewTimestamp,
        changed: NewTimestamp,
    ) -> FsResult<()> {
        at!(self, fd, path, follows(links), Intent::Write, |at, name| {
            self.inner().set_times_at(at, PathFlags::empty(), name, read, changed).await
        })
    }

    async fn set_times(&mut self, fd: Fd, read: NewTimestamp, changed: NewTimestamp) -> FsResult<()> {
        match self.folder(&fd) {
            Some(_) => self.set_times_at(fd, PathFlags::empty(), ".".into(), read, changed).await,
            None => self.inner().set_times(fd, read, changed).await,
        }
    }

    async fn stat(&mut self, fd: Fd) -> FsResult<DescriptorStat> {
        match self.folder(&fd) {
            Some(_) => self.stat_at(fd, PathFlags::empty(), ".".into()).await,
            None => self.inner().stat(fd).await,
        }
    }

    async fn metadata_hash(&mut self, fd: Fd) -> FsResult<MetadataHashValue> {
        match self.folder(&fd) {
            Some(_) => self.metadata_hash_at(fd, PathFlags::SYMLINK_FOLLOW, ".".into()).await,
            None => self.inner().metadata_hash(fd).await,
        }
    }

    async fn get_flags(&mut self, fd: Fd) -> FsResult<DescriptorFlags> {
        match self.folder(&fd) {
            Some(_) => Ok(DescriptorFlags::READ | DescriptorFlags::MUTATE_DIRECTORY),
            None => self.inner().get_flags(fd).await,
        }
    }

    async fn get_type(&mut self, fd: Fd) -> FsResult<DescriptorType> {
        Ok(if self.folder(&fd).is_some() { DescriptorType::Directory } else { DescriptorType::RegularFile })
    }

    async fn is_same_object(&mut self, a: Fd, b: Fd) -> wasmtime::Result<bool> {
        match (self.folder(&a), self.folder(&b)) {
            (None, None) => self.inner().is_same_object(a, b).await,
            (a, b) => Ok(a == b),
        }
    }

    async fn sync(&mut self, fd: Fd) -> FsResult<()> {
        match self.folder(&fd) {
            Some(path) => Ok(Judge(&self.monitor).open(path, true)?.0.sync_all()?),
            None => self.inner().sync(fd).await,
        }
    }

    async fn sync_data(&mut self, fd: Fd) -> FsResult<()> {
        self.sync(fd).await
    }

    /// Advice may be ignored.
    async fn advise(&mut self, _: Fd, _: u64, _: u64, _: Advice) -> FsResult<()> {
        Ok(())
    }

    async fn read(&mut self, fd: Fd, length: u64, offset: u64) -> FsResult<(Vec<u8>, bool)> {
        let fd = self.file(fd)?;
        self.inner().read(fd, length, offset).await
    }

    fn read_via_stream(&mut self, fd: Fd, offset: u64) -> FsResult<Resource<DynInputStream>> {
        let fd = self.file(fd)?;
        self.inner().read_via_stream(fd, offset)
    }

    async fn write(&mut self, fd: Fd, bytes: Vec<u8>, offset: u64) -> FsResult<u64> {
        self.writer(&fd, Some(offset))?.put(&bytes)?;
        Ok(bytes.len() as u64)
    }

    fn write_via_stream(&mut self, fd: Fd, offset: u64) -> FsResult<Resource<DynOutputStream>> {
        Ok(self.table.push::<DynOutputStream>(Box::new(self.writer(&fd, Some(offset))?))?)
    }

    fn append_via_stream(&mut self, fd: Fd) -> FsResult<Resource<DynOutputStream>> {
        Ok(self.table.push::<DynOutputStream>(Box::new(self.writer(&fd, None)?))?)
    }

    async fn set_size(&mut self, fd: Fd, size: u64) -> FsResult<()> {
        let writer = self.writer(&fd, None)?;
        writer.charge_up_to(size)?;
        Ok(writer.file.set_len(size)?)
    }

    fn drop(&mut self, fd: Fd) -> wasmtime::Result<()> {
        match self.folder(&fd) {
            Some(_) => Ok(self.table.delete::<Folder>(cast(&fd)).map(drop)?),
            None => HostDescriptor::drop(&mut self.inner(), fd),
        }
    }
}
