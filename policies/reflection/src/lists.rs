//! What is denied unless the settings say otherwise.

/// Builtins that run text as code, or hand out a namespace.
#[rustfmt::skip]
pub const BUILTINS: &[&str] = &[
    "__builtins__", "__import__", "__loader__", "__spec__", "breakpoint", "compile", "eval", "exec",
    "globals", "locals", "vars",
];

/// The builtins that LocalCodeAct blocks besides.
#[rustfmt::skip]
pub const LOCAL_CODE_ACT: &[&str] = &[
    "copyright", "credits", "delattr", "dir", "exit", "getattr", "hasattr", "help", "input",
    "license", "open", "quit", "setattr",
];

/// Attributes that lead from an ordinary object to builtins, modules, code or frames.
#[rustfmt::skip]
pub const ATTRIBUTES: &[&str] = &[
    // From a function or module to the namespaces and values that it holds.
    "__builtins__", "__closure__", "__defaults__", "__globals__", "__import__", "__kwdefaults__",
    "__loader__", "__self__", "__spec__",
    // To every class of the process, or to `getattr` under another name.
    "__getattribute__", "__reduce__", "__reduce_ex__", "__subclasses__",
    // To code objects, which can be rebuilt and run.
    "__code__", "ag_code", "cr_code", "f_code", "gi_code",
    // To frames and their variables.
    "ag_frame", "cr_frame", "f_back", "f_builtins", "f_globals", "f_locals", "gi_frame", "tb_frame",
];

/// Denied on modules and classes, where they hold the attributes above under computed names.
pub const NAMESPACES: &[&str] = &["__dict__", "__getstate__"];

/// What runs text or bytes as code, or finds objects by a name in a string, and what to use instead.
#[rustfmt::skip]
pub const EVALUATORS: &[(&[&str], &str)] = &[
    (
        &[
            "bdb", "cProfile.run", "cProfile.runctx", "code", "codeop", "doctest",
            "numpy.testing.measure", "numpy.testing.rundocs", "numpy.testing.runstring", "pdb",
            "profile.run", "profile.runctx", "runpy", "timeit.main", "types.CodeType",
        ],
        "Write the code out and call it directly.",
    ),
    (&["pandas.io.pickle", "pandas.read_pickle", "torch.load", "torch.serialization"], NO_PICKLES),
    (
        &[
            "annotationlib", "typing.ForwardRef", "typing.evaluate_forward_ref",
            "typing.get_type_hints", "typing_extensions.evaluate_forward_ref",
            "typing_extensions.get_annotations",
        ],
        "Read `__annotations__`, or use `dataclasses.fields`.",
    ),
    (&["pkgutil.resolve_name", "pydoc.locate"], "Import what you need by name."),
    (&["logging.config"], "Use `logging.basicConfig`, or add handlers yourself."),
    (&["string.Formatter"], "Use an f-string, `str.format` or `string.Template`."),
    (
        &[
            "yaml.CFullLoader", "yaml.CLoader", "yaml.CUnsafeLoader", "yaml.FullLoader",
            "yaml.Loader", "yaml.UnsafeLoader", "yaml.constructor", "yaml.cyaml", "yaml.full_load",
            "yaml.full_load_all", "yaml.loader.FullLoader", "yaml.loader.Loader",
            "yaml.loader.UnsafeLoader", "yaml.unsafe_load", "yaml.unsafe_load_all",
        ],
        "Use `yaml.safe_load`.",
    ),
];

pub const NO_PICKLES: &str =
    "Loading a pickle can run code. Keep data as CSV, JSON, Parquet or plain `.npy` files.";

/// What to write instead of a denied builtin.
pub fn instead_of(builtin: &str) -> Option<&'static str> {
    Some(match builtin {
        "eval" | "exec" | "compile" => {
            "Write the code out. To read a literal from text, use `ast.literal_eval` or `json.loads`."
        }
        "globals" | "locals" | "vars" => {
            "Keep values that you look up by name in a dict. To see whether a variable is set, \
             catch `NameError`."
        }
        "__import__" | "__loader__" | "__spec__" => "Use a plain `import` statement.",
        "__builtins__" => "Use builtins by their bare names.",
        "breakpoint" => "There is no debugger. Print the values that you want to see.",
        _ => return None,
    })
}

/// The same for a denied attribute.
pub fn instead_of_attribute(name: &str) -> Option<&'static str> {
    Some(match name {
        "__dict__" => {
            "List the names of a module or class with `dir`, and write out those you need."
        }
        "__subclasses__" => "Keep a list of your classes, filled in by `__init_subclass__`.",
        "tb_frame" => "Use `traceback.extract_tb` or `traceback.format_exc`.",
        _ => return None,
    })
}

/// Functions that are harmless with some arguments, and what makes a call of each so.
pub const CONDITIONAL: &[(&str, Condition)] = &[
    ("builtins.getattr", Condition::LiteralAt(1)),
    ("operator.methodcaller", Condition::LiteralAt(0)),
    ("operator.attrgetter", Condition::AllLiteral),
    ("functools.wraps", Condition::AtMost(1)),
    ("functools.update_wrapper", Condition::AtMost(2)),
    ("timeit.timeit", Condition::TimesLambda),
    ("timeit.repeat", Condition::TimesLambda),
    ("timeit.Timer", Condition::TimesLambda),
    ("pandas.eval", Condition::PlainFormula),
    ("numpy.load", Condition::NoPickle),
];

#[derive(Clone, Copy, PartialEq)]
pub enum Condition {
    /// The attribute's name, at this position, is a literal.
    LiteralAt(usize),
    AllLiteral,
    /// Further arguments would name attributes to copy.
    AtMost(usize),
    /// What is timed is a `lambda`, and so not a string.
    TimesLambda,
    PlainFormula,
    NoPickle,
}
