use serde_json::json;
use xdna_checkpoint::{Error, Message, Tokenizer};

use crate::folder_writer::Folder;
use crate::gguf_writer::Gguf;
use crate::{open, refused};

fn of_folder(folder: Folder) -> Result<Tokenizer, Error> {
    folder.open().unwrap().tokenizer()
}

fn of_file(file: Gguf) -> Result<Tokenizer, Error> {
    open(&file).unwrap().tokenizer()
}

fn user(content: &str) -> [Message; 1] {
    [Message { role: "user".into(), content: content.into() }]
}

fn decode(tokenizer: &Tokenizer, tokens: &[u32]) -> String {
    let mut decoder = tokenizer.decoder();
    tokens.iter().map(|&token| decoder.push(token)).collect::<String>() + &decoder.finish()
}

fn render(template: &str) -> Result<String, Error> {
    let tokenizer = of_folder(Folder::llama().file("chat_template.jinja", template)).unwrap();
    Ok(decode(&tokenizer, &tokenizer.chat(&user(" <é> "))?))
}

#[test]
fn text_comes_back_in_whole_characters() {
    let tokenizer = of_folder(Folder::llama()).unwrap();
    let text = "the  café 日本語 🦀\n\0";
    assert_eq!(decode(&tokenizer, &tokenizer.encode(text).unwrap()), text);
    let mut decoder = tokenizer.decoder();
    let pushed = [0xc3, 300, 0xa9, u32::MAX, 0xff, 0xe6].map(|token| decoder.push(token));
    assert_eq!(pushed, ["", "", "é", "", "\u{fffd}", ""]);
    assert_eq!([decoder.finish(), decoder.finish()], ["\u{fffd}", ""]);

    let mut random = fastrand::Rng::with_seed(4);
    let bytes: Vec<_> = (0..5000).map(|_| random.u8(..)).collect();
    let tokens: Vec<_> = bytes.iter().map(|&byte| byte.into()).collect();
    assert_eq!(decode(&tokenizer, &tokens), String::from_utf8_lossy(&bytes));
}

#[test]
fn a_chat_ends_where_the_answer_starts() {
    let tokenizer = of_folder(Folder::llama()).unwrap();
    let expected = tokenizer.encode("<|im_start|>user\nhi<|im_end|>\n<|im_start|>assistant\n");
    assert_eq!(tokenizer.chat(&user("hi")), expected);
    assert_eq!((expected.unwrap()[0], tokenizer.stop_tokens()), (299, &[300][..]));
}

#[test]
fn a_list_of_templates_gives_its_default() {
    let templates = json!([
        { "name": "tool_use", "template": "no" },
        { "name": "default", "template": "{{ bos_token }}" },
    ]);
    let settings =
        json!({ "chat_template": templates, "bos_token": { "content": "<|im_start|>" } });
    let tokenizer = of_folder(Folder::llama().file("tokenizer_config.json", settings)).unwrap();
    assert_eq!(tokenizer.chat(&[]).unwrap(), [299]);
}

#[test]
fn templates_behave_as_in_transformers() {
    for (template, expected) in [
        ("  {% if true %}\na\n  {% endif %}\nb\n", "a\nb"),
        ("{{ messages[0].content.strip().startswith('<') and 'yes' }}", "yes"),
        ("{{ messages | tojson }}", r#"[{"role": "user", "content": " <é> "}]"#),
        ("{{ [1] | tojson(indent=2) }}", "[\n  1\n]"),
        ("{{ strftime_now('%d %b %Y') | length }}", "11"),
        ("{% for n in [1, 2] %}{{ n }}{% break %}{% endfor %}", "1"),
        ("{%- generation -%} a {%- endgeneration %}", "a"),
        ("{% if tools is none and tools is not iterable %}a{% endif %}", "a"),
    ] {
        assert_eq!(render(template).unwrap(), expected);
    }
}

#[test]
fn bad_templates_end_in_errors() {
    let nest = format!("{{% set n.a = {}n.a{} %}}", "[".repeat(20), "]".repeat(20));
    for (template, cause) in [
        ("{{ raise_exception('Roles must alternate') }}", "Roles must alternate"),
        ("{% set n = namespace() %}{% set n.a = n %}{{ n }}", "uses `n` as a value"),
        ("{% set pair = namespace(), 1 %}", "uses `namespace` as a value"),
        ("{% set make = namespace %}", "uses `namespace` as a value"),
        (
            "{% set n = namespace() %}{% for a in range(70) %}{% set n.a = [n.a] %}{% endfor %}{{ n.a | tojson }}",
            "too deeply",
        ),
        ("{% if %}", "syntax error"),
        ("{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}", "steps"),
        (
            "{% set n = namespace(s='a') %}\
             {% for a in range(33) %}{% set n.s = n.s ~ n.s %}{% endfor %}",
            "chat",
        ),
        ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "recursion"),
        ("{{ 'a' * 9000000 }}", "chat"),
        (&format!("{{{{ 1{} }}}}", "+a".repeat(4000)), "chat template failed"),
        (
            &format!(
                "{{% set n = namespace() %}}{{% for a in range(99999) %}}{nest}{{% endfor %}}"
            ),
            "steps",
        ),
        (&" ".repeat(100_000), "longer than"),
    ] {
        refused(render(template), cause);
    }
}

