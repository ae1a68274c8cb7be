//! `generate`, and `plan` for a language model.

use std::process::Command;

use xdna_checkpoint::{Architecture, seeded};

use crate::shell::Shell;

fn with_model() -> Shell {
    let shell = Shell::new();
    seeded::write(&shell.path("model"), Architecture::Llama, 1).unwrap();
    shell
}

fn generate(shell: &Shell, arguments: &str) -> serde_json::Value {
    let (status, messages) =
        shell.run(&format!("generate model --device sim --report r.json {arguments}"));
    assert_eq!(status, Some(0), "{messages}");
    shell.json("r.json")
}

#[test]
fn a_prompt_gets_its_template_and_the_report_its_times() {
    let shell = with_model();
    let report = generate(&shell, "--prompt Hi --max-tokens 3 --quantize int4 > text");
    assert_eq!(report["prompt_tokens"][0], 299);
    assert_eq!((&report["times"], &report["ending"]), (&"simulated".into(), &"max_tokens".into()));
    assert_eq!(
        (report["generated_tokens"].as_array().unwrap().len(), &report["submissions"]),
        (3, &4.into())
    );
    let [prefill, decode] =
        ["prefill_seconds", "decode_seconds_per_token"].map(|key| report[key].as_f64().unwrap());
    assert!(0.0 < decode && decode < prefill);
    assert!(shell.read("text").len() > 1 && shell.read("text").ends_with(b"\n"));
}

#[test]
fn a_seed_repeats_its_sample_and_standard_input_is_a_prompt() {
    let shell = with_model();
    shell.write("prompt", "AB");
    let sample =
        |arguments| generate(&shell, &format!("--raw --temperature 1 --max-tokens 4 {arguments}"));
    let [first, same, other] =
        ["--seed 1 --prompt AB", "--seed 1 < prompt", "--seed 2 --prompt AB"].map(sample);
    assert_eq!(first["prompt_tokens"], serde_json::json!([65, 66]));
    assert!(
        first["generated_tokens"] == same["generated_tokens"]
            && first["generated_tokens"] != other["generated_tokens"]
    );
}

#[test]
fn a_terminal_chats_and_keeps_the_cache() {
    let shell = with_model();
    let chat = "
import os, pty, subprocess, sys
ours, theirs = pty.openpty()
os.write(ours, b'x' * 150 + b'\\ny\\n\\x04')
sys.exit(subprocess.run(sys.argv[1:], stdin=theirs).returncode)";
    let arguments = "generate model --device sim --max-tokens 1 --report r.json".split(' ');
    let mut command = Command::new("python3");
    command
        .args(["-c", chat, env!("CARGO_BIN_EXE_xdna-accel")])
        .args(arguments)
        .current_dir(shell.path(""));
    let output = command.output().unwrap();
    let messages = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{messages}");
    let report = shell.json("r.json");
    let (cached, all) = (
        report["cached_tokens"].as_u64().unwrap(),
        report["prompt_tokens"].as_array().unwrap().len(),
    );
    assert!(cached > 150 && all > cached as usize + 10, "{report}");
}

#[test]
fn what_cannot_run_is_refused_by_name() {
    let shell = with_model();
    let refuses = |arguments: &str, words: &str| {
        let (status, messages) = shell.run(&format!("generate --device sim {arguments}"));
        assert!(status == Some(1) && messages.contains(words), "{arguments}: {messages}");
    };
    refuses("model --prompt Hello --context 4", "the context is full: it holds 4 tokens");
    refuses("model --raw --prompt AB --context 3 --report r.json", "and 4 are needed");
    assert_eq!(shell.json("r.json")["generated_tokens"].as_array().unwrap().len(), 2);
    refuses("model --prompt A --context 1025", "from 1 to 1024");
    refuses("model --prompt A --temperature -1", "temperature");
    refuses("model --raw --prompt ''", "no tokens");
    refuses("model < /dev/null", "there is no prompt");
    refuses("model --prompt A --report model/config.json", "config.json");
    refuses("nobody/nothing --prompt A", "hf download nobody/nothing");
    std::fs::remove_file(shell.path("model/tokenizer.json")).unwrap();
    refuses("model --prompt A", "tokenizer.json");
    shell.write("model/model.safetensors", &shell.read("model/model.safetensors")[..100_000]);
    refuses("model --prompt A", "truncated");
    let config = String::from_utf8(shell.read("model/config.json")).unwrap();
    shell.write("model/config.json", config.replace("llama", "gemma").replace("Llama", "Gemma"));
    refuses("model --prompt A", "emma");
}

#[test]
fn plan_picks_the_highest_precision_that_fits() {
    let shell = with_model();
    for (memory, wanted) in [
        ("2MiB", Some("as given")),
        ("600KiB", Some("INT8")),
        ("400KiB", Some("INT4")),
        ("100KiB", None),
    ] {
        let (status, messages) =
            shell.run(&format!("plan model --context 64 --memory {memory} --report r.json"));
        assert_eq!(status, Some(0), "{messages}");
        assert_eq!(shell.json("r.json")["highest_that_fits"].as_str(), wanted, "{messages}");
    }
}
