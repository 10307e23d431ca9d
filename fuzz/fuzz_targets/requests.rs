//! The two request scanners agree, and what they accept is what Redis reads the same way.
#![no_main]

use keyweir::command::{Bounds, Command};
use keyweir::resp::{
    OversizedRequest, OwnedRequest, RequestScanner, Scanned, Streamed, split_inline,
};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((step, input)) = data.split_first() else { return };
    if !input.starts_with(b"*") {
        if let Ok(args) = split_inline(input) {
            examine(&OwnedRequest::new(&args));
        }
        return;
    }
    let whole = RequestScanner::default().scan(input);
    let mut scanner = RequestScanner::default();
    for end in (1..input.len()).step_by(usize::from(*step) + 1) {
        if scanner.scan(&input[..end]).is_err() {
            return assert!(whole.is_err());
        }
    }
    assert_eq!(scanner.scan(input), whole);
    let request = scanner.request(input);
    if let (Ok(Scanned::Whole(len)), 1..) = (whole, request.count()) {
        let copy = OwnedRequest::copy_of(&request);
        // Only one spelling of a request is accepted.
        assert_eq!(copy.encoded(), &input[..len]);
        let mut oversized = OversizedRequest::new(usize::from(*step));
        assert_eq!(oversized.feed(input, |_| true), Ok(Streamed::End(len - 2)));
        Command::of(&request).share_out(&oversized.outline(), |_| {});
        examine(&copy);
    }
});

fn examine(request: &OwnedRequest) {
    let (view, mut total) = (request.view(), None);
    let command = Command::of(&view);
    command.share_out(&view, |share| *total.get_or_insert(0) += share.bytes);
    assert!(total.is_none_or(|total| total >= request.encoded().len() as u64));
    assert!(command.sees_all_keys(&view));
    let [wide, narrow] =
        [Bounds::UNKNOWN, Bounds::exactly(50)].map(|bounds| command.measure(&view, |_| bounds));
    if let (Some(wide), Some(narrow)) = (wide, narrow) {
        assert!(wide.low <= narrow.low && narrow.low == narrow.high && narrow.high <= wide.high);
    }
}
