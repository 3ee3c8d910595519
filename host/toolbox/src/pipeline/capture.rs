//! Keeps a call's output: lean, with its head and tail in memory and its middle on disk.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use tidecell_core::event::text::push_line;
use tidecell_core::prompts::prompt;

use super::spool::{Spool, SpoolFile};
use super::terminal_text::{RETURN_MARK, lean};

/// How much of one call's output is kept on disk.
const CALL_DISK_BYTES: u64 = 32 << 20;
/// A line is held until it ends, in case it is redrawn, but not beyond this.
const MAX_LINE_BYTES: usize = 64 << 10;

pub(crate) struct Capture {
    call: String,
    /// `None` if nobody could page through the middle.
    spool: Option<Arc<Spool>>,
    /// How much an excerpt may hold.
    budget: usize,
    /// Empty until the budget is passed.
    head: String,
    tail: String,
    line: String,
    total: u64,
    file: Option<SpoolFile>,
    on_disk: u64,
}

impl Capture {
    pub fn new(call: &str, spool: Option<Arc<Spool>>, budget: usize) -> Self {
        Self {
            call: call.into(),
            spool,
            budget,
            head: String::new(),
            tail: String::new(),
            line: String::new(),
            total: 0,
            file: None,
            on_disk: 0,
        }
    }

    /// What an earlier process of the session left on disk.
    pub fn recover(call: &str, spool: &Arc<Spool>, budget: usize) -> Option<Self> {
        let on_disk = spool.path(call)?.metadata().ok()?.len();
        Some(Self {
            total: on_disk,
            on_disk,
            ..Self::new(call, Some(spool.clone()), budget)
        })
    }

    pub fn clear(&mut self) {
        *self = Self::new(&self.call, self.spool.take(), self.budget);
    }

    /// Takes text that was written for a terminal.
    pub fn stream(&mut self, text: &str) {
        let ended = text.rfind('\n').map(|at| self.line.len() + at + 1);
        self.line += text;
        if let Some(end) = ended {
            let rest = self.line.split_off(end);
            let lines = std::mem::replace(&mut self.line, rest);
            self.keep(&lean(&lines));
        }
        if self.line.len() > MAX_LINE_BYTES {
            match self.line.trim_end_matches('\r').rfind('\r') {
                Some(at) => {
                    let drawn: String = self.line.drain(..=at).collect();
                    let shown = lean(&(drawn + "\n")).trim_end_matches('\n').to_owned();
                    self.keep(&(shown + RETURN_MARK));
                }
                None => self.end_line(),
            }
        }
    }

    fn end_line(&mut self) {
        let line = std::mem::take(&mut self.line);
        self.keep(&lean(&line));
    }

    /// Takes text as it is.
    pub fn keep(&mut self, text: &str) {
        self.total += text.len() as u64;
        self.tail += text;
        if self.total <= self.budget as u64 {
            return;
        }
        let mut fresh = text.len();
        if self.head.is_empty() {
            let most = self.tail.floor_char_boundary(self.budget / 3);
            let end = match self.tail[..most].rfind('\n') {
                Some(newline) if newline > most / 2 => newline + 1,
                _ => most,
            };
            self.head = self.tail[..end].into();
            self.file = self
                .spool
                .as_ref()
                .and_then(|spool| spool.create(&self.call));
            fresh = self.tail.len();
        }
        self.spill(fresh);
        if self.tail.len() > 2 * self.budget {
            let start = self.tail.ceil_char_boundary(self.tail.len() - self.budget);
            self.tail = self.tail[start..].into();
        }
    }

    /// A full disk only costs the middle of the output.
    fn spill(&mut self, fresh: usize) {
        let (Some(file), Some(spool)) = (&mut self.file, &self.spool) else {
            return;
        };
        let room = (CALL_DISK_BYTES - self.on_disk) as usize;
        let start = self.tail.len() - fresh;
        let bytes = &self.tail.as_bytes()[start..start + fresh.min(room)];
        if !bytes.is_empty() && spool.append(file, bytes).is_some() {
            self.on_disk += bytes.len() as u64;
        } else if fresh > 0 {
            self.file = None;
        }
    }

    pub fn close(&mut self) {
        self.end_line();
        self.file = None;
    }

    /// The output so far, within the budget, and how many bytes that leaves out.
    pub fn excerpt(&self) -> (String, Option<u64>) {
        let unfinished = lean(&self.line);
        if self.head.is_empty() {
            return (self.tail.clone() + &unfinished, None);
        }
        let tail_budget = self.budget - self.budget / 3;
        let start = self.tail.len().saturating_sub(tail_budget);
        let mut tail = &self.tail[self.tail.ceil_char_boundary(start)..];
        if let Some(newline) = tail.find('\n')
            && newline < tail.len() / 2
        {
            tail = &tail[newline + 1..];
        }
        let omitted = self.total - (self.head.len() + tail.len()) as u64;
        let mut text = self.head.clone();
        let mark = match self.spool {
            Some(_) => prompt!(
                "omitted",
                bytes = omitted,
                call = self.call,
                offset = self.head.len()
            ),
            None => prompt!("dropped", bytes = omitted),
        };
        push_line(&mut text, &mark);
        (format!("{text}\n{tail}{unfinished}"), Some(omitted))
    }

    /// The last `most` bytes.
    pub fn latest(&self, most: usize) -> String {
        match self.total.saturating_sub(most as u64) {
            0 => self.page(0, most),
            offset => format!(
                "{}\n{}",
                prompt!("omitted", bytes = offset, call = self.call, offset = 0),
                self.page(offset, most)
            ),
        }
    }

    /// Up to `most` bytes from `offset` on. `None` if they cannot be read.
    fn read_from_disk(&self, offset: u64, most: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; most.min((self.on_disk - offset) as usize)];
        let path = self.spool.as_ref()?.path(&self.call)?;
        let file = File::open(path).ok()?;
        file.read_exact_at(&mut bytes, offset).ok()?;
        if bytes.len() == most {
            // A character that the page's end splits is left for the next page.
            let split = bytes
                .utf8_chunks()
                .last()
                .map_or(0, |chunk| chunk.invalid().len());
            bytes.truncate(most - split);
        }
        Some(bytes)
    }

    /// Up to `most` bytes from `offset` on, and a note on what follows.
    pub fn page(&self, offset: u64, most: usize) -> String {
        let tail_starts = self.total - self.tail.len() as u64;
        let mut text = String::new();
        let end = if offset < self.on_disk.min(tail_starts) {
            let Some(bytes) = self.read_from_disk(offset, most) else {
                return prompt!("dropped", bytes = self.on_disk - offset);
            };
            text += &String::from_utf8_lossy(&bytes);
            offset + bytes.len() as u64
        } else {
            if offset < tail_starts {
                text = prompt!("dropped", bytes = tail_starts - offset) + "\n";
            }
            let in_tail = offset
                .saturating_sub(tail_starts)
                .min(self.tail.len() as u64);
            let start = self.tail.ceil_char_boundary(in_tail as usize);
            let end = self.tail.floor_char_boundary(start + most);
            text += &self.tail[start..end];
            tail_starts + end as u64
        };
        if end < self.total {
            push_line(
                &mut text,
                &prompt!("more", bytes = self.total - end, offset = end),
            );
        } else {
            text += &lean(&self.line);
        }
        text
    }
}
