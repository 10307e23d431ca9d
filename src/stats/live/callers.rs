//! Counts who is behind one key, group or script, in a fixed space.

use crate::command::Command;
use crate::sketch::FrequentItems;
use crate::stats::{ClientSet, CommandUse};

/// One client's use of one command, in the running slice.
///
/// It packs three numbers: its row in the table of clients, the client's bit in a [`ClientSet`],
/// and the command's index.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct CallerId(pub u32);

impl CallerId {
    /// The table of clients may have this many rows, and then one more for each command.
    pub const MAX_ROWS: usize = 4096;

    /// The top bit is always set, since [`FrequentItems`] takes 0 for an item that it has seen.
    pub fn new(row: usize, bit: u8, command: Command) -> Self {
        Self(1 << 31 | (row as u32) << 18 | u32::from(bit) << 11 | command.index() as u32)
    }

    #[inline]
    pub fn row(self) -> usize {
        (self.0 >> 18) as usize % (1 << 13)
    }

    fn bit(self) -> u8 {
        (self.0 >> 11) as u8 % (1 << 7)
    }

    #[inline]
    pub fn command_index(self) -> usize {
        self.0 as usize % (1 << 11)
    }

    pub fn command(self) -> Command {
        command_at(self.command_index())
    }
}

fn command_at(index: usize) -> Command {
    Command::all().nth(index).unwrap_or_else(Command::unknown)
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct CallerCounts {
    pub busiest: FrequentItems,
    /// The commands of the requests that `busiest` had no space for.
    other_commands: FrequentItems,
    pub clients: ClientSet,
}

impl CallerCounts {
    #[inline(always)]
    pub fn add(&mut self, caller: CallerId, mut times: u64) {
        while times > 0 && !self.busiest.add_if_present(caller.0, times) {
            self.add_new(caller);
            times -= 1;
        }
    }

    #[inline(never)]
    fn add_new(&mut self, caller: CallerId) {
        self.clients.insert(caller.bit());
        let lost = |id| self.other_commands.add(CallerId(id).command_index() as u32);
        self.busiest.add_new(caller.0, lost);
    }

    /// Exact for up to four commands, however many clients sent them.
    pub fn commands(&self) -> Vec<CommandUse> {
        let busiest = self.busiest.ranked().map(|(id, count)| (CallerId(id).command(), count));
        let others = self.other_commands.ranked().map(|(at, n)| (command_at(at as usize), n));
        let each =
            busiest.chain(others).map(|(command, requests)| CommandUse { command, requests });
        CommandUse::sum(each)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_has_space_for_its_largest_parts() {
        let last = Command::all().last().unwrap();
        let row = CallerId::MAX_ROWS + Command::all().len();
        let id = CallerId::new(row, 127, last);
        assert_eq!((id.row(), id.bit(), id.command()), (row, 127, last));
    }
}
