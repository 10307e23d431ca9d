//! A blocking RESP client that hides nothing: it sends the bytes it is given and shows the bytes it gets.

use std::io::{self, BufReader, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::os::unix::net::UnixStream;

use socket2::Socket;

use super::value::read_frame;
use super::{PATIENCE, Value};

/// A request in the multibulk form.
pub fn encode<A: AsRef<[u8]>>(args: &[A]) -> Vec<u8> {
    let mut bytes = format!("*{}\r\n", args.len()).into_bytes();
    for arg in args.iter().map(A::as_ref) {
        write!(bytes, "${}\r\n", arg.len()).unwrap();
        bytes.extend_from_slice(arg);
        bytes.extend_from_slice(b"\r\n");
    }
    bytes
}

/// [`encode`] for a line whose words are the arguments. There is no quoting.
pub fn request(line: &str) -> Vec<u8> {
    encode(&Vec::from_iter(line.split_whitespace()))
}

#[derive(Debug)]
pub struct Client {
    input: BufReader<Socket>,
}

impl Client {
    /// Connects to `host:port` or `unix://PATH`.
    #[track_caller]
    pub fn connect(address: &str) -> Self {
        Self::try_connect(address).unwrap_or_else(|error| panic!("cannot reach {address}: {error}"))
    }

    pub fn try_connect(address: &str) -> io::Result<Self> {
        let socket = if let Some(path) = address.strip_prefix("unix://") {
            Socket::from(UnixStream::connect(path)?)
        } else {
            let stream = TcpStream::connect(address)?;
            stream.set_nodelay(true)?;
            Socket::from(stream)
        };
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.set_write_timeout(Some(PATIENCE))?;
        Ok(Self { input: BufReader::new(socket) })
    }

    /// For timeouts, buffer sizes, or a clone to write from another thread.
    pub fn socket(&self) -> &Socket {
        self.input.get_ref()
    }

    /// Sends the words of `line` and decodes the reply.
    #[track_caller]
    pub fn run(&mut self, line: &str) -> Value {
        Value::decode(&self.run_raw(line))
    }

    /// Sends the words of `line` and returns the reply's exact bytes.
    #[track_caller]
    pub fn run_raw(&mut self, line: &str) -> Vec<u8> {
        self.send(line);
        self.read_raw()
    }

    /// [`Client::run`] for arguments that hold spaces or any other bytes.
    #[track_caller]
    pub fn call<A: AsRef<[u8]>>(&mut self, args: &[A]) -> Value {
        self.write(&encode(args));
        self.read()
    }

    /// [`Client::run`] where the connection may be lost.
    pub fn try_run(&mut self, line: &str) -> io::Result<Value> {
        self.socket().write_all(&request(line))?;
        Ok(Value::decode(&self.try_read_raw()?))
    }

    /// Writes all of `lines` at once, then reads one reply for each.
    #[track_caller]
    pub fn pipeline<L: AsRef<str>>(&mut self, lines: impl IntoIterator<Item = L>) -> Vec<Value> {
        let requests = Vec::from_iter(lines.into_iter().map(|line| request(line.as_ref())));
        self.write(&requests.concat());
        requests.iter().map(|_| self.read()).collect()
    }

    /// Sends the words of `line`, and reads nothing.
    #[track_caller]
    pub fn send(&mut self, line: &str) {
        self.write(&request(line));
    }

    #[track_caller]
    pub fn write(&mut self, bytes: &[u8]) {
        self.socket().write_all(bytes).expect("writing to the connection");
    }

    /// Decodes the next frame, be it a reply or a push.
    #[track_caller]
    pub fn read(&mut self) -> Value {
        Value::decode(&self.read_raw())
    }

    /// The exact bytes of the next frame.
    #[track_caller]
    pub fn read_raw(&mut self) -> Vec<u8> {
        self.try_read_raw().expect("reading a reply")
    }

    pub fn try_read_raw(&mut self) -> io::Result<Vec<u8>> {
        read_frame(&mut self.input)
    }

    /// The next `count` bytes, whatever they are.
    #[track_caller]
    pub fn read_bytes(&mut self, count: usize) -> Vec<u8> {
        let mut bytes = vec![0; count];
        self.input.read_exact(&mut bytes).expect("reading from the connection");
        bytes
    }

    /// Everything until the other side closes or resets the connection.
    #[track_caller]
    pub fn read_until_closed(&mut self) -> Vec<u8> {
        let mut bytes = Vec::new();
        if let Err(error) = self.input.read_to_end(&mut bytes) {
            assert_eq!(error.kind(), io::ErrorKind::ConnectionReset, "the connection stayed open");
        }
        bytes
    }

    /// Waits until a byte arrives, which it leaves unread, or the connection ends.
    pub fn is_closed(&mut self) -> bool {
        match io::BufRead::fill_buf(&mut self.input) {
            Ok(bytes) => bytes.is_empty(),
            Err(error) => error.kind() == io::ErrorKind::ConnectionReset,
        }
    }

    /// Closes the sending half.
    pub fn finish_writing(&self) {
        self.socket().shutdown(Shutdown::Write).unwrap();
    }
}
