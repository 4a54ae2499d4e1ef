//! Spare buffers, so that storing a frame allocates nothing in steady state.

const SMALLEST: usize = 64;
const CLASSES: usize = 12;
/// What each size class may hold back from the allocator.
const CLASS_BYTES: usize = 1 << 20;
const MOST_SCRATCH: usize = 8;

#[derive(Default)]
pub(crate) struct Pool {
    spare: [Vec<Vec<u8>>; CLASSES],
    scratch: Vec<Box<[u8]>>,
}

impl Pool {
    /// An empty buffer with room for `len` bytes, and for less than twice that.
    pub fn take(&mut self, len: usize) -> Vec<u8> {
        let size = len.max(SMALLEST).next_power_of_two();
        match self.spare.get_mut(class(size)) {
            Some(spare) => spare.pop().unwrap_or_else(|| Vec::with_capacity(size)),
            None => Vec::with_capacity(len),
        }
    }

    pub fn copy(&mut self, bytes: &[u8]) -> Vec<u8> {
        let mut buffer = self.take(bytes.len());
        buffer.extend_from_slice(bytes);
        buffer
    }

    /// At least `len` bytes, with any contents.
    pub fn take_scratch(&mut self, len: usize) -> Box<[u8]> {
        let spare = self.scratch.pop().filter(|it| it.len() >= len);
        spare.unwrap_or_else(|| vec![0; len].into())
    }

    pub fn give_scratch(&mut self, bytes: Box<[u8]>) {
        if self.scratch.len() < MOST_SCRATCH {
            self.scratch.push(bytes);
        }
    }

    pub fn give(&mut self, mut buffer: Vec<u8>) {
        let size = buffer.capacity();
        if size >= SMALLEST
            && let Some(spare) = self.spare.get_mut(class(size))
            && spare.len() * size < CLASS_BYTES
        {
            buffer.clear();
            spare.push(buffer);
        }
    }
}

fn class(size: usize) -> usize {
    (size / SMALLEST).ilog2() as usize
}
