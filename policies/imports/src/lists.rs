//! What is allowed and denied unless the settings say otherwise. An entry covers all within it.

/// Standard modules that compute, or handle text, dates, data formats, files and threads.
#[rustfmt::skip]
pub const STANDARD: &[&str] = &[
    "abc", "argparse", "array", "ast", "asyncio", "atexit", "base64", "binascii", "bisect", "bz2",
    "calendar", "cmath", "codecs", "collections", "colorsys", "compression", "concurrent.futures",
    "configparser", "contextlib", "contextvars", "copy", "csv", "dataclasses", "datetime",
    "decimal", "difflib", "email", "enum", "errno", "filecmp", "fileinput", "fnmatch", "fractions",
    "functools", "getopt", "gettext", "glob", "graphlib", "gzip", "hashlib", "heapq", "hmac",
    "html", "http.HTTPMethod", "http.HTTPStatus", "http.cookies", "io", "ipaddress", "itertools",
    "json", "keyword", "locale", "logging", "lzma", "math", "mimetypes", "ntpath", "numbers",
    "operator", "optparse", "pathlib", "platform", "plistlib", "pprint", "queue", "quopri",
    "random", "re", "reprlib", "sched", "secrets", "shlex", "shutil", "sqlite3", "stat",
    "statistics", "string", "stringprep", "struct", "tarfile", "tempfile", "textwrap", "threading",
    "time", "timeit", "token", "tokenize", "tomllib", "traceback", "types", "typing",
    "unicodedata", "unittest", "urllib.error", "urllib.parse", "uuid", "warnings", "wave",
    "weakref", "xml", "zipfile", "zlib", "zoneinfo",
];

/// Packages for data, text, images, documents and cryptography.
#[rustfmt::skip]
pub const PACKAGES: &[&str] = &[
    "Bio", "Crypto", "Cryptodome", "IPython.core.display", "IPython.display", "Levenshtein", "PIL",
    "PyPDF2", "altair", "argon2", "arrow", "astropy", "attr", "attrs", "babel", "barcode", "bcrypt",
    "blake3", "bokeh", "bs4", "cachetools", "catboost", "chardet", "charset_normalizer",
    "cryptography", "cv2", "cvxpy", "cycler", "dateutil", "defusedxml", "docx", "duckdb", "ecdsa",
    "emoji", "faker", "fastparquet", "fitz", "folium", "fpdf", "ftfy", "fuzzywuzzy", "gensim",
    "geopandas", "geopy.distance", "gmpy2", "h5py", "holidays", "html5lib", "humanize", "imageio",
    "imblearn", "inflect", "isodate", "jieba", "jmespath", "jsonschema", "jwt", "keras", "librosa",
    "lightgbm", "lxml", "markdown", "markdown_it", "matplotlib", "more_itertools", "mpl_toolkits",
    "mpmath", "msgpack", "nacl", "natsort", "netCDF4", "networkx", "nltk", "numpy",
    "numpy_financial", "odf", "openpyxl", "orjson", "ortools", "pandas", "patsy", "pdfminer",
    "pdfplumber", "pendulum", "phonenumbers", "pint", "plotly", "polars", "pptx", "prettytable",
    "prophet", "pulp", "pyarrow", "pycountry", "pydantic", "pyecharts", "pygments", "pylab",
    "pymupdf", "pyparsing", "pypdf", "pyproj", "pytz", "pyxlsb", "qrcode", "rapidfuzz", "regex",
    "reportlab", "rsa", "scipy", "seaborn", "shapely", "simplejson", "skimage", "sklearn",
    "sortedcontainers", "soundfile", "spacy", "squarify", "statsmodels", "svgwrite", "sympy",
    "tabulate", "tensorflow", "textblob", "texttable", "thefuzz", "toml", "tomli", "tomli_w",
    "tomlkit", "toolz", "torch", "torchvision", "tqdm", "typing_extensions", "tzdata", "ujson",
    "uncertainties", "unidecode", "wordcloud", "wordninja", "xarray", "xgboost", "xlrd",
    "xlsxwriter", "xlwt", "xmltodict", "yaml",
];

