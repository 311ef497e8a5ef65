"""What the code shows comes back once, as a file; tables print whole and return as JSON."""

import base64
import subprocess

import pytest
from serve_client import VALIDATORS_OFF

PYPLOT = "import matplotlib.pyplot as plt\n"
PANDAS = "import numpy as np, pandas as pd\n"
ONE = ["display-1.png"]
CHARTS = {
    "plt.bar(['a', 'b'], [3, 5])\nplt.show()": ONE,
    "for _ in 1, 2:\n    plt.plot([0, 1]); plt.show()": [*ONE, "display-2.png"],
    "fig, ax = plt.subplots()\nax.plot([1])\nfig": ONE,
    "fig, ax = plt.subplots()\ndisplay(fig); fig.show(); plt.show()\nfig": ONE,
    "fig, ax = plt.subplots()\ndisplay(fig)\nax.plot([1])\nplt.show()": [*ONE, "display-2.png"],
    "plt.bar([1, 2], [3, 4])": ONE,
    "plt.boxplot([1, 2])": ONE,
    "plt.subplots(2, 2)": ONE,
    "plt.imshow([[1]])\nplt.colorbar()": ONE,
    "result = plt.subplots()[0]": ONE,
    "plt.figure(); plt.figure(); plt.plot([1]); plt.show()": ONE,
    "plt.switch_backend('svg'); plt.plot([1]); plt.pause(0.01); plt.plot([2]); plt.show()": ONE,
    "plt.plot([1]); plt.savefig('a.png', dpi=50, bbox_inches='tight'); plt.show()": ["a.png"],
    "plt.plot([1]); plt.tight_layout(); plt.savefig('a.png'); plt.show()": ["a.png"],
    "plt.plot([1]); plt.savefig('a.png'); plt.title('more'); plt.show()": ["a.png", *ONE],
    "plt.plot([1]); plt.savefig('a.png'); os.remove('a.png'); plt.show()": ONE,
    "os.mkdir('in'); os.chdir('in'); plt.plot([1]); plt.show()": ONE,
    "plt.plot([1]); plt.close()": [],
}
TABLES = {
    "pd.Series({'Oslo': 3, 'Lima': 4})": {"Oslo": 3, "Lima": 4},
    "pd.Series([1.5, None])": [1.5, None],
    "pd.Series([1, 2], index=['a', 'a'])": [["a", 1], ["a", 2]],
    "[pd.Index(['a']), pd.Series(['x', 'x']).unique(), pd.Categorical(['c'])]": [
        ["a"],
        ["x"],
        ["c"],
    ],
    "pd.Series([1], index=pd.period_range('2025-01', periods=1, freq='M')).to_dict()": {
        "2025-01": 1
    },
    "pd.DataFrame({'a': [1]}).dtypes.to_dict()": {"a": "int64"},
    "pd.DataFrame({'n': [1, 2], 'x': [0.5, None], 'd': pd.to_datetime(['2025-03-01', None])})": [
        {"n": 1, "x": 0.5, "d": "2025-03-01T00:00:00"},
        {"n": 2, "x": None, "d": None},
    ],
    "pd.DataFrame({'k': ['a', 'a'], 'v': [1, 2]}).groupby('k').sum()": [{"k": "a", "v": 3}],
    "pd.DataFrame({'k': [7], 'j': ['b'], 'v': [1]}).groupby(['k', 'j']).v.sum()": {"(7, 'b')": 1},
    "pd.DataFrame({'v': [1, 2]})[1:]": [{"index": 1, "v": 2}],
    "pd.DataFrame([[1, 2]], columns=['a', 'a'])": {"columns": ["a", "a"], "data": [[1, 2]]},
    "pd.DataFrame(columns=['a'])": {"columns": ["a"], "data": []},
    "[pd.NA, pd.NaT, pd.Timedelta(days=1), np.datetime64('2025-01-02')]": [
        None,
        None,
        "1 days 00:00:00",
        "2025-01-02",
    ],
}


def files(outcome):
    assert (outcome["status"], outcome["stderr"]) == ("ok", ""), outcome
    return {file["path"]: base64.b64decode(file["data"]) for file in outcome["files"]}


def test_each_chart_comes_back_once(serve):
    client = serve('preload = ["matplotlib.pyplot"]')
    for code, names in CHARTS.items():
        outcome = client.execute(f"import os\n{PYPLOT}{code}")
        assert sorted(files(outcome)) == names and "result" not in outcome, code
        assert all(content.startswith(b"\x89PNG") for content in files(outcome).values())
    outcome = client.execute(PYPLOT + "{'chart': plt.subplots()[0], 'total': 2}")
    assert (outcome["result"], list(files(outcome))) == ({"chart": ONE[0], "total": 2}, ONE)
    outcome = client.execute(PYPLOT + "plt.hist([0, 2], bins=2)")
    assert (outcome["result"], list(files(outcome))) == ([[1, 1], [0, 1, 2], ONE[0]], ONE)


