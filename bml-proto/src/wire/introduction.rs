//! The frames by which a common peer helps two endpoints to meet. None holds a secret.

use btl_core::{EndpointId, Host};
use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::kind::{Malformed, split};

/// What an [`Introduction`] says about its subject.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Topic {
    /// The sender cannot reach it.
    Query,
    /// These are its modules.
    Modules,
    /// These are the modules of another endpoint on its host.
    Neighbour,
    /// It has these modules, cannot reach the receiver, and wants to be dialled.
    Call,
}

/// The body of a numbered frame about a third endpoint.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Introduction<'a> {
    /// What it says.
    pub topic: Topic,
    /// Whom it is about.
    pub subject: EndpointId,
    /// Where that endpoint runs.
    pub host: Host,
    /// An encoded module list, or nothing in a query.
    pub modules: &'a [u8],
}

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Layout {
    topic: u8,
    host: [u8; 6],
    subject: U64,
}

impl<'a> Introduction<'a> {
    pub(super) fn parse(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let (layout, modules) = split::<Layout>(bytes)?;
        let topics = [Topic::Query, Topic::Modules, Topic::Neighbour, Topic::Call];
        let topic = *topics
            .get(usize::from(layout.topic))
            .ok_or(Malformed::Handler)?;
        if (topic == Topic::Query) != modules.is_empty() {
            return Err(Malformed::Length);
        }
        Ok(Self {
            topic,
            subject: EndpointId::new(layout.subject.get()),
            host: Host::from_bytes(layout.host),
            modules,
        })
    }

    /// The body of its frame.
    pub fn to_bytes(self) -> Vec<u8> {
        let layout = Layout {
            topic: self.topic as u8,
            host: self.host.to_bytes(),
            subject: self.subject.get().into(),
        };
        [layout.as_bytes(), self.modules].concat()
    }
}
