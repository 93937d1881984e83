//! A file's lines from last to first, in bounded memory.

use std::{fs::File, io, os::unix::fs::FileExt};

const BLOCK: u64 = 64 * 1024;

pub(super) struct Backwards {
    file: File,
    longest: u64,
    /// The part of the file from `block_start` that is not yet searched for line ends.
    block: Vec<u8>,
    block_start: u64,
    /// Where the next line ends; none after the first line.
    end: Option<u64>,
}

impl Backwards {
    /// Lines of more than `longest` bytes are skipped.
    pub(super) fn new(file: File, longest: u64) -> io::Result<Self> {
        let len = file.metadata()?.len();
        Ok(Self { file, longest, block: Vec::new(), block_start: len, end: Some(len) })
    }

    pub(super) fn next(&mut self) -> io::Result<Option<Vec<u8>>> {
        while let Some(end) = self.end {
            self.end = self.previous_line_feed()?;
            let start = self.end.map_or(0, |line_feed| line_feed + 1);
            if (1..=self.longest).contains(&(end - start)) {
                let mut line = vec![0; (end - start) as usize];
                self.file.read_exact_at(&mut line, start)?;
                return Ok(Some(line));
            }
        }
        Ok(None)
    }

    fn previous_line_feed(&mut self) -> io::Result<Option<u64>> {
        loop {
            if let Some(at) = memchr::memrchr(b'\n', &self.block) {
                self.block.truncate(at);
                return Ok(Some(self.block_start + at as u64));
            }
            if self.block_start == 0 {
                return Ok(None);
            }
            let len = self.block_start.min(BLOCK);
            self.block_start -= len;
            self.block.resize(len as usize, 0);
            self.file.read_exact_at(&mut self.block, self.block_start)?;
        }
    }
}
