//! The methods of a `wasi:filesystem` descriptor.

use std::fs::{File, Metadata};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io;
use std::path::Path;
use std::sync::Arc;

use cap_fs_ext::FollowSymlinks;
use tidecell_policy::Touch;
use tidecell_policy::files::{Intent, leads_to_grant, refused};
use wasmtime::component::Resource;
use wasmtime_wasi::filesystem::{self as real, Descriptor};
use wasmtime_wasi::p2::bindings::filesystem::types::{
    Advice, DescriptorFlags, DescriptorStat, DescriptorType, DirectoryEntryStream, ErrorCode,
    HostDescriptor, MetadataHashValue, NewTimestamp, OpenFlags, PathFlags,
};
use wasmtime_wasi::p2::{DynInputStream, DynOutputStream, FsError, FsResult};
use wasmtime_wasi::{FsPerms, OpenMode};

use super::stdio::CHUNK_BYTES;
use super::wasi_files::{Fd, Folder, Listing, cast};
use crate::capability::files::{FileAccess, lock_database, open_options};
use crate::wasm::state::GuestState;

/// Every guest may read these, and write the first.
const HARMLESS_DEVICES: [&str; 4] = ["/dev/null", "/dev/random", "/dev/urandom", "/dev/zero"];

fn open_device(path: &Path, writes: bool) -> io::Result<(File, Metadata)> {
    if writes && path != HARMLESS_DEVICES[0] {
        return Err(refused());
    }
    let file = File::options().read(true).write(writes).open(path)?;
    let metadata = file.metadata()?;
    Ok((file, metadata))
}

/// Programs copy a file when they get this error, which wasmtime has no code for.
fn between_folders(error: io::Error) -> FsError {
    match error.kind() {
        io::ErrorKind::CrossesDevices => ErrorCode::CrossDevice.into(),
        _ => error.into(),
    }
}

fn follows(flags: PathFlags) -> bool {
    flags.contains(PathFlags::SYMLINK_FOLLOW)
}

async fn open_to_write(
    files: &Arc<FileAccess>,
    path: &Path,
    links: PathFlags,
    how: OpenFlags,
    also_reads: bool,
) -> io::Result<(File, Metadata)> {
    let exclusive = how.contains(OpenFlags::CREATE | OpenFlags::EXCLUSIVE);
    let mut options = open_options(FollowSymlinks::No);
    options
        .read(also_reads)
        .write(true)
        .truncate(how.contains(OpenFlags::TRUNCATE))
        .create(how.contains(OpenFlags::CREATE))
        .create_new(exclusive);
    let follow = follows(links) && !exclusive;
    let entry = files
        .asking(|files| files.locate(path, follow, Intent::Write))
        .await?;
    let touch = Touch::Write(entry.real.clone());
    let _turn = files.prepare(touch, None, &[&entry]).await?;
    files.refuse_special(path, entry.open(&options))
}

/// Has wasmtime carry out `$operation` on `$name` in the folder `$at`, once the policy allows it
/// for `$entry`.
macro_rules! at {
    (
        $state:ident, $fd:expr, $path:expr, $follow:expr, $intent:expr,
        |$at:ident, $name:ident, $entry:pat_param| $operation:expr
    ) => {{
        let (lent, $name, $entry) = $state.lend(&$fd, &$path, $follow, $intent).await?;
        let $at: Fd = cast(&lent);
        let result: FsResult<_> = async { $operation }.await;
        $state.table.delete(lent)?;
        result
    }};
}

impl HostDescriptor for GuestState {
    async fn open_at(
        &mut self,
        fd: Fd,
        links: PathFlags,
        path: String,
        how: OpenFlags,
        mode: DescriptorFlags,
    ) -> FsResult<Fd> {
        let path = self.absolute(&fd, &path)?;
        self.open_files.make_room().await?;
        let writes = mode.contains(DescriptorFlags::WRITE)
            || how.intersects(OpenFlags::CREATE | OpenFlags::TRUNCATE);
        let reads = mode.contains(DescriptorFlags::READ) || !writes;
        let (file, metadata) = if HARMLESS_DEVICES.map(Path::new).contains(&&*path) {
            open_device(&path, writes)?
        } else if writes {
            open_to_write(&self.files, &path, links, how, reads).await?
        } else {
            self.files
                .asking(|files| files.open(&path, follows(links)))
                .await?
        };
        if metadata.is_dir() {
            return Ok(cast(
                &self
                    .table
                    .push(Folder(self.monitor.policy.base.resolve(&path, true)?))?,
            ));
        }
        if how.contains(OpenFlags::DIRECTORY) {
            return Err(ErrorCode::NotDirectory.into());
        }
        let mut mode = OpenMode::empty();
        mode.set(OpenMode::READ, reads);
        mode.set(OpenMode::WRITE, writes);
        let permissions = if writes {
            FsPerms::ReadWrite
        } else {
            FsPerms::ReadOnly
        };
        let file = real::File::new(file, permissions, mode, true);
        self.open_files.watch(&file.file);
        if writes
            && !self.monitor.policy.is_builtin
            && self
                .monitor
                .policy
                .is_data(&self.monitor.policy.base.resolve(&path, true)?)
        {
            self.data_files.retain(|open| open.strong_count() > 0);
            self.data_files.push(Arc::downgrade(&file.file));
        }
        Ok(self.table.push(Descriptor::File(file))?)
    }

