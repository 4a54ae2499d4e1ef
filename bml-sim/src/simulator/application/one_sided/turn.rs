//! A program's progress through its turns at a lock.

/// How far one program has got.
#[derive(Debug, Clone, Copy)]
pub struct Turn {
    /// The lock's region.
    pub lock: usize,
    /// What it writes to the lock, as no other program does.
    pub name: u64,
    pub rounds: u32,
    pub step: Step,
}

#[derive(Debug, Clone, Copy)]
pub enum Step {
    /// With the tries that are left.
    Acquire(u32),
    /// With how many have held it before.
    Get(u64),
    Put,
    Release,
}
