//! Folds the replies to a transaction of the proxy's own into the one reply that the client expects.
//!
//! An `unlink` rule sends `DEL k` as `MULTI; UNLINK k; DEL k; EXEC`. UNLINK does the work, and the
//! DEL is there so that Redis checks the client's right to it. The client gets the first item of
//! EXEC's reply or, if Redis refused a command, the error that its own request got.

/// Which request of the transaction a reply belongs to. EXEC's reply goes to [`Unwrapper::finish`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WrapperStep {
    Multi,
    /// `is_first` marks the command whose result the client gets, and `is_original` the one that
    /// the client sent. One command can be both.
    Command {
        is_first: bool,
        is_original: bool,
    },
}

#[derive(Debug, Default)]
pub struct Unwrapper {
    /// Redis refused MULTI, so the commands run one by one and their replies are results.
    is_outside_multi: bool,
    /// What the client gets in place of the first item of EXEC's reply.
    saved: Option<Vec<u8>>,
}

impl Unwrapper {
    pub fn on_reply(&mut self, step: WrapperStep, reply: &[u8]) {
        let is_error = |reply: &[u8]| reply.starts_with(b"-");
        let WrapperStep::Command { is_first, is_original } = step else {
            return self.is_outside_multi = is_error(reply);
        };
        let matters = is_error(reply) || (self.is_outside_multi && (is_first || is_original));
        if matters && self.saved.as_deref().is_none_or(|saved| is_original && is_error(saved)) {
            self.saved = Some(first_line(reply));
        }
    }

    /// Takes the start of EXEC's reply, and returns the client's.
    pub fn finish(&mut self, exec: &[u8]) -> Vec<u8> {
        let header = if exec.starts_with(b"*") { first_line(exec).len() } else { 0 };
        let first_item = || first_line(exec.get(header..).unwrap_or_default());
        std::mem::take(self).saved.unwrap_or_else(first_item)
    }
}

/// The wrapped commands have replies of one line. A line that was cut short is ended here.
fn first_line(reply: &[u8]) -> Vec<u8> {
    let end = memchr::memmem::find(reply, b"\r\n").unwrap_or(reply.len());
    [&reply[..end], b"\r\n"].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What the client gets for these replies to MULTI, UNLINK, DEL and EXEC.
    fn unlink(replies: [&str; 4]) -> String {
        let [multi, unlink, del, exec] = replies.map(|reply| format!("{reply}\r\n").into_bytes());
        let mut unwrapper = Unwrapper::default();
        unwrapper.on_reply(WrapperStep::Multi, &multi);
        unwrapper.on_reply(WrapperStep::Command { is_first: true, is_original: false }, &unlink);
        unwrapper.on_reply(WrapperStep::Command { is_first: false, is_original: true }, &del);
        String::from_utf8(unwrapper.finish(&exec)).unwrap()
    }

    #[test]
    fn the_client_gets_one_result_or_its_own_commands_error() {
        assert_eq!(unlink(["+OK", "+QUEUED", "+QUEUED", "*2\r\n:3\r\n:0"]), ":3\r\n");
        assert_eq!(unlink(["+OK", "+QUEUED", "-NOPERM del", "-EXECABORT"]), "-NOPERM del\r\n");
        assert_eq!(
            unlink(["+OK", "-NOPERM unlink", "-NOPERM del", "-EXECABORT"]),
            "-NOPERM del\r\n"
        );
        assert_eq!(unlink(["+OK", "+QUEUED", "+QUEUED", "-MOVED 1 h:1"]), "-MOVED 1 h:1\r\n");
        assert_eq!(unlink(["-NOPERM multi", ":3", ":0", "-ERR without MULTI"]), ":3\r\n");
        assert_eq!(unlink(["-NOPERM multi", "-NOPERM unlink", ":2", "-ERR"]), ":2\r\n");
    }
}
