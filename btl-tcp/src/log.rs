//! A connection's outgoing bytes: what is still to be written, and the frames that are kept.
//!
//! A frame is copied in once and never moves. The log is a chain of blocks, and a block goes back
//! to the pool as soon as it is written out and holds no kept frame.

use std::collections::VecDeque;

use btl_core::framing::{PREFIX, Pool};

/// Blocks grow with the log between these sizes, or are as large as one frame needs.
const SMALLEST_BLOCK: usize = 1 << 10;
const LARGEST_BLOCK: usize = 64 << 10;

struct Block {
    bytes: Box<[u8]>,
    len: usize,
    written: usize,
    /// How many entries of `Log::kept` lie in this block.
    kept: usize,
    /// Where the last of them ends.
    kept_end: usize,
}

struct Kept {
    number: u32,
    start: u32,
    len: u32,
}

#[derive(Default)]
pub(crate) struct Log {
    blocks: VecDeque<Block>,
    /// How many blocks at the front are wholly written.
    done: usize,
    kept: VecDeque<Kept>,
    unwritten: usize,
    footprint: usize,
}

impl Log {
    pub(crate) fn unwritten(&self) -> usize {
        self.unwritten
    }

    /// The size of all blocks.
    pub(crate) fn footprint(&self) -> usize {
        self.footprint
    }

    /// Adds a prefix, header and payload, or what is left of them. Only a whole frame can be kept.
    /// Gives their place in the log.
    #[inline]
    pub(crate) fn append(
        &mut self,
        pool: &mut Pool,
        parts: [&[u8]; 3],
        keep: Option<u32>,
    ) -> &mut [u8] {
        let len = parts.iter().map(|part| part.len()).sum();
        if (self.blocks.back()).is_none_or(|last| last.bytes.len() - last.len < len) {
            self.add_block(pool, len);
        }
        let last = self.blocks.len() - 1;
        let block = &mut self.blocks[last];
        let start = block.len;
        for part in parts {
            btl_core::copy(&mut block.bytes[block.len..][..part.len()], part);
            block.len += part.len();
        }
        if let Some(number) = keep {
            block.kept += 1;
            block.kept_end = block.len;
            self.kept.push_back(Kept {
                number,
                start: (start + PREFIX) as u32,
                len: (len - PREFIX) as u32,
            });
        }
        self.done = self.done.min(last);
        self.unwritten += len;
        &mut block.bytes[start..block.len]
    }

    fn add_block(&mut self, pool: &mut Pool, least: usize) {
        let bytes = pool.take(least.max(self.footprint.clamp(SMALLEST_BLOCK, LARGEST_BLOCK)));
        self.footprint += bytes.len();
        self.blocks.push_back(Block {
            bytes,
            len: 0,
            written: 0,
            kept: 0,
            kept_end: 0,
        });
    }

    fn remove_block(&mut self, pool: &mut Pool, index: usize) {
        if let Some(block) = self.blocks.remove(index) {
            self.footprint -= block.bytes.len();
            self.done -= usize::from(index < self.done);
            pool.give(block.bytes);
        }
    }

    /// The unwritten bytes, in order.
    pub(crate) fn pending(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        (self.blocks.range(self.done..)).map(|block| &block.bytes[block.written..block.len])
    }

    /// The first `count` pending bytes have been written.
    pub(crate) fn advance(&mut self, pool: &mut Pool, mut count: usize) {
        self.unwritten -= count;
        while count > 0 {
            let block = &mut self.blocks[self.done];
            let step = count.min(block.len - block.written);
            block.written += step;
            count -= step;
            if block.written < block.len {
                break;
            }
            if block.kept == 0 {
                self.remove_block(pool, self.done);
            } else {
                // What follows the last kept frame is spent, and its room can be used again.
                (block.len, block.written) = (block.kept_end, block.kept_end);
                self.done += 1;
            }
        }
    }

    /// Lets go of kept frames, oldest first, for as long as `release` says so.
    pub(crate) fn release_while(
        &mut self,
        pool: &mut Pool,
        mut release: impl FnMut(u32, &[u8]) -> bool,
    ) {
        let mut index = 0;
        while let Some(block) = self.blocks.get_mut(index) {
            while block.kept > 0 {
                let oldest = &self.kept[0];
                let frame = &block.bytes[oldest.start as usize..][..oldest.len as usize];
                if !release(oldest.number, frame) {
                    return;
                }
                self.kept.pop_front();
                block.kept -= 1;
            }
            if index < self.done {
                self.remove_block(pool, index);
            } else {
                index += 1;
            }
        }
    }

    pub(crate) fn recycle(self, pool: &mut Pool) {
        (self.blocks.into_iter()).for_each(|block| pool.give(block.bytes));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SIZE: &[u8] = &[1; PREFIX];

    fn write(log: &mut Log, pool: &mut Pool, most: usize, wire: &mut Vec<u8>) {
        let bytes: Vec<u8> = log.pending().flatten().copied().take(most).collect();
        log.advance(pool, bytes.len());
        wire.extend(bytes);
    }

    #[test]
    fn agrees_with_a_plain_queue_under_random_use() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut log, mut pool) = (Log::default(), Pool::default());
        let (mut sent, mut wire, mut kept) = (Vec::new(), Vec::new(), VecDeque::new());
        for number in 0..20_000 {
            match random.u8(0..8) {
                0..5 => {
                    let most = if random.u8(..) < 8 { 5000 } else { 200 };
                    let frame = vec![number as u8; random.usize(1..most)];
                    let keep = random.bool().then_some(number);
                    log.append(&mut pool, [SIZE, &frame, &[]], keep);
                    sent.extend([SIZE, &frame[..]].concat());
                    kept.extend(keep.map(|number| (number, frame)));
                }
                5..7 => write(&mut log, &mut pool, random.usize(0..1200), &mut wire),
                _ => {
                    let next = number.saturating_sub(random.u32(0..100));
                    log.release_while(&mut pool, |number, frame| {
                        assert_eq!(kept[0], (number, frame.to_vec()));
                        number < next && kept.pop_front().is_some()
                    });
                    assert!(kept.front().is_none_or(|oldest| oldest.0 >= next));
                }
            }
            assert_eq!(log.unwritten(), sent.len() - wire.len());
        }
        write(&mut log, &mut pool, usize::MAX, &mut wire);
        log.release_while(&mut pool, |_, _| true);
        assert!(wire == sent);
        assert_eq!(log.footprint(), 0, "an idle log holds no block");
    }

    #[test]
    fn spent_frames_do_not_pile_up_behind_a_kept_one() {
        let (mut log, mut pool) = (Log::default(), Pool::default());
        log.append(&mut pool, [SIZE, b"kept", &[]], Some(0));
        for len in 1..2000 {
            log.append(&mut pool, [SIZE, &vec![0; len], &[]], None);
            write(&mut log, &mut pool, usize::MAX, &mut Vec::new());
            assert_eq!(log.footprint(), SMALLEST_BLOCK);
        }
    }
}
