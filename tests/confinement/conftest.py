import pytest
from hosts import Site


@pytest.fixture
def site_on(codeward, python):
    sites = []

    def make(host):
        sites.append(Site(host, codeward, python))
        return sites[-1]

    yield make
    for site in sites:
        site.close()
