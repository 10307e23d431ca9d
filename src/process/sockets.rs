//! Asks Linux for the inode of one TCP socket, through `sock_diag(7)`.
//!
//! `/proc/net/tcp` has the same answer, but only in a list of all sockets. That list takes
//! milliseconds to read on an idle host and far longer under connection churn, and by then a short
//! connection has closed. Here the kernel looks up one socket by its addresses.

use std::io::{self, Read, Write};
use std::net::{IpAddr, SocketAddr};

use socket2::{Socket, Type};

const AF_INET: u8 = 2;
const AF_INET6: u8 = 10;
const AF_NETLINK: i32 = 16;
const IPPROTO_TCP: u8 = 6;
const NETLINK_SOCK_DIAG: i32 = 4;
const SOCK_DIAG_BY_FAMILY: u16 = 20;
const NLM_F_REQUEST: u16 = 1;
const TCP_LISTEN: u8 = 10;

/// The size of a `struct nlmsghdr` and a `struct inet_diag_req_v2`.
const REQUEST_BYTES: u32 = 72;
/// Offsets in a reply, which is a `struct nlmsghdr` and a `struct inet_diag_msg`.
const TYPE_AT: usize = 4;
const STATE_AT: usize = 17;
const INODE_AT: usize = 84;

pub(super) struct SocketTable(Socket);

impl SocketTable {
    pub fn open() -> io::Result<Self> {
        // The kernel answers during the write, so a read never needs to wait.
        let kind = Type::DGRAM.nonblocking();
        Socket::new(AF_NETLINK.into(), kind, Some(NETLINK_SOCK_DIAG.into())).map(Self)
    }

    /// The inode of the socket at `from` that is connected to `to`. `None` if it has been closed.
    pub fn inode(&mut self, from: SocketAddr, to: SocketAddr) -> Option<u64> {
        self.0.write_all(&request(from, to)).ok()?;
        let mut buffer = [0; 512];
        let length = self.0.read(&mut buffer).ok()?;
        let reply = buffer.get(..length)?;
        let kind = u16::from_ne_bytes(*reply.get(TYPE_AT..)?.first_chunk()?);
        let inode = u32::from_ne_bytes(*reply.get(INODE_AT..)?.first_chunk()?);
        // Without such a connection, the kernel describes a listener on that port if there is one.
        let is_connection = kind == SOCK_DIAG_BY_FAMILY && *reply.get(STATE_AT)? != TCP_LISTEN;
        (is_connection && inode != 0).then_some(inode.into())
    }
}

fn request(from: SocketAddr, to: SocketAddr) -> Vec<u8> {
    let padded = |address: SocketAddr| match address.ip().to_canonical() {
        IpAddr::V4(ip) => (u128::from(ip.to_bits()) << 96).to_be_bytes(),
        IpAddr::V6(ip) => ip.octets(),
    };
    let family = if from.ip().to_canonical().is_ipv4() { AF_INET } else { AF_INET6 };
    let (sequence_and_sender, any_state, any_interface, no_cookie) =
        ([0; 8], [0xff; 4], [0; 4], [0xff; 8]);
    [
        REQUEST_BYTES.to_ne_bytes().as_slice(),
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &NLM_F_REQUEST.to_ne_bytes(),
        &sequence_and_sender,
        &[family, IPPROTO_TCP, 0, 0],
        &any_state,
        &from.port().to_be_bytes(),
        &to.port().to_be_bytes(),
        &padded(from),
        &padded(to),
        &any_interface,
        &no_cookie,
    ]
    .concat()
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};
    use std::os::fd::OwnedFd;
    use std::os::unix::fs::MetadataExt;

    use super::*;

    #[test]
    fn a_connection_has_its_inode_and_a_listener_has_none() {
        let mut table = SocketTable::open().unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = listener.local_addr().unwrap();
        let stream = TcpStream::connect(server).unwrap();
        let client = stream.local_addr().unwrap();
        let file = std::fs::File::from(OwnedFd::from(stream));
        assert_eq!(table.inode(client, server), Some(file.metadata().unwrap().ino()));
        assert_eq!(table.inode(server, server), None);
        assert_eq!(table.inode(client, client), None);
    }
}
