//! Loopback ports that no other test, in this process or another, will take.
//!
//! They lie below the range that the kernel hands to outgoing connections. A UDP socket on the same
//! number is the lock: it leaves the TCP port free for a server, and ends with its process.

use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::ops::Range;

use socket2::{Domain, Socket, Type};

const POOL: Range<u16> = 11_000..21_000;
/// Redis 6.2 cannot move the cluster bus from this far above its port.
const BUS_OFFSET: u16 = 10_000;

/// A reserved port, on which nothing listens yet.
#[derive(Debug)]
pub struct Port {
    pub number: u16,
    _locks: Vec<UdpSocket>,
}

impl Port {
    pub fn reserve() -> Self {
        Self::reserve_run(1)
    }

    /// Reserves `count` ports in a row, from `number` on.
    pub fn reserve_run(count: u16) -> Self {
        Self::reserve_offsets(&Vec::from_iter(0..count))
    }

    /// Reserves a cluster node's port together with that of its bus.
    pub fn reserve_with_bus() -> Self {
        Self::reserve_offsets(&[0, BUS_OFFSET])
    }

    /// `127.0.0.1:PORT`.
    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.number)
    }

    fn reserve_offsets(offsets: &[u16]) -> Self {
        super::wait_for("a free port", || {
            let number = fastrand::u16(POOL);
            let locks = offsets.iter().map(|offset| lock(number + offset));
            Some(Self { number, _locks: locks.collect::<Option<_>>()? })
        })
    }
}

fn lock(port: u16) -> Option<UdpSocket> {
    let address = SocketAddr::from((Ipv4Addr::LOCALHOST, port));
    let lock = UdpSocket::bind(address).ok()?;
    // The probe never listens, so a copy that a fork holds for a moment is in no server's way.
    let probe = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    probe.set_reuse_address(true).unwrap();
    probe.bind(&address.into()).ok().map(|()| lock)
}
