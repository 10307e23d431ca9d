use super::*;
use crate::key::escape;
use crate::resp::OwnedRequest;

/// Gives at most `step` bytes to each read.
struct Trickle<'a>(&'a [u8], usize);

impl Read for Trickle<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = buffer.len().min(self.1);
        self.0.read(&mut buffer[..length])
    }
}

/// Each request as `MICROS DB PEER ARG|ARG`, then the note. An argument that was not kept is shown
/// as its length.
fn read(log: impl AsRef<[u8]>, step: usize) -> Result<(Vec<String>, Option<String>)> {
    let (mut log, mut seen) = (Log::open("log", Trickle(log.as_ref(), step))?, Vec::new());
    while log.advance()?.is_some() {
        let Entry { at, db, peer, request, .. } = log.entry();
        let show =
            |at| request.arg(at).map_or(format!("<{}>", request.arg_len(at).unwrap()), escape);
        let args = Vec::from_iter((0..request.seen()).map(show));
        seen.push(format!("{} {db} {} {}", at.0, escape(peer), args.join("|")));
    }
    Ok((seen, log.note()))
}

fn times(stamps: &[&str]) -> Result<Vec<u64>> {
    let line = |stamp: &&str| {
        if *stamp == "OK" { "OK\n".into() } else { format!("{stamp} [0 lua] \"PING\"\n") }
    };
    let (seen, _) = read(String::from_iter(stamps.iter().map(line)), 100)?;
    Ok(seen.iter().map(|entry| entry.split(' ').next().unwrap().parse().unwrap()).collect())
}

#[test]
fn ordinary_oddities_read_alike_however_they_arrive() {
    let log = concat!(
        "\u{feff}OK\r\n\r\n",
        "1.000002 [0 10.0.0.7:5] \"GET\" \"a b\"\r\n",
        "+2.000000 [15 [::1]:6] \"set\" \"\\x00\\xff\\n\\\"\\\\\" \"\"\n\n",
        "[pod/a/b] 9.500000 3.000000 [0 lua] \"incr\" \"] \"\n",
        "4.000000 [1 unix:/run/a b].sock] \"PING\"\n",
        "5.000000 [0 10.0.0.7:5] \"SET\" \"cut",
    );
    for step in 1..=log.len() {
        let expected = [
            "1000002 0 10.0.0.7:5 GET|a b",
            r#"2000000 15 [::1]:6 set|\x00\xff\x0a"\\|"#,
            "3000000 0 lua incr|] ",
            "4000000 1 unix:/run/a b].sock PING",
        ];
        assert_eq!(read(log, step).unwrap(), (expected.map(String::from).to_vec(), None));
    }
}

#[test]
fn a_whole_last_line_needs_no_line_end() {
    assert_eq!(read(b"1.000000 [0 lua] \"PING\"", 7).unwrap().0, ["1000000 0 lua PING"]);
}

#[test]
fn unreadable_lines_are_counted_but_never_quoted() {
    let noise = "x".repeat(3 * WHOLE_LINE);
    let log = format!(
        "OK\n1.000000 [0 lua] \"SET\" \"k\" \"{noise}{noise}\"\n1.000000 [0 lua] \"AUTH\" \"hunter2\n\
         {noise}\n99999999999999999999.000000 [0 lua] \"PING\"\n2.000000 [0 lua] \"PING\"\n"
    );
    let (seen, note) = read(log, 1000).unwrap();
    assert_eq!(seen.len(), 2);
    assert_eq!(note.unwrap(), "Unreadable lines: 3. The first is line 3.");
}

#[test]
fn a_long_line_keeps_its_keys_and_its_lengths() {
    let value = r#"a\"\\\xff"#.repeat(WHOLE_LINE / 4);
    let line = format!(r#"1.000000 [0 lua] "MSET" "a\x00" "{value}" "b" "{value}""#);
    let csv = format!("\"{}\"", line.replace('\\', r"\\").replace('"', "\\\""));
    for line in [line, csv] {
        let text = format!("{line}\r\n2.000000 [0 lua] \"PING\"\n");
        let long = format!(r"1000000 0 lua MSET|a\x00|<{WHOLE_LINE}>|b|<{WHOLE_LINE}>");
        assert_eq!(read(&text, 5000).unwrap(), (vec![long, "2000000 0 lua PING".into()], None));

        let mut log = Log::open("log", text.as_bytes()).unwrap();
        log.advance().unwrap();
        let value = "v".repeat(WHOLE_LINE);
        let wire = OwnedRequest::new(&["MSET", "a\0", &value, "b", &value]).encoded().len();
        assert_eq!((log.entry().bytes, log.entry().request.wire_len()), (wire as u64, wire));
    }
}

#[test]
fn dragonflys_microseconds_have_no_leading_zeros() {
    let read = times(&["1.4081556", "2.76", "2.51236", "2.987656", "2.1000006"]).unwrap();
    assert_eq!(read, [1_408_155, 2_000_007, 2_005_123, 2_098_765, 2_100_000]);
    assert_eq!(times(&["1.987656", "2.123456789"]).unwrap(), [1_987_656, 2_123_456]);
}

#[test]
fn only_a_small_step_back_within_one_recording_is_tolerated() {
    assert_eq!(times(&["2.500000", "2.400000"]).unwrap(), [2_500_000, 2_500_000]);
    assert_eq!(times(&["2.500000", "OK", "2.600000"]).unwrap(), [2_500_000, 2_600_000]);
    for joined in [&["9.000000", "7.000000"][..], &["2.500000", "OK", "2.400000"]] {
        assert!(format!("{:#}", times(joined).unwrap_err()).contains("the time goes back"));
    }
}

#[test]
fn other_files_are_refused_but_a_quiet_log_is_not() {
    for (file, cause) in [
        (&b""[..], "it is empty"),
        (b"\n\n", "it is empty"),
        (b"NOAUTH Authentication required.\n", "lacked the password"),
        (b"a,b", "cannot read line 1"),
        (b"\x1f\x8b\x08", "it is empty"),
        (b"\x28\xb5\x2f\xfd\x04", "unpack the file"),
    ] {
        let error = format!("{:#}", read(file, 5).unwrap_err());
        assert!(
            error.starts_with("log: this is not a MONITOR log") && error.contains(cause),
            "{error}"
        );
    }
    assert_eq!(read(b"OK\n", 5).unwrap(), (Vec::new(), None));
}

#[test]
fn endless_noise_is_refused_early() {
    for byte in [0, b'\n'] {
        let mut noise = io::repeat(byte).take(100 * MAX_PREAMBLE);
        assert!(Log::open("log", &mut noise).unwrap().advance().is_err());
        assert!(noise.limit() > 98 * MAX_PREAMBLE);
    }
}