    async fn read_directory(&mut self, fd: Fd) -> FsResult<Resource<DirectoryEntryStream>> {
        self.open_files.make_room().await?;
        let folder = Arc::new(self.files.open(&self.absolute(&fd, ".")?, true)?.0);
        self.open_files.watch(&folder);
        let entries = cap_primitives::fs::read_base_dir(&folder)?;
        let listing = self.table.push(Listing(entries, folder))?;
        Ok(cast(&listing))
    }

    async fn stat_at(
        &mut self,
        fd: Fd,
        links: PathFlags,
        path: String,
    ) -> FsResult<DescriptorStat> {
        let absolute = self.absolute(&fd, &path)?;
        if leads_to_grant(&self.monitor, &absolute)
            && !self
                .monitor
                .granted_paths()
                .iter()
                .any(|granted| absolute.starts_with(&granted.path))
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
        // Tools probe every folder for files such as `.gitignore`, and judging a path takes a call
        // for each name in it.
        if self.files.is_missing(&absolute) {
            return Err(ErrorCode::NoEntry.into());
        }
        at!(
            self,
            fd,
            path,
            follows(links),
            Intent::Stat,
            |at, name, _| self.inner().stat_at(at, PathFlags::empty(), name).await
        )
    }

    /// A path identifies a file well enough, and needs no system call for each entry of a listing.
    async fn metadata_hash_at(
        &mut self,
        fd: Fd,
        links: PathFlags,
        path: String,
    ) -> FsResult<MetadataHashValue> {
        let absolute = self.absolute(&fd, &path)?;
        if follows(links) && !leads_to_grant(&self.monitor, &absolute) {
            return at!(self, fd, path, true, Intent::Stat, |at, name, _| self
                .inner()
                .metadata_hash_at(at, PathFlags::empty(), name)
                .await);
        }
        let lower = BuildHasherDefault::<DefaultHasher>::new().hash_one(absolute);
        Ok(MetadataHashValue { lower, upper: 0 })
    }

    async fn readlink_at(&mut self, fd: Fd, path: String) -> FsResult<String> {
        if self.leads_to_grant(&fd, &path)? {
            return Err(ErrorCode::Invalid.into());
        }
        at!(self, fd, path, false, Intent::Stat, |at, name, _| self
            .inner()
            .readlink_at(at, name)
            .await)
    }

    async fn create_directory_at(&mut self, fd: Fd, path: String) -> FsResult<()> {
        let real = self
            .monitor
            .policy
            .base
            .resolve(&self.absolute(&fd, &path)?, false)?;
        if self.leads_to_grant(&fd, &path)?
            || self
                .monitor
                .granted_paths()
                .iter()
                .any(|granted| granted.path == real)
        {
            return Err(ErrorCode::Exist.into());
        }
        self.open_files.make_room().await?;
        if let Some(lock) = lock_database(&self.files, &real)? {
            self.open_files.watch(lock.file());
            self.database_locks.insert(self.absolute(&fd, &path)?, lock);
            return Ok(());
        }
        at!(self, fd, path, false, Intent::Relink, |at, name, entry| {
            let touch = Touch::Create(entry.real.clone());
            let _turn = self.files.prepare(touch, None, &[&entry]).await?;
            self.inner().create_directory_at(at, name).await
        })
    }

    async fn remove_directory_at(&mut self, fd: Fd, path: String) -> FsResult<()> {
        let folder = self.absolute(&fd, &path)?;
        if self.database_locks.remove(&folder).is_some() {
            return Ok(());
        }
        at!(self, fd, path, false, Intent::Relink, |at, name, entry| {
            let touch = Touch::Remove(entry.real.clone());
            let _turn = self.files.prepare(touch, None, &[&entry]).await?;
            self.inner().remove_directory_at(at, name).await
        })
    }

    async fn unlink_file_at(&mut self, fd: Fd, path: String) -> FsResult<()> {
        at!(self, fd, path, false, Intent::Relink, |at, name, entry| {
            let touch = Touch::Remove(entry.real.clone());
            let _turn = self.files.prepare(touch, None, &[&entry]).await?;
            self.inner().unlink_file_at(at, name).await
        })
    }

