//! Why a path failed, or is degraded.

use std::fmt;

use btl_core::{Fault, FaultKind};

use super::diagnosis::Sickness;
use crate::route::module_list::ModuleState;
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
    /// It was closed for a drain, which is no fault.
    Drained,
    /// Our module is shut, for this reason. That is reported once, and not for each peer.
    Shut(String),
    /// Its first dial is still under way.
    NoAnswer,
    Malformed(Malformed),
    /// Only closing its connection could stop a read.
    ReadStopped,
    /// It works, but much worse than another.
    Sick(Sickness),
    /// The peer found that.
    SickThere,
    /// The peer found it much longer than another.
    DistantThere,
}

impl Cause {
    /// Why a module in this state has no paths.
    pub fn of_module(state: &ModuleState) -> Self {
        match state {
            ModuleState::Suspended => Self::Suspended,
            ModuleState::Failed(text) => Fault::failed(text).into(),
            ModuleState::Lost(text) => Self::Shut(text.clone()),
            _ => Self::Shut("its port has gone".to_owned()),
        }
    }

    /// Whether it says that something is wrong with the path.
    pub fn is_fault(&self) -> bool {
        match self {
            Self::Sick(sickness) => !matches!(sickness, Sickness::Distant(_)),
            Self::Fault(_) | Self::Malformed(_) | Self::Shut(_) => true,
            Self::Silent | Self::SilentThere | Self::BrokenThere | Self::SickThere => true,
            _ => false,
        }
    }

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
            Self::Sick(sickness) => return sickness.fmt(f),
            Self::DistantThere => "the peer found it much longer than another rail",
            Self::SickThere => "the peer found it much worse than another rail",
            Self::Silent => "no answer to probes, while another rail answered",
            Self::SilentThere => "no answer to the peer's probes, while another rail answered",
            Self::BrokenThere => "the peer found it broken",
            Self::Suspended => "the transport is suspended",
            Self::Drained => "it was drained",
            Self::Shut(text) => text,
            Self::NoAnswer => "no answer to the connect",
            Self::ReadStopped => "it was closed to stop a read whose receive was given up",
        })
    }
}
