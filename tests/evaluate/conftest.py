from tests.cli.conftest import recntk  # noqa: F401
from tests.retarget.conftest import photos, pretrained  # noqa: F401
