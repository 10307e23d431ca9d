//! The reasons for which a `scan` gives up. The rule's `fallback` then decides whether the original
//! command is forwarded or refused.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fallback {
    /// Inside MULTI.
    Transaction,
    /// The client has a WATCH that a scan would cancel.
    Watch,
    /// Subscribed, monitoring, replies off, after ASKING or CLIENT CACHING, or not logged in.
    ConnectionState,
    /// The user may not run a command that the scan needs.
    Acl,
    /// Redis answered a step with another error.
    UpstreamError,
    /// Too many scans are running.
    Busy,
    /// The reply outgrew the memory that scans share.
    Budget,
    Deadline,
    /// The key changed meanwhile.
    Changed,
    /// The client sent too much, and read too little, for the request to wait.
    Backlog,
    /// The client closed its side of the connection, and may be gone.
    ClientClosed,
}

impl Fallback {
    pub const ALL: [Self; 11] = [
        Self::Transaction,
        Self::Watch,
        Self::ConnectionState,
        Self::Acl,
        Self::UpstreamError,
        Self::Busy,
        Self::Budget,
        Self::Deadline,
        Self::Changed,
        Self::Backlog,
        Self::ClientClosed,
    ];

    /// The `reason` label.
    pub fn as_str(self) -> &'static str {
        self.words().0
    }

    /// The end of a sentence that starts "it could not be scanned, because".
    pub fn cause(self) -> &'static str {
        self.words().1
    }

    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Transaction => ("transaction", "it is inside MULTI"),
            Self::Watch => ("watch", "that would cancel the connection's WATCH"),
            Self::ConnectionState => ("connection_state", "the connection's state forbids it"),
            Self::Acl => ("acl", "the user may not run the commands of a scan"),
            Self::UpstreamError => ("upstream_error", "Redis refused a step of the scan"),
            Self::Busy => ("busy", "too many scans are running"),
            Self::Budget => ("budget", "the reply is too large to keep in memory"),
            Self::Deadline => ("deadline", "the scan took too long"),
            Self::Changed => ("changed", "the key changed meanwhile"),
            Self::Backlog => ("backlog", "too many requests wait behind it"),
            Self::ClientClosed => ("client_closed", "the client closed its side"),
        }
    }
}