def test_show_ends_the_figure_and_later_calls_overwrite_nothing(serve):
    client = serve()
    session = client.request("session.open")["session"]
    first = client.execute(PYPLOT + "plt.bar([1], [3]); plt.show()", session=session)
    code = "plt.plot([1]); print(len(plt.gca().patches)); plt.show()"
    second = client.execute(code, session=session)
    assert ([*files(first), *files(second)], second["stdout"]) == ([*ONE, "display-2.png"], "0\n")


def test_a_warning_from_drawing_names_the_codes_own_line(serve):
    stderr = serve().execute(PYPLOT + "plt.title('\\U00010000')\nplt.show()")["stderr"]
    assert stderr.startswith("<code>:3: UserWarning: Glyph") and "_codeward" not in stderr


def test_display_writes_the_best_form_and_prints_the_rest(serve):
    code = """
class Rich:
    def _repr_png_(self): return None
    def _repr_html_(self): return '<b>é</b>', {}
class Bundle:
    def _repr_mimebundle_(self, **_): return {'text/html': 'no', 'image/png': 'AAE='}
    def __repr__(self): return 'a bundle'
open('display-1.html', 'w').close()
rich = Rich()
display({'a': 1}, 'text', rich, Bundle(), Rich)
rich"""
    outcome = serve().execute(code)
    assert outcome["stdout"] == "{'a': 1}\ntext\na bundle\n<class '__main__.Rich'>\n"
    assert files(outcome) == {
        "display-1.html": b"",
        "display-2.html": "<b>é</b>".encode(),
        "display-3.png": b"\0\1",
    }


def test_an_image_block_of_mcp_becomes_a_file(serve):
    client = serve()
    block = {"type": "image", "data": "AAE=", "mimeType": "image/png"}
    for wrap in (lambda it: it, lambda it: [1, it], lambda it: {"_attachments": [it]}):
        outcome = client.execute(repr(wrap(block)))
        assert outcome["result"] == wrap({**block, "data": "display-1.png"})
        assert files(outcome) == {"display-1.png": b"\0\1"}
    other = {**block, "data": "not base64"}
    assert client.execute(repr(other))["result"] == other


@pytest.mark.parametrize("installed", [True, False])
def test_ipythons_display_works_whether_or_not_it_is_installed(serve, python, tmp_path, installed):
    if not installed:
        subprocess.run([python, "-m", "venv", "--without-pip", tmp_path], check=True)
    client = serve(VALIDATORS_OFF, "--python", python if installed else tmp_path / "bin/python")
    code = """
from IPython.display import HTML, Image, Markdown, clear_output, display
display({'a': 1}, HTML('<p>'), Image(b'\\x89PNG\\r\\n\\x1a\\n'))
Markdown('# é')"""
    outcome = client.execute(code)
    assert outcome["stdout"] == "{'a': 1}\n"
    assert files(outcome) == {
        "display-1.html": b"<p>",
        "display-2.png": b"\x89PNG\r\n\x1a\n",
        "display-3.md": "# é".encode(),
    }


def test_a_read_only_working_directory_is_reported(serve, tmp_path):
    mount = f'[[mounts]]\nhost = "{tmp_path}"\npath = "/input"\n'
    client = serve(f'working_directory = "/input"\n{mount}')
    outcome = client.execute("class Rich:\n    def _repr_html_(self): return 'x'\nRich()")
    assert outcome["status"] == "ok" and "working directory is read-only" in outcome["stderr"]


def test_tables_in_a_result_are_json(serve):
    client = serve('preload = ["pandas"]')
    for code, expected in TABLES.items():
        outcome = client.execute(PANDAS + code)
        assert (outcome.get("result"), files(outcome)) == (expected, {}), code
    large = client.execute(PANDAS + "pd.DataFrame({'a': range(200_000)})")["result"]
    assert large.endswith("[200000 rows x 1 columns]")


@pytest.mark.parametrize("show", ["print", "display"])
def test_a_printed_table_keeps_its_columns_and_cells(serve, show):
    code = f"{PANDAS}{show}(pd.DataFrame({{f'column_{{n}}': ['x' * 90] for n in range(30)}}))"
    outcome = serve().execute(code)
    head, row = outcome["stdout"].splitlines()
    assert head.split() == [f"column_{n}" for n in range(30)]
    assert (row.split(), files(outcome)) == (["0", *["x" * 90] * 30], {})


def test_code_that_shows_nothing_imports_nothing_for_it(serve):
    code = "import sys\ndisplay(1)\n{'IPython', 'PIL', 'matplotlib', 'pandas'} & set(sys.modules)"
    assert serve(VALIDATORS_OFF).execute(code)["result"] == []
