//! Replies end in the same places however their bytes arrive.
#![no_main]

use keyweir::resp::{ReplyScanner, Shape};

fn shapes(input: &[u8], step: usize, open: bool) -> Vec<Shape> {
    let (mut scanner, mut shapes) = (ReplyScanner::default(), Vec::new());
    for mut piece in input.chunks(step) {
        while !piece.is_empty() {
            let Ok((used, shape)) = scanner.scan(piece, open) else { return shapes };
            assert!(used > 0);
            shapes.extend(shape);
            piece = &piece[used..];
        }
    }
    shapes
}

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let [step, open, input @ ..] = data else { return };
    let whole = shapes(input, usize::MAX, open % 2 == 1);
    assert_eq!(whole, shapes(input, usize::from(*step) + 1, open % 2 == 1));
    assert!(whole.iter().map(|shape| shape.bytes).sum::<u64>() <= input.len() as u64);
});
