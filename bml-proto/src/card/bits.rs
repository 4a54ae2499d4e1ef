//! Fields of any width, packed with the most significant bit first.

/// Fills a fixed number of bytes.
#[derive(Clone)]
pub(super) struct Writer<const N: usize> {
    bytes: [u8; N],
    at: usize,
}

impl<const N: usize> Writer<N> {
    pub fn new() -> Self {
        let bytes = [0; N];
        Self { bytes, at: 0 }
    }

    /// `None` if there is no room, after which the writer is of no use.
    pub fn put(&mut self, value: u32, width: u32) -> Option<()> {
        for bit in (0..width).rev() {
            *self.bytes.get_mut(self.at / 8)? |= ((value >> bit & 1) as u8) << (7 - self.at % 8);
            self.at += 1;
        }
        Some(())
    }

    /// A 0 for the expected value, or else a 1 and the value.
    pub fn put_unless(&mut self, expected: u32, value: u32, width: u32) -> Option<()> {
        match value == expected {
            true => self.put(0, 1),
            false => self.put(1 << width | value, width + 1),
        }
    }

    pub fn finish(self) -> [u8; N] {
        self.bytes
    }
}

pub(super) struct Reader<'a> {
    bytes: &'a [u8],
    at: usize,
}

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, at: 0 }
    }

    fn bit(&self, at: usize) -> Option<u32> {
        Some(u32::from(self.bytes.get(at / 8)? >> (7 - at % 8) & 1))
    }

    pub fn take(&mut self, width: u32) -> Option<u32> {
        let start = self.at;
        self.at += width as usize;
        (start..self.at).try_fold(0, |value, at| Some(value << 1 | self.bit(at)?))
    }

    /// Reads what [`Writer::put_unless`] wrote.
    pub fn take_or(&mut self, expected: u32, width: u32) -> Option<u32> {
        match self.take(1)? {
            0 => Some(expected),
            _ => self.take(width),
        }
    }

    pub fn has_only_zeros(&self) -> bool {
        (self.at..).map_while(|at| self.bit(at)).all(|bit| bit == 0)
    }
}
