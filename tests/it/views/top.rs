//! `keyweir top` in a real terminal.

use std::process::Command;
use std::time::Instant;

use rustix::process::{Pid, kill_process};
use tempfile::TempDir;

use super::{ESCAPE_KEY_SHOWN, MARKUP_CLIENT, MARKUP_KEY, awkward_scene};
use crate::support::{
    Finished, Keyweir, PATIENCE, Port, Redis, Signal, eventually, keyweir, keyweir_command,
};

/// A private tmux server. Its one pane runs `top`, then says how that left the terminal.
struct Terminal {
    directory: TempDir,
}

impl Terminal {
    fn top(admin: &str) -> Self {
        let terminal = Self { directory: TempDir::new().unwrap() };
        let script = r#"before=$(stty -g)
            sh -c 'echo $$ >pid; exec "$@"' - "$0" top --interval 200ms --admin "$1"
            echo "exit $?"; [ "$(stty -g)" = "$before" ] && echo "modes restored"; read -r _"#;
        let binary = keyweir_command().get_program().display().to_string();
        let session = ["new-session", "-d", "-x", "120", "-y", "30", "sh", "-c", script];
        terminal.tmux(&[&session[..], &[&binary, admin]].concat()).success();
        terminal
    }

    fn tmux(&self, args: &[&str]) -> Finished {
        let mut command = Command::new("tmux");
        command.current_dir(&self.directory).args(["-u", "-f", "/dev/null", "-S"]);
        Finished::of(command.arg(self.directory.path().join("socket")).args(args))
    }

    fn press(&self, keys: &[&str]) {
        self.tmux(&[&["send-keys"], keys].concat()).success();
    }

    #[track_caller]
    fn expect_that(&self, holds: impl Fn(&str) -> bool) {
        let started = Instant::now();
        eventually("the screen", || {
            let screen = self.tmux(&["capture-pane", "-p"]).stdout;
            assert!(holds(&screen) || started.elapsed() < PATIENCE / 2, "it shows:\n{screen}");
            holds(&screen)
        });
    }

    #[track_caller]
    fn expect(&self, texts: &[&str]) {
        self.expect_that(|screen| texts.iter().all(|text| screen.contains(text)));
    }

    #[track_caller]
    fn expect_first_row(&self, start: &str) {
        self.expect_that(|screen| {
            let mut rows = screen.lines().skip_while(|line| !line.starts_with("Key "));
            rows.nth(1).is_some_and(|row| row.starts_with(start))
        });
    }

    #[track_caller]
    fn expect_restored(&self) {
        self.expect(&["exit 0", "modes restored"]);
        let state = self.tmux(&["display", "-p", "#{alternate_on} #{cursor_flag} #{pane_title}"]);
        assert!(state.stdout.starts_with("0 1 ") && !state.stdout.contains("owned"), "{state:?}");
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.tmux(&["kill-server"]);
    }
}

#[test]
fn tabs_sorting_filter_and_detail_work_and_names_stay_text() {
    let redis = Redis::start();
    let (proxy, _traffic) = awkward_scene(&redis);
    let terminal = Terminal::top(&proxy.admin.address());
    terminal.expect(&["keyweir live", "hot key reads", "keys command", "Evidence"]);

    terminal.press(&["Right"]);
    terminal.expect_first_row("<script>alert(1)");
    terminal.expect(&[ESCAPE_KEY_SHOWN]);
    terminal.press(&["Enter"]);
    let host = proxy.api("overview")["proxies"][0]["host"].as_str().unwrap().to_owned();
    terminal.expect(&[MARKUP_KEY, &format!("{MARKUP_CLIENT}, {host}"), "GET (", "Since"]);
    terminal.press(&["Enter", "s", "s"]);
    terminal.expect_first_row("config:blob");
    terminal.press(&["/", "OWNED", "Enter"]);
    terminal.expect_first_row(ESCAPE_KEY_SHOWN);

    terminal.tmux(&["resize-window", "-x", "40", "-y", "6"]).success();
    terminal.expect(&[" 1  2 Hot keys  3 ", ESCAPE_KEY_SHOWN, "q quit"]);
    terminal.press(&["q"]);
    terminal.expect_restored();
}

#[test]
fn it_outlives_the_proxy_and_finds_it_again() {
    let redis = Redis::start();
    let mut proxy = Keyweir::start(&redis);
    let terminal = Terminal::top(&proxy.admin.address());
    terminal.expect(&["keyweir live", "no traffic"]);
    proxy.process.kill();
    terminal.expect(&["keyweir disconnected", &proxy.admin.address()]);
    proxy.restart();
    terminal.expect(&["keyweir live"]);
    terminal.press(&["C-c"]);
    terminal.expect_restored();
}

#[test]
fn a_signal_restores_the_terminal() {
    let silent = Port::reserve();
    let terminal = Terminal::top(&silent.address());
    terminal.expect(&["keyweir disconnected"]);
    let pid = std::fs::read_to_string(terminal.directory.path().join("pid")).unwrap();
    kill_process(Pid::from_raw(pid.trim().parse().unwrap()).unwrap(), Signal::TERM).unwrap();
    terminal.expect_restored();
}

#[test]
fn without_a_terminal_it_points_to_report() {
    let top = keyweir(&["top", "--admin", &Port::reserve().address()]);
    assert_eq!((top.code, top.stdout.as_str()), (Some(1), ""));
    assert!(top.stderr.contains("keyweir report"), "{}", top.stderr);
}

#[test]
fn a_window_or_an_interval_out_of_range_is_a_usage_error() {
    for (flag, value, limit) in
        [("--window", "1h", "15m"), ("--window", "0", "0s"), ("--interval", "1ms", "100ms")]
    {
        let top = keyweir(&["top", "--admin", &Port::reserve().address(), flag, value]);
        assert!(top.code == Some(2) && top.stderr.contains(limit), "{top:?}");
    }
}
