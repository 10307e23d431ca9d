//! TCP, Unix and TLS streams.

use std::io;

/// Implements `AsyncRead + AsyncWrite + Unpin`.
pub type Stream = tokio::net::TcpStream;

/// Opens connections to one upstream.
#[derive(Debug)]
pub struct Connector(pub String);

impl Connector {
    pub async fn connect(&self) -> io::Result<Stream> {
        let stream = Stream::connect(&self.0).await?;
        stream.set_nodelay(true)?;
        Ok(stream)
    }
}
