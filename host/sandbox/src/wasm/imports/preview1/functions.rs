//! The functions of `wasi_snapshot_preview1`.

use ring::rand::{SecureRandom, SystemRandom};
use wasmtime_wasi::I32Exit;
use wasmtime_wasi::cli::WasiCliView;
use wasmtime_wasi::p1::types::{
    Advice, CiovecArray, Clockid, Errno, Error, Event, Fd, Fdflags, Fdstat, Filestat, Filetype,
    Fstflags, IovecArray, Lookupflags, Oflags, Prestat, PrestatDir, Riflags, Rights, Roflags,
    Sdflags, Siflags, Signal, Subscription, Whence,
};
use wasmtime_wasi::p1::wasi_snapshot_preview1::WasiSnapshotPreview1;
use wasmtime_wasi::p2::bindings::cli::environment::Host as _;
use wasmtime_wasi::p2::bindings::filesystem::types::{
    Datetime, DescriptorFlags, DescriptorStat, HostDescriptor, NewTimestamp,
};
use wiggle::{GuestMemory as Memory, GuestPtr};

use super::descriptors::{Open, from_io};
use super::poll::now;
use crate::wasm::imports::stdio::CHUNK_BYTES;
use crate::wasm::imports::wasi_files::cast;
use crate::wasm::state::GuestState;

type Result<T = ()> = std::result::Result<T, Error>;
type Text = GuestPtr<str>;

const MAX_PATH_BYTES: u32 = 4096;
/// As `IOV_MAX` and `FD_SETSIZE` are on Linux.
const MAX_ITEMS: u32 = 1024;
const SECOND: u64 = 1_000_000_000;

fn path(memory: &Memory, text: Text) -> Result<String> {
    if text.len() > MAX_PATH_BYTES {
        return Err(Errno::Nametoolong.into());
    }
    Ok(memory.as_cow_str(text)?.into())
}

/// Only a shared memory cannot be lent, and no guest has one.
fn buffer<'a>(memory: &'a mut Memory, start: GuestPtr<u8>, length: u32) -> Result<&'a mut [u8]> {
    let lent = memory.as_slice_mut(start.as_array(length))?;
    Ok(lent.ok_or(Errno::Notsup)?)
}

/// Writes as much as fits, and gives its length.
fn fill(memory: &mut Memory, start: GuestPtr<u8>, room: u32, bytes: &[u8]) -> Result<u32> {
    let length = room.min(bytes.len().try_into()?);
    buffer(memory, start, length)?.copy_from_slice(&bytes[..length as usize]);
    Ok(length)
}

/// How many strings there are, and how many bytes they take in C.
fn sizes(strings: &[String]) -> Result<(u32, u32)> {
    let bytes: usize = strings.iter().map(|text| text.len() + 1).sum();
    Ok((strings.len().try_into()?, bytes.try_into()?))
}

fn write_strings(
    memory: &mut Memory,
    strings: &[String],
    mut pointers: GuestPtr<GuestPtr<u8>>,
    mut next: GuestPtr<u8>,
) -> Result {
    for text in strings {
        memory.write(pointers, next)?;
        pointers = pointers.add(1)?;
        next = next.add(fill(
            memory,
            next,
            u32::MAX,
            format!("{text}\0").as_bytes(),
        )?)?;
    }
    Ok(())
}

fn filestat(stat: DescriptorStat, inode: u64) -> Result<Filestat> {
    let time = |time: Option<Datetime>| time.map_or(Ok(0), u64::try_from);
    Ok(Filestat {
        dev: 1,
        ino: inode,
        filetype: stat.type_.try_into().map_err(Error::trap)?,
        nlink: stat.link_count,
        size: stat.size,
        atim: time(stat.data_access_timestamp)?,
        mtim: time(stat.data_modification_timestamp)?,
        ctim: time(stat.status_change_timestamp)?,
    })
}

/// The times of the last read and the last change.
fn new_times(read: u64, changed: u64, flags: Fstflags) -> (NewTimestamp, NewTimestamp) {
    let time = |nanoseconds: u64, given, now| {
        if flags.contains(now) {
            NewTimestamp::Now
        } else if flags.contains(given) {
            NewTimestamp::Timestamp(Datetime {
                seconds: nanoseconds / SECOND,
                nanoseconds: (nanoseconds % SECOND) as u32,
            })
        } else {
            NewTimestamp::NoChange
        }
    };
    (
        time(read, Fstflags::ATIM, Fstflags::ATIM_NOW),
        time(changed, Fstflags::MTIM, Fstflags::MTIM_NOW),
    )
}

