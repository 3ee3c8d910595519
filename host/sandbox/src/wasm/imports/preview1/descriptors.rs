//! A module's numbered descriptors, and what is read and written through them.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::{Buf, Bytes};
use wasmtime::component::Resource;
use wasmtime_wasi::filesystem::Descriptor;
use wasmtime_wasi::p1::types::{Errno, Error, Fd as Number, Filetype};
use wasmtime_wasi::p2::bindings::filesystem::preopens;
use wasmtime_wasi::p2::bindings::filesystem::types::{
    ErrorCode, HostDescriptor, HostDirectoryEntryStream, PathFlags,
};

use crate::wasm::imports::stdio::CHUNK_BYTES;
use crate::wasm::imports::wasi_files::{Fd, cast};
use crate::wasm::state::GuestState;

/// The host holds them, until the guest closes their folders.
const MAX_LISTED_NAMES: usize = 1_000_000;

#[derive(Default)]
pub(crate) struct Descriptors {
    open: BTreeMap<u32, Open>,
    pub stdin: Bytes,
    /// The folders that are being listed, as the guest reads each in several steps.
    listings: BTreeMap<u32, Vec<ListedName>>,
}

/// A `handle` is in the table of resources.
pub(super) enum Open {
    Stdin,
    Stdout,
    Stderr,
    Folder {
        handle: u32,
        preopened_as: Option<String>,
    },
    File {
        handle: u32,
        position: u64,
        appends: bool,
    },
}

pub(super) struct ListedName {
    pub name: String,
    pub kind: Filetype,
    pub inode: u64,
}

pub(super) fn from_io(error: io::Error) -> Error {
    ErrorCode::from(error).into()
}

impl Descriptors {
    pub(super) fn get(&mut self, number: Number) -> Result<&mut Open, Error> {
        Ok(self.open.get_mut(&number.into()).ok_or(Errno::Badf)?)
    }

    /// Gives it the lowest number that is free.
    pub(super) fn add(&mut self, open: Open) -> Number {
        let free = (0..).find(|number| !self.open.contains_key(number));
        let number = free.unwrap_or_default();
        self.open.insert(number, open);
        number.into()
    }

    pub(super) fn remove(&mut self, number: Number) -> Result<Open, Error> {
        self.listings.remove(&number.into());
        Ok(self.open.remove(&number.into()).ok_or(Errno::Badf)?)
    }

    pub(super) fn put(&mut self, number: Number, open: Open) {
        self.open.insert(number.into(), open);
    }

    /// Of a file or a folder.
    pub(super) fn handle(&mut self, number: Number) -> Result<Fd, Error> {
        match self.get(number)? {
            Open::Folder { handle, .. } | Open::File { handle, .. } => {
                Ok(Resource::new_borrow(*handle))
            }
            _ => Err(Errno::Badf.into()),
        }
    }

    pub(super) fn position(&mut self, number: Number) -> Result<&mut u64, Error> {
        match self.get(number)? {
            Open::File { position, .. } => Ok(position),
            Open::Folder { .. } => Err(Errno::Badf.into()),
            _ => Err(Errno::Spipe.into()),
        }
    }
}

impl GuestState {
    /// Gives a module its standard streams and its folders.
    pub(crate) fn open_descriptors(&mut self, stdin: Bytes) -> wasmtime::Result<()> {
        self.descriptors.stdin = stdin;
        for stream in [Open::Stdin, Open::Stdout, Open::Stderr] {
            self.descriptors.add(stream);
        }
        for (folder, path) in preopens::Host::get_directories(self)? {
            self.descriptors.add(Open::Folder {
                handle: folder.rep(),
                preopened_as: Some(path),
            });
        }
        Ok(())
    }

    pub(super) fn close(&mut self, number: Number) -> Result<(), Error> {
        if let Open::Folder { handle, .. } | Open::File { handle, .. } =
            self.descriptors.remove(number)?
        {
            HostDescriptor::drop(self, Resource::new_own(handle)).map_err(Error::trap)?;
        }
        Ok(())
    }

    pub(super) fn open_file(&mut self, number: Number) -> Result<Arc<File>, Error> {
        let handle = self.descriptors.handle(number)?;
        match self.table.get(&self.file(handle)?)? {
            Descriptor::File(open) => Ok(open.file.clone()),
            Descriptor::Dir(_) => Err(Errno::Isdir.into()),
        }
    }

