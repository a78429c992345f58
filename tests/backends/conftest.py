from tests.loading.conftest import records

__all__ = ["records"]
