//! What holds for every verb.

use std::process::{Command, Stdio};

use crate::support::{cudatrace, cudatrace_without_shim, succeed};
use crate::{assert_has, done, saxpy};

fn verbs() -> Vec<String> {
    let help = succeed(cudatrace_without_shim().arg("--help"));
    let list = help.split("Commands:\n").nth(1).unwrap().split("\n\n").next().unwrap();
    let words = list.lines().filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let verbs = Vec::from_iter(words.filter(|word| !["", "help"].contains(word)).map(str::to_owned));
    assert!(verbs.len() >= 7, "{help}");
    verbs
}

#[test]
fn every_help_has_an_example_of_its_verb() {
    for verb in verbs() {
        for flag in ["-h", "--help"] {
            let help = succeed(cudatrace_without_shim().args([&verb, flag]));
            let examples = help.split_once("\nExample").unwrap_or_default().1;
            assert!(examples.contains(&format!("cudatrace {verb}")), "{help}");
        }
    }
}

#[test]
fn completions_know_every_verb_and_work_in_bash() {
    let script = |shell| succeed(cudatrace_without_shim().args(["completions", shell]));
    let verbs = verbs();
    for shell in ["bash", "zsh", "fish"] {
        assert_has(&script(shell), &Vec::from_iter(verbs.iter().map(String::as_str)));
    }
    let complete = r#"source <("$0" completions bash)
        COMP_WORDS=(cudatrace show --fol) COMP_CWORD=2
        _cudatrace cudatrace --fol show
        echo "${COMPREPLY[@]}""#;
    let offered = succeed(Command::new("bash").args(["-c", complete, env!("CARGO_BIN_EXE_cudatrace")]));
    assert_eq!(offered, "--follow\n");
}

#[test]
fn no_color_wins_even_where_colour_is_forced() {
    let help =
        |no_color| succeed(cudatrace_without_shim().arg("--help").env("CLICOLOR_FORCE", "1").env("NO_COLOR", no_color));
    assert!(help("").contains('\x1b'));
    assert!(!help("1").contains('\x1b'));
}

#[test]
fn a_wrong_call_gives_2() {
    for args in [&[][..], &["shwo"], &["show"], &["show", "absent"], &["show", ".", "--last", "x"]] {
        let ended = done(cudatrace_without_shim().args(args));
        assert_eq!((ended.status.code(), &*ended.stdout), (Some(2), ""), "{args:?}");
    }
}

fn closed_pipe() -> Stdio {
    std::io::pipe().unwrap().1.into()
}

#[test]
fn a_closed_pipe_is_a_quiet_end() {
    let (job, app) = (crate::show::job(), saxpy());
    let (trace, app) = (job.path().to_str().unwrap(), app.to_str().unwrap());
    for args in [
        &["--help"][..],
        &["lib"],
        &["completions", "zsh"],
        &["show", trace],
        &["show", trace, "--json"],
        &["top", trace],
        &["report", trace],
        &["report", trace, "--json"],
        &["report", trace, "--csv"],
    ] {
        let ended = cudatrace().args(args).stdout(closed_pipe()).output().unwrap();
        let said = String::from_utf8_lossy(&ended.stderr);
        assert!(ended.status.success() && !said.contains("pipe"), "{args:?}: {said}");
    }
    let folder = tempfile::tempdir().unwrap();
    for (args, code) in
        [(&["show", trace][..], 0), (&["show", "absent"], 2), (&["run", "false"], 1), (&["record", app, "1"], 0)]
    {
        let mut command = cudatrace();
        let ended = command.current_dir(&folder).args(args).stderr(closed_pipe()).output();
        assert_eq!(ended.unwrap().status.code(), Some(code), "{args:?}");
    }
}
