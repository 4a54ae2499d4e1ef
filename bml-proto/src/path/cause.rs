//! Why a path failed.

use std::fmt;

use btl_core::{Fault, FaultKind};

use crate::wire::Malformed;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Cause {
    /// What a transport or the handshake reported.
    Fault(Fault),
    /// It did not answer our probes, while another path did.
    Silent,
    /// The peer found it silent.
    SilentThere,
    /// The peer saw it fail.
    BrokenThere,
    /// Either end has suspended its transport, which is no fault.
    Suspended,
    /// Its first dial is still under way.
    NoAnswer,
    Malformed(Malformed),
    /// Only closing its connection could stop a read.
    ReadStopped,
}

impl Cause {
    pub fn kind(&self) -> FaultKind {
        match self {
            Self::Fault(fault) => fault.kind(),
            _ => FaultKind::Failed,
        }
    }
}

impl From<Fault> for Cause {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Fault(fault) => return fault.fmt(f),
            Self::Malformed(how) => return write!(f, "the peer sent a bad frame: {how}"),
            Self::Silent => "no answer to probes, while another rail answered",
            Self::SilentThere => "no answer to the peer's probes, while another rail answered",
            Self::BrokenThere => "the peer found it broken",
            Self::Suspended => "the transport is suspended",
            Self::NoAnswer => "no answer to the connect",
            Self::ReadStopped => "it was closed to stop a read whose receive was given up",
        })
    }
}