/// Files, paths and facts about the process. What may be done with the environment is for the
/// `environ` policy to say.
#[rustfmt::skip]
const OS: &[&str] = &[
    "os.DirEntry", "os.EX_OK", "os.F_OK", "os.O_APPEND", "os.O_CREAT", "os.O_EXCL", "os.O_RDONLY",
    "os.O_RDWR", "os.O_TRUNC", "os.O_WRONLY", "os.PathLike", "os.R_OK", "os.SEEK_CUR",
    "os.SEEK_END", "os.SEEK_SET", "os.W_OK", "os.X_OK", "os.access", "os.altsep", "os.chdir",
    "os.chmod", "os.close", "os.cpu_count", "os.curdir", "os.devnull", "os.environ", "os.environb",
    "os.extsep", "os.fchmod", "os.fdopen", "os.fsdecode", "os.fsencode", "os.fspath", "os.fstat",
    "os.fsync", "os.fwalk", "os.get_terminal_size", "os.getcwd", "os.getcwdb", "os.getenv",
    "os.getenvb", "os.geteuid", "os.getgid", "os.getpid", "os.getuid", "os.isatty", "os.linesep",
    "os.listdir", "os.lseek", "os.lstat", "os.makedirs", "os.mkdir", "os.name", "os.open",
    "os.pardir", "os.path", "os.pathsep", "os.process_cpu_count", "os.putenv", "os.read",
    "os.readlink", "os.remove", "os.removedirs", "os.rename", "os.renames", "os.replace",
    "os.rmdir", "os.scandir", "os.sep", "os.stat", "os.stat_result", "os.statvfs", "os.strerror",
    "os.terminal_size", "os.times", "os.truncate", "os.uname", "os.unlink", "os.unsetenv",
    "os.urandom", "os.utime", "os.walk", "os.write",
];

/// Streams, exit, and facts about the interpreter. A folder at the end of `sys.path` can shadow no
/// module.
#[rustfmt::skip]
const SYS: &[&str] = &[
    "sys.__stderr__", "sys.__stdin__", "sys.__stdout__", "sys.argv", "sys.byteorder",
    "sys.exc_info", "sys.exception", "sys.executable", "sys.exit", "sys.flags", "sys.float_info",
    "sys.get_int_max_str_digits", "sys.getdefaultencoding", "sys.getfilesystemencoding",
    "sys.getrecursionlimit", "sys.getrefcount", "sys.getsizeof", "sys.hash_info", "sys.hexversion",
    "sys.implementation", "sys.int_info", "sys.intern", "sys.maxsize", "sys.maxunicode",
    "sys.path.append", "sys.platform", "sys.prefix", "sys.set_int_max_str_digits",
    "sys.setrecursionlimit", "sys.stderr", "sys.stdin", "sys.stdlib_module_names", "sys.stdout",
    "sys.version", "sys.version_info",
];

pub const DEFAULT: &[&[&str]] = &[STANDARD, PACKAGES, OS, SYS];

#[rustfmt::skip]
pub const LOCAL_CODE_ACT: &[&[&str]] = &[&[
    "asyncio", "base64", "collections", "dataclasses", "datetime", "decimal", "fractions",
    "functools", "hashlib", "itertools", "json", "math", "os.environ", "os.path", "pathlib",
    "random", "re", "time", "typing", "uuid",
]];

/// The parts of allowed modules that reach processes, the network, importing or tracing.
#[rustfmt::skip]
pub const DENIED: &[&str] = &[
    "asyncio.base_subprocess", "asyncio.create_subprocess_exec", "asyncio.create_subprocess_shell",
    "asyncio.open_connection", "asyncio.open_unix_connection", "asyncio.start_server",
    "asyncio.start_unix_server", "asyncio.subprocess", "asyncio.tools", "asyncio.unix_events",
    "asyncio.windows_events", "asyncio.windows_utils",
    "concurrent.futures.InterpreterPoolExecutor", "concurrent.futures.ProcessPoolExecutor",
    "concurrent.futures.interpreter", "concurrent.futures.process",
    "logging.config", "logging.handlers.DatagramHandler", "logging.handlers.HTTPHandler",
    "logging.handlers.SMTPHandler", "logging.handlers.SocketHandler",
    "logging.handlers.SysLogHandler",
    "threading.setprofile", "threading.setprofile_all_threads", "threading.settrace",
    "threading.settrace_all_threads",
    "torch.distributed", "torch.hub", "torch.multiprocessing", "torch.utils.cpp_extension",
    "unittest.mock.patch",
];

/// Members with names so much their own that they are denied on any object, since the class of an
/// object is not known. Each is lifted by allowing the name as it stands here.
#[rustfmt::skip]
pub const DENIED_ANYWHERE: &[&str] = &[
    "asyncio.loop.create_datagram_endpoint", "asyncio.loop.create_unix_connection",
    "asyncio.loop.create_unix_server", "asyncio.loop.sock_connect", "asyncio.loop.subprocess_exec",
    "asyncio.loop.subprocess_shell",
    "numpy.ctypeslib", "numpy.distutils", "numpy.f2py",
    "sqlite3.Connection.enable_load_extension", "sqlite3.Connection.load_extension",
    "unittest.TestLoader.loadTestsFromName", "unittest.TestLoader.loadTestsFromNames",
];

/// The same, for names that other classes use too: denied only in code that gets an event loop.
pub const DENIED_ON_LOOPS: &[&str] =
    &["asyncio.loop.create_connection", "asyncio.loop.create_server", "asyncio.loop.getaddrinfo"];

/// What every module says about itself.
pub const LABELS: &[&str] = &["__class__", "__doc__", "__file__", "__name__", "__version__"];

/// These start with an underscore, yet are public.
pub const NAMED_TUPLE_MEMBERS: &[&str] =
    &["_asdict", "_field_defaults", "_fields", "_make", "_replace"];
