import pytest

from dlmatrix import CATALOG
from dlmatrix.matrix.errors import UsageError
from dlmatrix.runners.config.settings import ImageSettings
from dlmatrix.runners.images.names import image_uri

CHAINER = CATALOG.specs()["chainer-5.0-cpu-single"].image


def test_a_profiles_region_that_lacks_an_image_matters_only_to_hosts_in_it(monkeypatch):
    monkeypatch.setenv("AWS_REGION", "eu-central-2")

    assert ".us-west-2." in image_uri(CHAINER, ImageSettings())
    with pytest.raises(UsageError, match="not published in eu-central-2"):
        image_uri(CHAINER, ImageSettings(), "eu-central-2")
