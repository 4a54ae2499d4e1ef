//! Buffers that a module's connections share, so that an idle one holds none.

/// Spare buffers beyond this many bytes go back to the allocator.
const MAX_SPARE: usize = 16 << 20;

/// Spare buffers by size, each a power of two. The latest returned is reused first, as it is the
/// likeliest to be in cache.
#[derive(Default)]
pub struct Pool {
    by_power: [Vec<Box<[u8]>>; 32],
    spare: usize,
}

impl Pool {
    /// A buffer of at least `len` bytes, with arbitrary contents.
    pub fn take(&mut self, len: usize) -> Box<[u8]> {
        let size = len.next_power_of_two();
        match self.by_power[size.ilog2() as usize].pop() {
            Some(buffer) => {
                self.spare -= size;
                buffer
            }
            None => vec![0; size].into(),
        }
    }

    pub fn give(&mut self, buffer: Box<[u8]>) {
        if self.spare + buffer.len() <= MAX_SPARE {
            self.spare += buffer.len();
            self.by_power[buffer.len().ilog2() as usize].push(buffer);
        }
    }
}
