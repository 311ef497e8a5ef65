//! The modules that a program can have imported ahead of demand.
//!
//! A template imports before it is confined, so a program only ever chooses from this list.

use crate::analysis::Program;

/// In the order in which a template imports them. Polars is absent: its threads do not survive a
/// fork.
#[rustfmt::skip]
const LISTED: &[&str] = &[
    "numpy", "pyarrow", "pyarrow.parquet", "pandas",
    "PIL", "PIL.Image", "PIL.ImageDraw", "PIL.ImageFont",
    "matplotlib", "matplotlib.pyplot", "seaborn",
    "plotly", "plotly.graph_objects", "plotly.express",
    "scipy", "scipy.fft", "scipy.integrate", "scipy.interpolate", "scipy.linalg", "scipy.optimize",
    "scipy.signal", "scipy.sparse", "scipy.spatial", "scipy.special", "scipy.stats",
    "joblib", "sklearn", "sklearn.cluster", "sklearn.datasets", "sklearn.decomposition",
    "sklearn.ensemble", "sklearn.feature_extraction", "sklearn.linear_model", "sklearn.metrics",
    "sklearn.model_selection", "sklearn.neighbors", "sklearn.pipeline", "sklearn.preprocessing",
    "sklearn.svm", "sklearn.tree",
    "statsmodels", "statsmodels.api", "statsmodels.formula.api",
    "sympy", "openpyxl", "docx",
];
const _: () = assert!(LISTED.len() <= u64::BITS as usize);

/// Importing the first always imports the second.
const BRINGS: &[(&str, &str)] = &[
    ("matplotlib", "numpy"),
    ("pandas", "numpy"),
    ("scipy", "numpy"),
    ("seaborn", "matplotlib.pyplot"),
    ("seaborn", "pandas"),
    ("sklearn", "joblib"),
    ("sklearn", "scipy"),
    ("statsmodels.api", "pandas"),
];

/// A set of listed modules.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Packages(u64);

impl Packages {
    /// Those that `program` is sure to import before it does anything else. A package that is not
    /// listed may do anything, so the ones after it do not count.
    pub fn opening(program: &Program) -> Self {
        let each = program.opening_imports.iter().map(|name| Self::loaded_by(name));
        each.take_while(|loaded| !loaded.is_empty()).fold(Self::default(), Self::with)
    }

    /// `None` if one of `names` is not part of a listed package.
    pub fn named(names: &[String]) -> Option<Self> {
        let mut each = names.iter().map(|name| Self::loaded_by(name));
        each.try_fold(Self::default(), |all, one| (!one.is_empty()).then(|| all.with(one)))
    }

    fn loaded_by(name: &str) -> Self {
        let is_within = |module: &str| {
            name.strip_prefix(module).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        };
        let own = LISTED.iter().enumerate().filter(|(_, module)| is_within(module));
        let brought = BRINGS.iter().filter(|(module, _)| is_within(module));
        let own = Self(own.map(|(at, _)| 1 << at).sum());
        brought.map(|(_, other)| Self::loaded_by(other)).fold(own, Self::with)
    }

    pub fn names(self) -> impl Iterator<Item = &'static str> {
        LISTED.iter().enumerate().filter(move |(at, _)| self.0 >> at & 1 == 1).map(|(_, it)| *it)
    }

    pub fn count(self) -> u32 {
        self.0.count_ones()
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn is_within(self, other: Self) -> bool {
        self.shared_with(other) == self
    }

    pub fn shared_with(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    /// All but the package that is imported last.
    pub fn without_last(self) -> Self {
        let is_package = |at: &usize| self.0 >> at & 1 == 1 && !LISTED[*at].contains('.');
        Self(self.0 & ((1 << (0..LISTED.len()).rfind(is_package).unwrap_or(0)) - 1))
    }

    fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}
