import pytest

from .rest import Catalog


@pytest.fixture
def catalog(tarn, serve):
    tarn("import", "lake/shop.db/orders", "-", "--key", "k", stdin="k,v\n1,a\n")
    return Catalog(serve("--maintain-every=off"))