impl GuestState {
    fn arguments(&mut self) -> Result<Vec<String>> {
        self.cli().get_arguments().map_err(Error::trap)
    }

    fn environment(&mut self) -> Result<Vec<String>> {
        let variables = self.cli().get_environment().map_err(Error::trap)?;
        let assignment = |(name, value)| format!("{name}={value}");
        Ok(variables.into_iter().map(assignment).collect())
    }

    fn preopened_path(&mut self, fd: Fd) -> Result<&str> {
        match self.descriptors.get(fd)? {
            Open::Folder {
                preopened_as: Some(path),
                ..
            } => Ok(path),
            _ => Err(Errno::Badf.into()),
        }
    }

    async fn read_vectors(
        &mut self,
        memory: &mut Memory<'_>,
        fd: Fd,
        vectors: IovecArray,
        offset: Option<u64>,
    ) -> Result<u32> {
        let mut total = 0_u32;
        for vector in vectors.iter().take(MAX_ITEMS as usize) {
            let vector = memory.read(vector?)?;
            for chunk in buffer(memory, vector.buf, vector.buf_len)?.chunks_mut(CHUNK_BYTES) {
                let at = offset.map(|offset| offset.saturating_add(total.into()));
                let length = self.read_into(fd, chunk, at)?;
                total = total.checked_add(length as u32).ok_or(Errno::Overflow)?;
                if length < chunk.len() {
                    return Ok(total);
                }
                if length == CHUNK_BYTES {
                    tokio::task::yield_now().await;
                }
            }
        }
        Ok(total)
    }

    async fn write_vectors(
        &mut self,
        memory: &mut Memory<'_>,
        fd: Fd,
        vectors: CiovecArray,
        offset: Option<u64>,
    ) -> Result<u32> {
        let mut total = 0_u32;
        for vector in vectors.iter().take(MAX_ITEMS as usize) {
            let vector = memory.read(vector?)?;
            if vector.buf_len == 0 {
                continue;
            }
            let at = offset.map(|offset| offset.saturating_add(total.into()));
            let bytes = buffer(memory, vector.buf, vector.buf_len)?;
            self.write_from(fd, bytes, at).await?;
            total = total.checked_add(vector.buf_len).ok_or(Errno::Overflow)?;
        }
        Ok(total)
    }
}

impl WasiSnapshotPreview1 for GuestState {
    /// Each function bounds its own work.
    fn set_hostcall_fuel(&mut self, _: usize) {}

    fn args_get(
        &mut self,
        memory: &mut Memory,
        pointers: GuestPtr<GuestPtr<u8>>,
        bytes: GuestPtr<u8>,
    ) -> Result {
        write_strings(memory, &self.arguments()?, pointers, bytes)
    }

    fn args_sizes_get(&mut self, _: &mut Memory) -> Result<(u32, u32)> {
        sizes(&self.arguments()?)
    }

    fn environ_get(
        &mut self,
        memory: &mut Memory,
        pointers: GuestPtr<GuestPtr<u8>>,
        bytes: GuestPtr<u8>,
    ) -> Result {
        write_strings(memory, &self.environment()?, pointers, bytes)
    }

    fn environ_sizes_get(&mut self, _: &mut Memory) -> Result<(u32, u32)> {
        sizes(&self.environment()?)
    }

    fn clock_res_get(&mut self, _: &mut Memory, _: Clockid) -> Result<u64> {
        Ok(1)
    }

    fn clock_time_get(&mut self, _: &mut Memory, clock: Clockid, _: u64) -> Result<u64> {
        Ok(now(clock))
    }

    /// Advice may be ignored.
    async fn fd_advise(&mut self, _: &mut Memory<'_>, fd: Fd, _: u64, _: u64, _: Advice) -> Result {
        self.descriptors.handle(fd).map(drop)
    }

    fn fd_allocate(&mut self, _: &mut Memory, _: Fd, _: u64, _: u64) -> Result {
        Err(Errno::Notsup.into())
    }

    async fn fd_close(&mut self, _: &mut Memory<'_>, fd: Fd) -> Result {
        self.close(fd)
    }

    async fn fd_datasync(&mut self, memory: &mut Memory<'_>, fd: Fd) -> Result {
        self.fd_sync(memory, fd).await
    }

    async fn fd_sync(&mut self, _: &mut Memory<'_>, fd: Fd) -> Result {
        let handle = self.descriptors.handle(fd)?;
        Ok(self.sync(handle).await?)
    }

