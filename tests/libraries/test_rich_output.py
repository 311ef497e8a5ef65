"""The charts and tables of libraries beyond numpy, pandas and matplotlib."""

import base64

import pytest
from serve_client import VALIDATORS_OFF

SEABORN = "import seaborn as sns, pandas as pd\nrows = pd.DataFrame({'x': [1, 2], 'y': [3, 5]})\n"
PLOTLY = "import plotly.graph_objects as go\nfig = go.Figure(go.Bar(y=[1, 3]))\n"
PILLOW = "from PIL import Image\nimage = Image.new('RGB', (4, 4), 'red')\n"
PNG, PLOT = b"\x89PNG", b"Plotly.newPlot"


@pytest.mark.parametrize(
    ("code", "name", "mark"),
    [
        (SEABORN + "sns.barplot(rows, x='x', y='y')", "display-1.png", PNG),
        (SEABORN + "sns.relplot(rows, x='x', y='y')", "display-1.png", PNG),
        (
            SEABORN + "from IPython.display import display\ndisplay(rows.plot())",
            "display-1.png",
            PNG,
        ),
        (PLOTLY + "fig.show()\nfig", "display-1.html", PLOT),
        (PLOTLY + "fig.write_html('a.html')\nfig.show()", "a.html", PLOT),
        (PILLOW + "image.show()\nimage", "display-1.png", PNG),
        (PILLOW + "image.save('a.png')\ndisplay(image)", "a.png", PNG),
        ("import sympy\nsympy.sqrt(2)", "display-1.tex", rb"\sqrt{2}"),
    ],
)
def test_what_is_shown_comes_back_once(serve, code, name, mark):
    outcome = serve(f"[limits]\nfile_bytes = 9_000_000\n{VALIDATORS_OFF}").execute(code)
    assert (outcome["status"], outcome["stdout"], outcome["stderr"]) == ("ok", "", ""), outcome
    [file] = outcome["files"]
    assert file["path"] == name and mark in base64.b64decode(file["data"])


def test_models_and_tables_in_a_result_are_json(serve):
    code = """
import datetime, polars, pyarrow, pydantic
class Order(pydantic.BaseModel):
    day: datetime.date
frame = polars.DataFrame({'a': [1, None]})
[Order(day='2025-01-02'), frame, frame['a'], pyarrow.table({'a': [1]})]"""
    assert serve(VALIDATORS_OFF).execute(code)["result"] == [
        {"day": "2025-01-02"},
        [{"a": 1}, {"a": None}],
        [1, None],
        [{"a": 1}],
    ]


def test_a_printed_polars_frame_keeps_its_columns_and_cells(serve):
    code = "import polars\nprint(polars.DataFrame({f'c{n}': ['x' * 90] for n in range(30)}))"
    assert serve(VALIDATORS_OFF).execute(code)["stdout"].count("x" * 90) == 30
