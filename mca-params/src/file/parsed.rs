//! What a grammar finds in a file.

/// A mistake in a file. It never quotes the line, in case the wrong file was named and holds secrets.
pub(super) struct Mistake {
    pub line: usize,
    pub cause: String,
}

impl Mistake {
    pub fn new(line: usize, cause: impl Into<String>) -> Self {
        Self {
            line,
            cause: cause.into(),
        }
    }
}

/// A name and its value's items, as a grammar finds them.
pub(super) struct Assignment {
    pub line: usize,
    pub name: String,
    pub items: Vec<String>,
}
