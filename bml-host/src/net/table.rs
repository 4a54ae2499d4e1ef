//! The list of interfaces, built from the kernel's messages.

use std::{io, mem};

use netlink_packet_route::RouteNetlinkMessage::{GetAddress, GetLink};

use super::netdev::Netdev;
use super::record::Record;
use super::socket::{Message, Socket, is_torn};

/// Every interface with its addresses, in order of index.
///
/// # Errors
/// If descriptors have run out, or the system forbids netlink.
pub fn netdevs() -> io::Result<Vec<Netdev>> {
    Ok(Table::read(&Socket::for_requests()?)?.0)
}

/// In order of index.
#[derive(Debug)]
pub(super) struct Table(pub Vec<Netdev>);

impl Table {
    pub fn read(socket: &Socket) -> io::Result<Self> {
        Ok(Self::read_checked(socket)?.0)
    }

    /// Also says whether the reading is whole.
    pub fn read_checked(socket: &Socket) -> io::Result<(Self, bool)> {
        let (mut table, mut is_whole) = (Self(Vec::new()), true);
        for request in [GetLink(Default::default()), GetAddress(Default::default())] {
            let dump = socket.dump(&request)?;
            is_whole &= !is_torn(&dump);
            table.apply(&dump);
        }
        Ok((table, is_whole))
    }

    pub fn apply(&mut self, messages: &[Message]) {
        for record in messages.iter().filter_map(Record::decode) {
            self.apply_record(record);
        }
    }

    fn apply_record(&mut self, record: Record) {
        let (Record::Link(Netdev { index, .. })
        | Record::LinkGone(index)
        | Record::Address(index, _)
        | Record::AddressGone(index, _)) = record;
        match (record, self.0.binary_search_by_key(&index, |it| it.index)) {
            (Record::Link(link), Err(place)) => self.0.insert(place, link),
            (Record::Link(link), Ok(place)) => {
                let addresses = mem::take(&mut self.0[place].addresses);
                self.0[place] = Netdev { addresses, ..link };
            }
            (Record::LinkGone(_), Ok(place)) => drop(self.0.remove(place)),
            (Record::Address(_, address), Ok(place)) => {
                let addresses = &mut self.0[place].addresses;
                match addresses.iter_mut().find(|it| it.net == address.net) {
                    Some(known) => *known = address,
                    None => addresses.push(address),
                }
            }
            (Record::AddressGone(_, net), Ok(place)) => {
                self.0[place].addresses.retain(|it| it.net != net);
            }
            // The interface came or went while the table was being read.
            (_, Err(_)) => {}
        }
    }
}