    /// Reads at `offset`, or else at the descriptor's own position.
    pub(super) fn read_into(
        &mut self,
        number: Number,
        buffer: &mut [u8],
        offset: Option<u64>,
    ) -> Result<usize, Error> {
        if let (Open::Stdin, None) = (self.descriptors.get(number)?, offset) {
            let stdin = &mut self.descriptors.stdin;
            let length = buffer.len().min(stdin.len());
            stdin.copy_to_slice(&mut buffer[..length]);
            return Ok(length);
        }
        let file = self.open_file(number)?;
        let position = self.descriptors.position(number)?;
        let length = file
            .read_at(buffer, offset.unwrap_or(*position))
            .map_err(from_io)?;
        if offset.is_none() {
            *position += length as u64;
        }
        Ok(length)
    }

    /// Writes at `offset`, or else at the descriptor's own position.
    pub(super) async fn write_from(
        &mut self,
        number: Number,
        bytes: &[u8],
        offset: Option<u64>,
    ) -> Result<(), Error> {
        let stream = match (self.descriptors.get(number)?, offset) {
            (Open::Stdout, None) => &self.stdout,
            (Open::Stderr, None) => &self.stderr,
            (Open::File { .. }, _) => return self.write_file(number, bytes, offset).await,
            _ => return Err(Errno::Badf.into()),
        };
        for chunk in bytes.chunks(CHUNK_BYTES) {
            stream
                .take(chunk)
                .map_err(|stopped| Error::trap(stopped.into()))?;
        }
        Ok(())
    }

    async fn write_file(
        &mut self,
        number: Number,
        bytes: &[u8],
        offset: Option<u64>,
    ) -> Result<(), Error> {
        let start = match self.descriptors.get(number)? {
            Open::File { appends: true, .. } => None,
            Open::File { position, .. } => Some(offset.unwrap_or(*position)),
            _ => return Err(Errno::Badf.into()),
        };
        let handle = self.descriptors.handle(number)?;
        let mut writer = self.writer(&handle, start)?;
        for chunk in bytes.chunks(CHUNK_BYTES) {
            writer.put(chunk).map_err(from_io)?;
            if chunk.len() == CHUNK_BYTES {
                tokio::task::yield_now().await;
            }
        }
        if offset.is_none() {
            *self.descriptors.position(number)? = match writer.offset {
                Some(end) => end,
                None => writer.file.metadata().map_err(from_io)?.len(),
            };
        }
        Ok(())
    }

    /// A folder's names from the one at `first` on. A listing from the start is read anew.
    pub(super) async fn listing(
        &mut self,
        number: Number,
        first: u64,
    ) -> Result<&[ListedName], Error> {
        let key = u32::from(number);
        if first == 0 || !self.descriptors.listings.contains_key(&key) {
            let held: usize = self.descriptors.listings.values().map(Vec::len).sum();
            if held > MAX_LISTED_NAMES {
                return Err(Errno::Nomem.into());
            }
            let names = self.list(number).await?;
            self.descriptors.listings.insert(key, names);
        }
        let names = self.descriptors.listings.entry(key).or_default();
        Ok(names.get(first.try_into()?..).unwrap_or_default())
    }

    async fn list(&mut self, number: Number) -> Result<Vec<ListedName>, Error> {
        let folder = self.descriptors.handle(number)?;
        let mut found = vec![
            (".".to_owned(), Filetype::Directory),
            ("..".to_owned(), Filetype::Directory),
        ];
        let stream = self.read_directory(cast(&folder)).await?;
        while let Some(entry) = self.read_directory_entry(cast(&stream)).await? {
            found.push((entry.name, entry.type_.try_into().map_err(Error::trap)?));
        }
        HostDirectoryEntryStream::drop(self, stream).map_err(Error::trap)?;

        let mut names = Vec::new();
        for (name, kind) in found {
            let hash = self.metadata_hash_at(cast(&folder), PathFlags::empty(), name.clone());
            let inode = hash.await?.lower;
            names.push(ListedName { name, kind, inode });
        }
        Ok(names)
    }
}
