//! One file of a reftable, in the format of git's `Documentation/technical/reftable`.

use std::collections::BTreeMap;
use std::io::{Read, Write};

use anyhow::{Result, ensure};
use flate2::bufread::ZlibDecoder;
use flate2::write::ZlibEncoder;

use super::cursor::Cursor;

pub(super) const DELETED: u8 = 0;
/// A ref with one object's id, or an entry of a log.
pub(super) const PLAIN: u8 = 1;
const PEELED: u8 = 2;
pub(super) const SYMBOLIC: u8 = 3;

const REFS: u8 = b'r';
const LOGS: u8 = b'g';
/// Five positions and a checksum follow the header's copy.
const FOOTER_TAIL: usize = 44;
const MAX_BLOCK_BYTES: usize = 1 << 24;

/// By key: the value's type, and its bytes.
pub(super) type Records = BTreeMap<Vec<u8>, (u8, Vec<u8>)>;

#[derive(Clone, Default)]
pub(super) struct Table {
    /// Only the second version of the format names it.
    pub hash: Option<[u8; 4]>,
    pub last_update: u64,
    pub refs: Records,
    pub logs: Records,
}

pub(super) fn varint(mut value: usize) -> Vec<u8> {
    let mut bytes = vec![value as u8 & 0x7f];
    while value >= 0x80 {
        value = (value >> 7) - 1;
        bytes.insert(0, value as u8 | 0x80);
    }
    bytes
}

pub(super) fn text(bytes: &[u8]) -> Vec<u8> {
    [&varint(bytes.len()), bytes].concat()
}

pub(super) fn target_of(symbolic: &[u8]) -> Option<&[u8]> {
    Cursor(symbolic).text()
}

impl Table {
    pub fn id_bytes(&self) -> usize {
        if self.hash == Some(*b"s256") { 32 } else { 20 }
    }

    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let mut header = Cursor(bytes.strip_prefix(b"REFT")?);
        let version = header.number(1)?;
        // The size of a block, and the first update.
        header.take(11)?;
        let mut table = Self {
            last_update: header.number(8)?,
            ..Self::default()
        };
        match version {
            1 => {}
            2 => table.hash = Some(header.take(4)?.try_into().ok()?),
            _ => return None,
        }
        let header_length = bytes.len() - header.0.len();
        let (body, footer) =
            bytes.split_at_checked(bytes.len().checked_sub(header_length + FOOTER_TAIL)?)?;
        let (covered, checksum) = footer.split_last_chunk()?;
        if crc(covered) != *checksum {
            return None;
        }

        // The first block counts the file's header as its own.
        let mut rest = Cursor(body.get(header_length..)?);
        let mut counted = header_length + 4;
        while let Some(&kind) = rest.0.split_off_first() {
            let is_padding = kind == 0;
            if is_padding {
                continue;
            }
            let length = usize::try_from(rest.number(3)?)
                .ok()?
                .checked_sub(counted)?;
            counted = 4;
            match kind {
                REFS => table.read_block(REFS, rest.take(length)?)?,
                LOGS => {
                    let mut block = Vec::new();
                    ZlibDecoder::new(&mut rest.0)
                        .take(length as u64 + 1)
                        .read_to_end(&mut block)
                        .ok()?;
                    table.read_block(LOGS, &block)?;
                }
                _ => {
                    rest.take(length)?;
                }
            }
        }
        Some(table)
    }

    fn read_block(&mut self, block_kind: u8, block: &[u8]) -> Option<()> {
        let (block, restarts) = block.split_last_chunk()?;
        let end = block
            .len()
            .checked_sub(3 * usize::from(u16::from_be_bytes(*restarts)))?;
        let mut rest = Cursor(&block[..end]);
        let mut key = Vec::new();
        while !rest.0.is_empty() {
            key.truncate(rest.varint()?);
            let length_and_type = rest.varint()?;
            key.extend(rest.take(length_and_type >> 3)?);
            if block_kind == REFS {
                // The update that made it.
                rest.varint()?;
            }
            let kind = length_and_type as u8 & 7;
            let start = rest.0;
            self.skip_value(block_kind, kind, &mut rest)?;
            let records = if block_kind == REFS {
                &mut self.refs
            } else {
                &mut self.logs
            };
            records.insert(
                key.clone(),
                (kind, start[..start.len() - rest.0.len()].into()),
            );
        }
        Some(())
    }

    fn skip_value(&self, block_kind: u8, kind: u8, rest: &mut Cursor) -> Option<()> {
        match (block_kind, kind) {
            (_, DELETED) => {}
            (REFS, PLAIN | PEELED) => {
                rest.take(self.id_bytes() * usize::from(kind))?;
            }
            (REFS, SYMBOLIC) => {
                rest.text()?;
            }
            // Two ids, a name, an address, a time with its zone, and a message.
            (LOGS, PLAIN) => {
                rest.take(self.id_bytes() * 2)?;
                rest.text()?;
                rest.text()?;
                rest.varint()?;
                rest.take(2)?;
                rest.text()?;
            }
            _ => return None,
        }
        Some(())
    }

    /// As a table of one update, with one block of each kind.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let version = if self.hash.is_some() { 2 } else { 1 };
        let update = self.last_update.to_be_bytes();
        let hash = self.hash.as_ref().map_or(&[][..], |hash| hash);
        let header = [&b"REFT"[..], &[version, 0, 0, 0], &update, &update, hash].concat();
        let mut file = header.clone();
        let mut counted = header.len() + 4;
        let mut log_position = 0;
        for (block_kind, records) in [(REFS, &self.refs), (LOGS, &self.logs)] {
            if records.is_empty() {
                continue;
            }
            let mut block = Vec::new();
            for (key, (kind, value)) in records {
                let update: &[u8] = if block_kind == REFS { &[0] } else { &[] };
                block.extend(
                    [
                        &[0][..],
                        &varint(key.len() << 3 | usize::from(*kind)),
                        key,
                        update,
                        value,
                    ]
                    .concat(),
                );
            }
            // The only place at which a search can start.
            block.extend([&three_bytes(counted)[..], &1_u16.to_be_bytes()].concat());
            ensure!(
                counted + block.len() < MAX_BLOCK_BYTES,
                "too many refs have changed for one reftable"
            );
            if block_kind == LOGS && counted == 4 {
                log_position = file.len() as u64;
            }
            file.push(block_kind);
            file.extend(three_bytes(counted + block.len()));
            if block_kind == LOGS {
                let mut encoder = ZlibEncoder::new(Vec::new(), flate2::Compression::default());
                encoder.write_all(&block)?;
                block = encoder.finish()?;
            }
            file.extend(block);
            counted = 4;
        }
        let footer = [&header[..], &[0; 24], &log_position.to_be_bytes(), &[0; 8]].concat();
        Ok([&file[..], &footer, &crc(&footer)].concat())
    }
}

fn three_bytes(number: usize) -> [u8; 3] {
    let [_, bytes @ ..] = (number as u32).to_be_bytes();
    bytes
}

fn crc(bytes: &[u8]) -> [u8; 4] {
    let mut crc = flate2::Crc::new();
    crc.update(bytes);
    crc.sum().to_be_bytes()
}
