//! Requests and replies, and their bytes: a header, and then the value in postcard's encoding.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::order::{DrainOrder, DrainReport};
use super::report::ProcessReport;

const MAGIC: [u8; 3] = *b"bml";
/// Rises with any change to a request or a reply.
const VERSION: u8 = 1;
/// The magic, the version and the length of the rest.
const HEADER: usize = 8;

pub(super) const LONGEST_REQUEST: usize = 1024;
pub(super) const LONGEST_REPLY: usize = 32 << 20;

/// What a client asks of a process. It may be sent twice, so repeating one must do no harm.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Request {
    /// How its endpoints are.
    Status,
    /// A step of a drain or an undrain.
    Drain(DrainOrder),
}

/// What a process answers.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reply {
    /// The client is neither the process's user nor root.
    Forbidden,
    /// What it sent is no request.
    Unreadable,
    /// To [`Request::Status`].
    Status(ProcessReport),
    /// To [`Request::Drain`].
    Drain(DrainReport),
}

/// Why some bytes are no message.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Flaw {
    Version,
    Malformed,
}

pub(super) fn encode(message: &impl Serialize) -> Vec<u8> {
    let header = Vec::from_iter(MAGIC.into_iter().chain([VERSION, 0, 0, 0, 0]));
    let mut bytes = postcard::to_extend(message, header).expect("a message is plain data");
    let len = u32::try_from(bytes.len() - HEADER).unwrap_or(u32::MAX);
    bytes[4..HEADER].copy_from_slice(&len.to_le_bytes());
    bytes
}

/// Whether `bytes` hold as much as their header announces.
pub(super) fn is_whole(bytes: &[u8]) -> bool {
    (bytes.split_first_chunk::<HEADER>()).is_some_and(|(&[.., a, b, c, d], body)| {
        body.len() >= u32::from_le_bytes([a, b, c, d]) as usize
    })
}

/// The message that `bytes` begin with, or `None` if more must come. It is `longest` bytes at most.
pub(super) fn decode<T: DeserializeOwned>(bytes: &[u8], longest: usize) -> Result<Option<T>, Flaw> {
    if !MAGIC.starts_with(&bytes[..bytes.len().min(MAGIC.len())]) {
        return Err(Flaw::Malformed);
    }
    let Some((&[.., version, a, b, c, d], body)) = bytes.split_first_chunk::<HEADER>() else {
        return Ok(None);
    };
    let len = u32::from_le_bytes([a, b, c, d]) as usize;
    if version != VERSION {
        return Err(Flaw::Version);
    }
    if len > longest - HEADER {
        return Err(Flaw::Malformed);
    }
    match body.get(..len).map(postcard::take_from_bytes) {
        None => Ok(None),
        Some(Ok((message, []))) => Ok(Some(message)),
        Some(_) => Err(Flaw::Malformed),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(bytes: &[u8]) -> Result<Option<Request>, Flaw> {
        decode(bytes, LONGEST_REQUEST)
    }

    #[test]
    fn a_request_is_read_only_once_it_is_whole() {
        let bytes = encode(&Request::Status);
        assert!((0..bytes.len()).all(|end| read(&bytes[..end]) == Ok(None)));
        assert_eq!(read(&bytes), Ok(Some(Request::Status)));
    }

    #[test]
    fn nonsense_is_refused_without_waiting_for_more() {
        assert_eq!(read(b"G"), Err(Flaw::Malformed));
        assert_eq!(read(b"bml\xff\x01\0\0\0"), Err(Flaw::Version));
        let header = |len: u32| [&MAGIC[..], &[VERSION], &len.to_le_bytes()].concat();
        assert_eq!(read(&header(u32::MAX)), Err(Flaw::Malformed));
        assert_eq!(read(&[header(1), vec![99]].concat()), Err(Flaw::Malformed));
        assert_eq!(
            read(&[header(2), vec![0, 0]].concat()),
            Err(Flaw::Malformed)
        );
    }
}