    async fn symlink_at(&mut self, fd: Fd, target: String, path: String) -> FsResult<()> {
        at!(self, fd, path, false, Intent::Relink, |at, name, entry| {
            let touch = Touch::Create(entry.real.clone());
            let _turn = self
                .files
                .prepare(touch, Some(target.clone().into()), &[&entry])
                .await?;
            self.inner().symlink_at(at, target, name).await
        })
    }

    async fn rename_at(
        &mut self,
        fd: Fd,
        path: String,
        to_fd: Fd,
        to_path: String,
    ) -> FsResult<()> {
        at!(self, fd, path, false, Intent::Relink, |at, name, entry| {
            at!(
                self,
                to_fd,
                to_path,
                false,
                Intent::Relink,
                |to, new, new_entry| {
                    let touch = Touch::Move(entry.real.clone(), new_entry.real.clone());
                    let _turn = self
                        .files
                        .prepare(touch, None, &[&entry, &new_entry])
                        .await
                        .map_err(between_folders)?;
                    self.inner().rename_at(at, name, to, new).await
                }
            )
        })
    }

    /// A second name for a file is a way to change it, so the first must be writable too.
    async fn link_at(
        &mut self,
        fd: Fd,
        links: PathFlags,
        path: String,
        to_fd: Fd,
        to_path: String,
    ) -> FsResult<()> {
        at!(
            self,
            fd,
            path,
            follows(links),
            Intent::Write,
            |at, name, entry| {
                at!(
                    self,
                    to_fd,
                    to_path,
                    false,
                    Intent::Relink,
                    |to, new, new_entry| {
                        let touch = Touch::Link(entry.real.clone(), new_entry.real.clone());
                        let _turn = self
                            .files
                            .prepare(touch, None, &[&entry, &new_entry])
                            .await
                            .map_err(between_folders)?;
                        self.inner()
                            .link_at(at, PathFlags::empty(), name, to, new)
                            .await
                    }
                )
            }
        )
    }

    async fn set_times_at(
        &mut self,
        fd: Fd,
        links: PathFlags,
        path: String,
        read: NewTimestamp,
        changed: NewTimestamp,
    ) -> FsResult<()> {
        if self
            .database_locks
            .contains_key(&self.absolute(&fd, &path)?)
        {
            return Ok(());
        }
        at!(
            self,
            fd,
            path,
            follows(links),
            Intent::Write,
            |at, name, entry| {
                let touch = Touch::Retime(entry.real.clone());
                let _turn = self.files.prepare(touch, None, &[&entry]).await?;
                self.inner()
                    .set_times_at(at, PathFlags::empty(), name, read, changed)
                    .await
            }
        )
    }

    async fn set_times(
        &mut self,
        fd: Fd,
        read: NewTimestamp,
        changed: NewTimestamp,
    ) -> FsResult<()> {
        match self.folder(&fd) {
            Some(_) => {
                self.set_times_at(fd, PathFlags::empty(), ".".into(), read, changed)
                    .await
            }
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
            Some(_) => {
                self.metadata_hash_at(fd, PathFlags::SYMLINK_FOLLOW, ".".into())
                    .await
            }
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
        Ok(if self.folder(&fd).is_some() {
            DescriptorType::Directory
        } else {
            DescriptorType::RegularFile
        })
    }

    async fn is_same_object(&mut self, a: Fd, b: Fd) -> wasmtime::Result<bool> {
        match (self.folder(&a), self.folder(&b)) {
            (None, None) => self.inner().is_same_object(a, b).await,
            (a, b) => Ok(a == b),
        }
    }

    async fn sync(&mut self, fd: Fd) -> FsResult<()> {
        let file = match self.folder(&fd) {
            Some(path) => Arc::new(self.files.open(path, true)?.0),
            None => match self.table.get(&fd)? {
                Descriptor::File(open) => open.file.clone(),
                Descriptor::Dir(_) => return Err(ErrorCode::BadDescriptor.into()),
            },
        };
        Ok(self.files.in_background(move |_| file.sync_all()).await?)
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
        let mut writer = self.writer(&fd, Some(offset))?;
        let length = bytes.len();
        if length <= CHUNK_BYTES {
            writer.put(&bytes)?;
        } else {
            self.files
                .in_background(move |_| writer.put(&bytes))
                .await?;
        }
        Ok(length as u64)
    }

    fn write_via_stream(&mut self, fd: Fd, offset: u64) -> FsResult<Resource<DynOutputStream>> {
        Ok(self
            .table
            .push::<DynOutputStream>(Box::new(self.writer(&fd, Some(offset))?))?)
    }

    fn append_via_stream(&mut self, fd: Fd) -> FsResult<Resource<DynOutputStream>> {
        Ok(self
            .table
            .push::<DynOutputStream>(Box::new(self.writer(&fd, None)?))?)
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
