use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

#[test]
fn text_is_cleaned_as_people_and_models_save_it() {
    for code in [
        "\u{feff}a\r\nb\r\n",
        "a\rb\r",
        "```python\na\nb\n```",
        "\n  ```\r\na\r\nb\r\n  ```\r\n\r\n",
        "~~~~ py\na\nb\n~~~~\n",
    ] {
        assert_eq!(program(code).source, "a\nb\n", "{code:?}");
    }
    let inner = "s = '''\n```sh\nmake\n```\n'''\n";
    assert_eq!(program(inner).source, inner);
    assert_eq!(program(&format!("```python\n{inner}```")).source, inner);
    assert_eq!(program("```\n```").source, "");
}

#[test]
fn a_syntax_error_reads_like_pythons() {
    let error = analyse("x = 1\nif x:\n    é = (1 1)\n", &[], None).unwrap_err();
    assert_eq!((&*error.kind, error.line), ("SyntaxError", Some(3)));
    let expected = "  File \"<code>\", line 3\n    é = (1 1)\n           ^\nSyntaxError: ";
    assert!(error.traceback.starts_with(expected), "{}", error.traceback);
}

#[test]
fn what_cpython_would_not_compile_is_an_error() {
    for code in
        ["class A:\n return 1", "\nbreak", "\nyield", "def f():\n await x", "\n'\0'", "\nf(\n\n"]
    {
        let error = analyse(code, &[], None).unwrap_err();
        assert_eq!((&*error.kind, error.line), ("SyntaxError", Some(2)), "{code:?}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), ..ProptestConfig::default() })]

    #[test]
    fn positions_count_lines_and_characters(text in "[aé🦀\n]{0,600}") {
        let program = program(&format!("'''{text}'''"));
        let (mut line, mut column) = (1, 1);
        for (offset, character) in program.source.char_indices() {
            prop_assert_eq!(program.position(offset as u32), (line, column));
            (line, column) = if character == '\n' { (line + 1, 1) } else { (line, column + 1) };
        }
    }
}