    /// Rights decide nothing here. Libraries read them to learn how a file was opened.
    async fn fd_fdstat_get(&mut self, _: &mut Memory<'_>, fd: Fd) -> Result<Fdstat> {
        let mut fs_flags = Fdflags::empty();
        let (fs_filetype, fs_rights_base) = match *self.descriptors.get(fd)? {
            Open::Stdin => (Filetype::Unknown, Rights::FD_READ),
            Open::Stdout | Open::Stderr => (Filetype::Unknown, Rights::FD_WRITE),
            Open::Folder { .. } => (Filetype::Directory, Rights::all() - Rights::FD_SEEK),
            Open::File { appends, .. } => {
                let handle = self.descriptors.handle(fd)?;
                let mode = self.get_flags(handle).await?;
                let mut rights = Rights::all();
                rights.set(Rights::FD_WRITE, mode.contains(DescriptorFlags::WRITE));
                rights.set(
                    Rights::FD_READ | Rights::FD_READDIR,
                    mode.contains(DescriptorFlags::READ),
                );
                fs_flags.set(Fdflags::APPEND, appends);
                (Filetype::RegularFile, rights)
            }
        };
        Ok(Fdstat {
            fs_filetype,
            fs_flags,
            fs_rights_base,
            fs_rights_inheriting: Rights::all(),
        })
    }

    /// Nothing blocks, so only appending makes a difference.
    fn fd_fdstat_set_flags(&mut self, _: &mut Memory, fd: Fd, flags: Fdflags) -> Result {
        if let Open::File { appends, .. } = self.descriptors.get(fd)? {
            *appends = flags.contains(Fdflags::APPEND);
        }
        Ok(())
    }

    fn fd_fdstat_set_rights(&mut self, _: &mut Memory, _: Fd, _: Rights, _: Rights) -> Result {
        Err(Errno::Notsup.into())
    }

    async fn fd_filestat_get(&mut self, _: &mut Memory<'_>, fd: Fd) -> Result<Filestat> {
        if let Open::Stdin | Open::Stdout | Open::Stderr = self.descriptors.get(fd)? {
            return Ok(Filestat {
                dev: 0,
                ino: 0,
                filetype: Filetype::Unknown,
                nlink: 0,
                size: 0,
                atim: 0,
                mtim: 0,
                ctim: 0,
            });
        }
        let handle = self.descriptors.handle(fd)?;
        let stat = self.stat(cast(&handle)).await?;
        filestat(stat, self.metadata_hash(handle).await?.lower)
    }

    async fn fd_filestat_set_size(&mut self, _: &mut Memory<'_>, fd: Fd, size: u64) -> Result {
        let handle = self.descriptors.handle(fd)?;
        Ok(self.set_size(handle, size).await?)
    }

    async fn fd_filestat_set_times(
        &mut self,
        _: &mut Memory<'_>,
        fd: Fd,
        read: u64,
        changed: u64,
        flags: Fstflags,
    ) -> Result {
        let handle = self.descriptors.handle(fd)?;
        let (read, changed) = new_times(read, changed, flags);
        Ok(self.set_times(handle, read, changed).await?)
    }

    async fn fd_read(&mut self, memory: &mut Memory<'_>, fd: Fd, into: IovecArray) -> Result<u32> {
        self.read_vectors(memory, fd, into, None).await
    }

    async fn fd_pread(
        &mut self,
        memory: &mut Memory<'_>,
        fd: Fd,
        into: IovecArray,
        offset: u64,
    ) -> Result<u32> {
        self.read_vectors(memory, fd, into, Some(offset)).await
    }

    async fn fd_write(
        &mut self,
        memory: &mut Memory<'_>,
        fd: Fd,
        from: CiovecArray,
    ) -> Result<u32> {
        self.write_vectors(memory, fd, from, None).await
    }

    async fn fd_pwrite(
        &mut self,
        memory: &mut Memory<'_>,
        fd: Fd,
        from: CiovecArray,
        offset: u64,
    ) -> Result<u32> {
        self.write_vectors(memory, fd, from, Some(offset)).await
    }

    fn fd_prestat_get(&mut self, _: &mut Memory, fd: Fd) -> Result<Prestat> {
        let pr_name_len = self.preopened_path(fd)?.len().try_into()?;
        Ok(Prestat::Dir(PrestatDir { pr_name_len }))
    }

