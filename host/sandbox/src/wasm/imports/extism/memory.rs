//! The blocks through which an Extism plugin and its host pass all data.

use wasmtime::{Result, format_err};

/// What a block counts at least, or empty ones would be free.
pub(super) const BLOCK_OVERHEAD: u64 = 64;

/// An address has its block's number in the upper half, from 1, and an offset in the lower.
#[derive(Default)]
pub(super) struct Blocks {
    blocks: Vec<Vec<u8>>,
    /// The size of those that are not freed.
    pub bytes: u64,
}

fn split(address: u64) -> (usize, usize) {
    let number = (address >> 32) as usize;
    (number.wrapping_sub(1), address as u32 as usize)
}

impl Blocks {
    /// Gives its address. Nothing has the address 0.
    pub fn add(&mut self, block: Vec<u8>) -> u64 {
        if block.is_empty() {
            return 0;
        }
        self.bytes += block.len() as u64 + BLOCK_OVERHEAD;
        self.blocks.push(block);
        (self.blocks.len() as u64) << 32
    }

    pub fn free(&mut self, address: u64) {
        if let Some(block) = self.blocks.get_mut(split(address).0) {
            self.bytes -= std::mem::take(block).len() as u64;
        }
    }

    /// From an address to the end of its block. It is empty for any other number.
    pub fn get(&self, address: u64) -> &[u8] {
        let (index, offset) = split(address);
        let block = self.blocks.get(index);
        block
            .and_then(|block| block.get(offset..))
            .unwrap_or_default()
    }

    /// A last word may reach past the block's end, and has zeros there.
    pub fn load<const N: usize>(&self, address: u64) -> [u8; N] {
        let rest = self.get(address);
        let mut bytes = [0; N];
        let length = rest.len().min(N);
        bytes[..length].copy_from_slice(&rest[..length]);
        bytes
    }

    pub fn store(&mut self, address: u64, bytes: &[u8]) -> Result<()> {
        let (index, offset) = split(address);
        let block = self.blocks.get_mut(index);
        let place = block.and_then(|block| block.get_mut(offset..offset + bytes.len()));
        let place = place.ok_or_else(|| format_err!("it wrote outside the blocks that it has"))?;
        place.copy_from_slice(bytes);
        Ok(())
    }
}
