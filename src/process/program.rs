//! Names a process by its program and its script, such as `python3 worker.py`.
//!
//! A command line often holds secrets: `redis-cli -a PASSWORD`, `python -c CODE`. So an argument
//! is shown only if it is certainly the script. That takes a known interpreter, and only known
//! options before the script. In every other case the program's name stands alone.
//!
//! A process can also overwrite its command line with any title. The program's name therefore
//! comes from the executable file, and the command line is read only if it starts with that name.

use std::path::Path;

use crate::key::{escape, shorten};

/// The options that may come before an interpreter's script. Each list is separated by spaces.
struct Interpreter {
    programs: &'static str,
    /// Options without a value. One that ends in `*` has its value attached, as in `-Xmx1g`.
    flags: &'static str,
    /// Options whose value is the next argument, or follows an `=`.
    with_value: &'static str,
    /// Options that are shown, because the script follows them.
    before_script: &'static str,
}

const INTERPRETERS: [Interpreter; 7] = [
    Interpreter {
        programs: "python pypy",
        flags: "-u -B -E -I -O -OO -P -s -S -q -b -bb -W* -X*",
        with_value: "-W -X",
        before_script: "-m",
    },
    Interpreter {
        programs: "node nodejs bun deno",
        flags: "run --enable-source-maps --expose-gc --no-warnings --inspect",
        with_value: "-r --require --import --env-file --max-old-space-size",
        before_script: "",
    },
    Interpreter {
        programs: "java",
        flags: "-server -ea -D* -X* -javaagent:* -agentlib:* -verbose:*",
        with_value: "-cp -classpath --class-path --add-opens --add-exports --add-modules",
        before_script: "-jar",
    },
    Interpreter { programs: "php", flags: "-n -f", with_value: "-d -c", before_script: "" },
    Interpreter { programs: "ruby perl", flags: "-w -I*", with_value: "-I", before_script: "" },
    Interpreter { programs: "bash", flags: "-e -u -x -eu", with_value: "", before_script: "" },
    Interpreter { programs: "dotnet lua luajit", flags: "", with_value: "", before_script: "" },
];

/// The escaped name of the process that runs `executable` with the command line `arguments`.
pub(super) fn name(executable: &Path, arguments: &[String]) -> Option<String> {
    let file = executable.file_name()?.to_string_lossy();
    // Linux adds this after an upgrade has replaced the file.
    let file = file.trim_end_matches(" (deleted)");
    let mut arguments = arguments.iter().map(String::as_str);
    // `python3` is a link to `python3.13`, and people know it by the name that they typed.
    let typed =
        arguments.next().map(base_name).filter(|typed| unversioned(typed) == unversioned(file));
    let name = match typed.filter(|typed| file.starts_with(typed)) {
        Some(typed) => match script(unversioned(file), arguments) {
            Some(script) => format!("{typed} {script}"),
            None => typed.to_owned(),
        },
        None => file.to_owned(),
    };
    Some(escape(&shorten(name.as_bytes())))
}

fn script<'a>(program: &str, mut arguments: impl Iterator<Item = &'a str>) -> Option<String> {
    let has = |list: &str, word: &str| list.split_whitespace().any(|known| known == word);
    let interpreter = INTERPRETERS.iter().find(|known| has(known.programs, program))?;
    loop {
        let argument = arguments.next()?;
        let mut prefixes = interpreter.flags.split(' ').filter_map(|flag| flag.strip_suffix('*'));
        let has_own_value = prefixes.any(|prefix| argument.starts_with(prefix))
            || argument.split_once('=').is_some_and(|(name, _)| has(interpreter.with_value, name));
        if has(interpreter.before_script, argument) {
            return Some(format!("{argument} {}", script_name(arguments.next()?)?));
        } else if has(interpreter.with_value, argument) {
            arguments.next();
        } else if !has(interpreter.flags, argument) && !has_own_value {
            return script_name(argument).map(str::to_owned);
        }
    }
}

/// The script's name without its directory. `None` for an option, a URL or anything else unusual.
fn script_name(argument: &str) -> Option<&str> {
    let name = base_name(argument);
    let is_ordinary = name.chars().all(|letter| letter.is_alphanumeric() || "._-".contains(letter));
    let is_path = !argument.starts_with('-') && !argument.contains([':', '=']);
    (is_path && is_ordinary && !name.is_empty()).then_some(name)
}

fn base_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn unversioned(program: &str) -> &str {
    program.trim_end_matches(|letter: char| letter.is_ascii_digit() || letter == '.')
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The arguments in `line` are separated by `|`.
    fn named(executable: &str, line: &str) -> String {
        name(Path::new(executable), &Vec::from_iter(line.split('|').map(str::to_owned))).unwrap()
    }

    #[test]
    fn an_interpreter_is_shown_with_its_script() {
        for (executable, line, shown) in [
            ("/usr/bin/python3.13", "python3|worker.py|--token|SECRET", "python3 worker.py"),
            ("/bin/python3.13", "/venv/bin/python|-u|-X|dev|/venv/bin/celery", "python celery"),
            ("/bin/python3.13 (deleted)", "python3|-m|rq.cli|SECRET", "python3 -m rq.cli"),
            ("/bin/node", "node|--max-old-space-size=900|-r|dotenv|dist/api.js", "node api.js"),
            ("/jdk/java", "java|-Dpass=SECRET|-Xmx1g|-jar|/a/shop.jar|x", "java -jar shop.jar"),
            ("/jdk/java", "java|-cp|a.jar:b.jar|com.shop.Main|SECRET", "java com.shop.Main"),
            ("/bin/php8.3", "php|-d|pass=SECRET|artisan|queue:work", "php artisan"),
        ] {
            assert_eq!(named(executable, line), shown);
        }
    }

    #[test]
    fn no_other_argument_is_ever_shown() {
        for (executable, line, shown) in [
            ("/bin/redis-cli", "redis-cli|-a|SECRET|get|x", "redis-cli"),
            ("/app/server", "./server|SECRET", "server"),
            ("/bin/python3.13", "python3|-c|SECRET|SECRET", "python3"),
            ("/bin/python3.13", "python3|-uc|SECRET", "python3"),
            ("/bin/python3.13", "python3|-|SECRET", "python3"),
            ("/bin/python3.13", "python3|--new-option|SECRET|app.py", "python3"),
            ("/bin/node", "node|-e|SECRET", "node"),
            ("/bin/node", "node|--eval=1|SECRET", "node"),
            ("/bin/deno", "deno|run|https://example.com/SECRET", "deno"),
            ("/bin/php8.3", "php|-r|SECRET", "php"),
            ("/bin/php8.3", "php|--|SECRET", "php"),
            ("/bin/perl", "perl|-we|SECRET", "perl"),
            ("/bin/bash", "bash|-c|SECRET", "bash"),
            ("/jdk/java", "java|@SECRET", "java"),
        ] {
            assert_eq!(named(executable, line), shown);
        }
    }

    #[test]
    fn a_rewritten_title_is_ignored() {
        assert_eq!(named("/bin/ruby3.3", "sidekiq 7.2 SECRET [0 of 5 busy]"), "ruby3.3");
        assert_eq!(named("/bin/python3.13", "python3 -c SECRET"), "python3.13");
        assert_eq!(named("/bin/python3.13", "worker|SECRET"), "python3.13");
        assert_eq!(named("/bin/a\x1b[2J", ""), r"a\x1b[2J");
    }
}