    fn fd_prestat_dir_name(
        &mut self,
        memory: &mut Memory,
        fd: Fd,
        into: GuestPtr<u8>,
        room: u32,
    ) -> Result {
        let path = self.preopened_path(fd)?;
        if path.len() > room as usize {
            return Err(Errno::Nametoolong.into());
        }
        fill(memory, into, room, path.as_bytes()).map(drop)
    }

    async fn fd_renumber(&mut self, _: &mut Memory<'_>, from: Fd, to: Fd) -> Result {
        self.descriptors.get(from)?;
        if from != to {
            self.close(to)?;
            let open = self.descriptors.remove(from)?;
            self.descriptors.put(to, open);
        }
        Ok(())
    }

    async fn fd_seek(
        &mut self,
        _: &mut Memory<'_>,
        fd: Fd,
        offset: i64,
        whence: Whence,
    ) -> Result<u64> {
        let current = *self.descriptors.position(fd)?;
        let start = match whence {
            Whence::Set => 0,
            Whence::Cur => current,
            Whence::End => self.open_file(fd)?.metadata().map_err(from_io)?.len(),
        };
        let position = start.checked_add_signed(offset);
        let position = position.filter(|position| i64::try_from(*position).is_ok());
        let position = position.ok_or(Errno::Inval)?;
        *self.descriptors.position(fd)? = position;
        Ok(position)
    }

    fn fd_tell(&mut self, _: &mut Memory, fd: Fd) -> Result<u64> {
        self.descriptors.position(fd).copied()
    }

    /// A full buffer, with its last entry cut, tells the guest that there is more.
    async fn fd_readdir(
        &mut self,
        memory: &mut Memory<'_>,
        fd: Fd,
        into: GuestPtr<u8>,
        room: u32,
        first: u64,
    ) -> Result<u32> {
        let mut bytes = Vec::new();
        let mut next = first;
        for listed in self.listing(fd, first).await? {
            if bytes.len() >= room as usize {
                break;
            }
            next += 1;
            bytes.extend(next.to_le_bytes());
            bytes.extend(listed.inode.to_le_bytes());
            bytes.extend((listed.name.len() as u32).to_le_bytes());
            bytes.extend((listed.kind as u32).to_le_bytes());
            bytes.extend(listed.name.as_bytes());
        }
        fill(memory, into, room, &bytes)
    }

    async fn path_create_directory(
        &mut self,
        memory: &mut Memory<'_>,
        at: Fd,
        name: Text,
    ) -> Result {
        let at = self.descriptors.handle(at)?;
        Ok(self.create_directory_at(at, path(memory, name)?).await?)
    }

    async fn path_filestat_get(
        &mut self,
        memory: &mut Memory<'_>,
        at: Fd,
        links: Lookupflags,
        name: Text,
    ) -> Result<Filestat> {
        let at = self.descriptors.handle(at)?;
        let name = path(memory, name)?;
        let stat = self.stat_at(cast(&at), links.into(), name.clone()).await?;
        let hash = self.metadata_hash_at(at, links.into(), name).await?;
        filestat(stat, hash.lower)
    }

    async fn path_filestat_set_times(
        &mut self,
        memory: &mut Memory<'_>,
        at: Fd,
        links: Lookupflags,
        name: Text,
        read: u64,
        changed: u64,
        flags: Fstflags,
    ) -> Result {
        let at = self.descriptors.handle(at)?;
        let name = path(memory, name)?;
        let (read, changed) = new_times(read, changed, flags);
        Ok(self
            .set_times_at(at, links.into(), name, read, changed)
            .await?)
    }

    async fn path_link(
        &mut self,
        memory: &mut Memory<'_>,
        at: Fd,
        links: Lookupflags,
        name: Text,
        new_at: Fd,
        new_name: Text,
    ) -> Result {
        let at = self.descriptors.handle(at)?;
        let new_at = self.descriptors.handle(new_at)?;
        let name = path(memory, name)?;
        let new_name = path(memory, new_name)?;
        Ok(self
            .link_at(at, links.into(), name, new_at, new_name)
            .await?)
    }