#[test]
fn a_missing_or_damaged_tokenizer_is_named() {
    refused(of_folder(Folder::llama().without("tokenizer.json")), "tokenizer.json is missing");
    let tokenizer = of_folder(Folder::llama().without("tokenizer_config.json")).unwrap();
    refused(tokenizer.chat(&user("hi")), "--raw");
    let single = json!([{ "SpecialToken": { "id": "x", "type_id": 0 } }]);
    let processor =
        json!({ "type": "TemplateProcessing", "single": single, "pair": [], "special_tokens": {} });
    for (key, value, cause) in [
        ("/model/merges/0", json!(["ta", "ta"]), "no token"),
        ("/model/vocab/z", json!(u32::MAX), "past the limit"),
        ("/decoder", json!(null), "decoders"),
        ("/decoder", json!({ "type": "Unheard" }), "tokenizer.json"),
        ("/pre_tokenizer", json!({ "type": "FixedLength", "length": 0 }), "tokenizer.json"),
    ] {
        let edit = |json: &mut serde_json::Value| *json.pointer_mut(key).unwrap() = value;
        refused(of_folder(Folder::llama().edit("tokenizer.json", edit)), cause);
    }
    let folder = Folder::llama().edit("tokenizer.json", |json| json["post_processor"] = processor);
    refused(of_folder(folder), "does not define");

    let llama = || Gguf::model("llama");
    refused(of_file(llama()), "no tokenizer");
    refused(of_file(llama().string("tokenizer.ggml.model", "bert")), "bert");
    refused(of_file(llama().byte_level("tekken")), "tekken");
    let merges = llama().byte_level("qwen2").strings("tokenizer.ggml.merges", &["1111 1111"]);
    refused(of_file(merges), "no token");
}

#[test]
fn each_pre_tokenizer_splits_in_its_own_way() {
    for (pre, expected) in [
        ("gpt-2", &[10, 14, 3, 8][..]),
        ("default", &[9, 6, 6, 14, 3, 8]),
        ("smollm", &[6, 6, 6, 6, 14, 3, 8]),
        ("qwen2", &[6, 6, 6, 6, 15, 8]),
        ("llama-bpe", &[1, 9, 6, 6, 15, 8]),
    ] {
        let tokenizer = of_file(Gguf::model("llama").byte_level(pre)).unwrap();
        assert_eq!(tokenizer.encode("1111.a ab").unwrap(), expected, "{pre}");
        // Llama 3 takes a word that is a token whole, though no merge makes it.
        let word: &[u32] = if pre == "llama-bpe" { &[1, 11, 2] } else { &[1, 4, 3, 2] };
        assert_eq!(tokenizer.chat(&user("ba")).unwrap(), word);
        assert!(tokenizer.encode("azb").unwrap().ends_with(&[3, 4]), "merged across a gap");
        assert_eq!(decode(&tokenizer, &[1, 8, 12, 13]), " abé");
    }
}

#[test]
fn sentence_piece_merges_by_score_and_falls_back_to_bytes() {
    let tokenizer = of_file(Gguf::model("llama").sentence_piece()).unwrap();
    for (text, expected) in [
        ("", &[1][..]),
        ("aba", &[1, 8, 7]),
        ("  ", &[1, 9, 5]),
        ("é</s>a?", &[1, 5, 10, 11, 2, 8, 0]),
    ] {
        assert_eq!(tokenizer.encode(text).unwrap(), expected, "{text}");
    }
    assert_eq!(decode(&tokenizer, &[1, 8, 10, 11, 2]), " aé");
    assert_eq!(tokenizer.stop_tokens(), [2]);
}
