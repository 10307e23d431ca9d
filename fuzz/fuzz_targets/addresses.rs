//! Whatever frame a server sends, its translation is one whole frame.
#![no_main]

use keyweir::resp::ReplyScanner;
use keyweir::topology::{Endpoint, Ends, Listing, Settings, Sides, Topology};

const KINDS: [Listing; 8] = [
    Listing::ClusterSlots,
    Listing::ClusterShards,
    Listing::ClusterNodes,
    Listing::ClusterReplicas,
    Listing::SentinelAddress,
    Listing::SentinelInstance,
    Listing::SentinelInstances,
    Listing::Hello,
];

fn first_frame(input: &[u8]) -> Option<&[u8]> {
    let (used, end) = ReplyScanner::default().scan(input, false).ok()?;
    end.map(|_| &input[..used])
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((kind, mut input)) = data.split_first() else { return };
    let sides = Sides {
        listen: "127.0.0.1:6380".parse().ok(),
        upstream: Some(Endpoint { host: "10.0.0.1".into(), port: 7000 }),
        ..Sides::default()
    };
    let topology = Topology::new(Settings::default(), sides, Box::new(|_, _, _| Ok(())));
    // Text that is no frame is wrapped in one, since CLUSTER NODES and events are plain text.
    let mut wrapped = Vec::new();
    if kind & 0x80 != 0 {
        if kind & 0x40 != 0 {
            wrapped.extend_from_slice(b"*3\r\n$7\r\nmessage\r\n$14\r\n+switch-master\r\n");
        }
        keyweir::resp::write_bulk(&mut wrapped, input);
        input = &wrapped;
    }
    while let Some(frame) = first_frame(input) {
        let translations = [
            topology.translate_listing(
                Ends::default(),
                KINDS[usize::from(*kind) % KINDS.len()],
                frame,
            ),
            topology.translate_redirect(Ends::default(), frame, kind & 0x10 != 0),
            topology.translate_message(Ends::default(), frame),
        ];
        for translated in translations.iter().flatten() {
            assert_eq!(first_frame(translated), Some(&translated[..]));
        }
        input = &input[frame.len()..];
    }
});
