import pytest

from tests.support.batches import BatchProvider


@pytest.fixture
def batches(provider):
    provider.script = BatchProvider(provider.origin)
    return provider.script


@pytest.fixture(scope="module")
def upstreams(module_provider):
    """A function from further settings to one upstream for each batch API."""

    def with_settings(**settings):
        return {
            "anthropic": {"base_url": module_provider.url, "provider": "anthropic", "models": ["claude*"], **settings},
            "openai": {"base_url": module_provider.url, "provider": "openai", **settings},
        }

    return with_settings
