//! The envelope of a rank's part in a round: a version byte, the round's number, and then its
//! rank and its message in postcard's format.

use bml_boot::Gathered;
use serde::Serialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};

use super::error::AgreementError;
use crate::route::text::{neutralise, shorten};
use crate::route::wire;

const VERSION: u8 = 2;
const MAX_TEXT: usize = 1000;

pub(super) trait Message: Serialize + DeserializeOwned {
    const ROUND: u8;

    fn seal(&self, rank: u32) -> Vec<u8> {
        wire::append(vec![VERSION, Self::ROUND], &(rank, self))
    }

    fn open(rank: u32, bytes: &[u8]) -> Result<Self, AgreementError> {
        let body = match bytes {
            [VERSION, round, body @ ..] if *round == Self::ROUND => body,
            [VERSION, ..] | [] => return Err(garbled(rank, "it is not of this round")),
            [version, ..] => {
                return Err(AgreementError::Version {
                    rank,
                    theirs: *version,
                    ours: VERSION,
                });
            }
        };
        match postcard::take_from_bytes::<(u32, Self)>(body) {
            Ok(((sender, message), [])) if sender == rank => Ok(message),
            Ok(((sender, _), [])) => Err(garbled(rank, format!("it came from rank {sender}"))),
            Ok(_) => Err(garbled(rank, "bytes follow its end")),
            Err(_) => Err(garbled(rank, "it is cut short or malformed")),
        }
    }
}

/// Each rank's message in turn, once the count is known to be right.
pub(super) fn open_all<M: Message>(
    size: u32,
    parts: &Gathered,
) -> Result<impl Iterator<Item = Result<(u32, M), AgreementError>>, AgreementError> {
    if parts.len() != size as usize {
        let parts = parts.len();
        return Err(AgreementError::Count { parts, size });
    }
    let ranked = (0..).zip(parts.iter());
    Ok(ranked.map(|(rank, bytes)| Ok((rank, M::open(rank, bytes)?))))
}

/// A hash of a round's parts, chained to that of the round before.
pub(super) fn digest(before: [u8; 16], parts: &Gathered) -> [u8; 16] {
    let hash = parts
        .iter()
        .fold(Sha256::new_with_prefix(before), Sha256::chain_update);
    let hash = hash.finalize();
    std::array::from_fn(|i| hash[i])
}

pub(super) fn garbled(rank: u32, problem: impl ToString) -> AgreementError {
    let problem = problem.to_string();
    AgreementError::Garbled { rank, problem }
}

/// Bounds text on its way out, and makes it safe to print on its way in.
pub(super) fn tidy(text: &mut String) {
    shorten(text, MAX_TEXT);
    neutralise(text);
}
