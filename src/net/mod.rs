//! TCP, Unix and TLS streams, and the ways to open them.

mod address;
mod connector;
mod listener;
mod resolver;
mod step;
mod stream;
mod tls;

pub use address::{Address, DiscreetParser};
pub use connector::{ConnectOptions, Connector};
pub use listener::{Accepted, Acceptor, Listener};
pub use resolver::Resolver;
pub use stream::Stream;
pub use tls::{ListenTls, TlsFiles, UpstreamTls};
