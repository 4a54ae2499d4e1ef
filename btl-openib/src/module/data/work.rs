//! The ids of work requests.

use crate::module::connection::LaneId;
use crate::module::side_table::SmallKey;

/// What a completion is for. A failed one has no opcode, so the id has to say.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Work {
    /// This send, by its number in the lane, and all before it.
    Send {
        lane: LaneId,
        number: u32,
    },
    Read {
        lane: LaneId,
    },
    /// The empty read with which an iWARP dialler opens a lane.
    Probe {
        lane: LaneId,
    },
    Receive {
        lane: LaneId,
        buffer: u32,
    },
    /// `queue` is the index of the lanes that share it.
    SharedReceive {
        queue: usize,
        buffer: u32,
    },
}

impl Work {
    pub(crate) fn id(self) -> u64 {
        let (kind, owner, detail) = match self {
            Self::Send { lane, number } => (0, lane.index(), number),
            Self::Read { lane } => (1, lane.index(), 0),
            Self::Probe { lane } => (2, lane.index(), 0),
            Self::Receive { lane, buffer } => (3, lane.index(), buffer),
            Self::SharedReceive { queue, buffer } => (4, queue, buffer),
        };
        kind << 60 | (owner as u64) << 32 | u64::from(detail)
    }

    pub(crate) fn from_id(id: u64) -> Option<Self> {
        let (owner, detail) = ((id >> 32 & 0x0fff_ffff) as usize, id as u32);
        let lane = LaneId::new(owner);
        Some(match id >> 60 {
            0 => Self::Send {
                lane,
                number: detail,
            },
            1 => Self::Read { lane },
            2 => Self::Probe { lane },
            3 => Self::Receive {
                lane,
                buffer: detail,
            },
            4 => Self::SharedReceive {
                queue: owner,
                buffer: detail,
            },
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_survive_the_round_trip() {
        let (lane, number) = (LaneId::new(0x0fff_ffff), u32::MAX);
        for work in [
            Work::Send { lane, number },
            Work::Read { lane },
            Work::Probe { lane },
            Work::Receive {
                lane,
                buffer: number,
            },
            Work::SharedReceive {
                queue: 7,
                buffer: number,
            },
        ] {
            assert_eq!(Work::from_id(work.id()), Some(work));
        }
    }
}
