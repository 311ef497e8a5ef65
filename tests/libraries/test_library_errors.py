"""Advice reaches the model also when a library words the error itself."""

import pytest


@pytest.mark.parametrize("library", ["polars", "duckdb"])
def test_another_sandboxs_folder_is_explained(serve, library):
    outcome = serve().execute(f"import {library}\n{library}.read_csv('/mnt/data/a.csv')")
    assert "such as 'a.csv'" in outcome["error"]["message"]