    async fn path_open(
        &mut self,
        memory: &mut Memory<'_>,
        at: Fd,
        links: Lookupflags,
        name: Text,
        how: Oflags,
        rights: Rights,
        _: Rights,
        flags: Fdflags,
    ) -> Result<Fd> {
        let at = self.descriptors.handle(at)?;
        let name = path(memory, name)?;
        let mut mode = DescriptorFlags::empty();
        if rights.contains(Rights::FD_READ) {
            mode |= DescriptorFlags::READ;
        }
        if rights.contains(Rights::FD_WRITE) && !how.contains(Oflags::DIRECTORY) {
            mode |= DescriptorFlags::WRITE;
        }
        let opened = self
            .open_at(at, links.into(), name, how.into(), mode)
            .await?;
        let handle = opened.rep();
        let open = match self.folder(&opened) {
            Some(_) => Open::Folder {
                handle,
                preopened_as: None,
            },
            None => Open::File {
                handle,
                position: 0,
                appends: flags.contains(Fdflags::APPEND),
            },
        };
        Ok(self.descriptors.add(open))
    }

    async fn path_readlink(
        &mut self,
        memory: &mut Memory<'_>,
        at: Fd,
        name: Text,
        into: GuestPtr<u8>,
        room: u32,
    ) -> Result<u32> {
        let at = self.descriptors.handle(at)?;
        let target = self.readlink_at(at, path(memory, name)?).await?;
        fill(memory, into, room, target.as_bytes())
    }

    async fn path_remove_directory(
        &mut self,
        memory: &mut Memory<'_>,
        at: Fd,
        name: Text,
    ) -> Result {
        let at = self.descriptors.handle(at)?;
        Ok(self.remove_directory_at(at, path(memory, name)?).await?)
    }

    async fn path_rename(
        &mut self,
        memory: &mut Memory<'_>,
        at: Fd,
        name: Text,
        new_at: Fd,
        new_name: Text,
    ) -> Result {
        let at = self.descriptors.handle(at)?;
        let new_at = self.descriptors.handle(new_at)?;
        let name = path(memory, name)?;
        let new_name = path(memory, new_name)?;
        Ok(self.rename_at(at, name, new_at, new_name).await?)
    }

    async fn path_symlink(
        &mut self,
        memory: &mut Memory<'_>,
        target: Text,
        at: Fd,
        name: Text,
    ) -> Result {
        let at = self.descriptors.handle(at)?;
        let target = path(memory, target)?;
        Ok(self.symlink_at(at, target, path(memory, name)?).await?)
    }

    async fn path_unlink_file(&mut self, memory: &mut Memory<'_>, at: Fd, name: Text) -> Result {
        let at = self.descriptors.handle(at)?;
        Ok(self.unlink_file_at(at, path(memory, name)?).await?)
    }

    async fn poll_oneoff(
        &mut self,
        memory: &mut Memory<'_>,
        subscriptions: GuestPtr<Subscription>,
        events: GuestPtr<Event>,
        count: u32,
    ) -> Result<u32> {
        if count > MAX_ITEMS {
            return Err(Errno::Inval.into());
        }
        let mut wanted = Vec::new();
        for subscription in subscriptions.as_array(count).iter() {
            wanted.push(memory.read(subscription?)?);
        }
        let mut written = 0;
        for event in self.poll(&wanted).await? {
            memory.write(events.add(written)?, event)?;
            written += 1;
        }
        Ok(written)
    }

    fn proc_exit(&mut self, _: &mut Memory, status: u32) -> wasmtime::Error {
        I32Exit(status.cast_signed()).into()
    }

    fn proc_raise(&mut self, _: &mut Memory, _: Signal) -> Result {
        Err(Errno::Notsup.into())
    }

    fn sched_yield(&mut self, _: &mut Memory) -> Result {
        Ok(())
    }

    /// More than a component can ask for would hold up the thread.
    fn random_get(&mut self, memory: &mut Memory, into: GuestPtr<u8>, length: u32) -> Result {
        if length as usize > CHUNK_BYTES {
            return Err(Errno::Inval.into());
        }
        let filled = SystemRandom::new().fill(buffer(memory, into, length)?);
        Ok(filled.map_err(|_| Errno::Io)?)
    }

    fn sock_accept(&mut self, _: &mut Memory, _: Fd, _: Fdflags) -> Result<Fd> {
        Err(Errno::Notsock.into())
    }

    fn sock_recv(
        &mut self,
        _: &mut Memory,
        _: Fd,
        _: IovecArray,
        _: Riflags,
    ) -> Result<(u32, Roflags)> {
        Err(Errno::Notsock.into())
    }

    fn sock_send(&mut self, _: &mut Memory, _: Fd, _: CiovecArray, _: Siflags) -> Result<u32> {
        Err(Errno::Notsock.into())
    }

    fn sock_shutdown(&mut self, _: &mut Memory, _: Fd, _: Sdflags) -> Result {
        Err(Errno::Notsock.into())
    }
}
