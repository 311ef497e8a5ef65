use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

#[test]
fn text_is_cleaned_as_people_and_models_save_it() {
    for (code, checked) in [
        ("\u{feff}a\r\nb\r\n", "a\nb\n"),
        ("a\rb\r", "a\nb\n"),
        ("```python\na\nb\n```", "\na\nb\n"),
        ("\n  ```\r\n  a\r\n  ```\r\n", "\n\na\n\n"),
        ("~~~~ py\na\n~~~~\n", "\na\n\n"),
        ("```py\na", "\na"),
        ("a\n```", "a\n"),
        ("```py\na```", "\na"),
        ("```py\na\n```\n```", "\na\n\n"),
        ("```py\na\n```\n# then\n```Python\nb\n```", "\na\n\n# then\n\nb\n"),
        ("```python a + 1```", "a + 1"),
        ("```\n```", "\n"),
        ("# why\n\tif a:\n\t\tb(\n1)\n", "# why\nif a:\n\tb(\n1)\n"),
        ("  s = '''\n  a\n\n   b\n  '''", "s = '''\na\n\n b\n'''"),
        ("  s = '''\n  a\nb'''\n  s", "s = '''\n  a\nb'''\ns"),
        ("%matplotlib inline\n  %config a='\n b", "\n\nb"),
        ("if a:  # why\n %load_ext x\nb", "if a:  # why\n pass\nb"),
    ] {
        assert_eq!(program(code).source, checked, "{code:?}");
    }
    for code in ["s = '''\n```sh\n!make\n```\n'''\n", "(a\n% b\n!= c)", "a \\\n% b", "~~~a"] {
        assert_eq!(program(code).source, code);
    }
}

#[test]
fn text_with_no_clear_reading_is_told_what_to_send() {
    for (code, line, says) in [
        ("Here's the code:\n```python\na\n```", 1, "outside the Markdown fence"),
        ("```python\na\n```\nDone", 4, "outside the Markdown fence"),
        ("```python\na\n```\n```\n3\n```", 5, "one block of Python"),
        ("```python\nf(a\n```", 2, "'(' was never closed"),
        ("  a\nb", 1, "unexpected indent"),
        ("a\n!pip install b", 2, "cannot be installed"),
        ("%pip install b", 1, "cannot be installed"),
        ("pip install b", 1, "cannot be installed"),
        ("!ls -l", 1, "need a shell"),
        ("files = !ls", 1, "need a shell"),
        ("%%time\na", 1, "`%%time` is a notebook magic, not Python; remove it, and time code"),
    ] {
        let error = analyse(code, &[], None).unwrap_err();
        assert_eq!(error.line, Some(line), "{code:?}");
        assert!(error.message.contains(says), "{code:?}: {}", error.message);
    }
}

#[test]
fn a_syntax_error_reads_like_pythons() {
    let error = analyse("x = 1\nif x:\n    é = (1 1)\n", &[], None).unwrap_err();
    assert_eq!((&*error.kind, error.line), ("SyntaxError", Some(3)));
    let expected = "  File \"<code>\", line 3\n    é = (1 1)\n         ^\nSyntaxError: ";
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
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), cases: 3000, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn cleaning_keeps_every_line_and_any_text_gets_a_verdict(
        text in r"(```|~~~|py|\n|\n| |\t|%config|!|f'|'|'''|\{|\}|\(|\)|:|#|\\|é|“|a|=){0,24}"
    ) {
        match analyse(&text, &[], None) {
            Ok(program) if text.trim_end().contains('\n') => {
                prop_assert_eq!(program.source.matches('\n').count(), text.matches('\n').count());
            }
            Ok(_) => {}
            Err(error) => prop_assert_eq!(error.kind, "SyntaxError"),
        }
    }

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
